/* Finds a sequence's units of recurrent state (kernels/ir/state_layout.h). */
#pragma once

#include "kernels/cuda/shared_math.cuh"

/* NULL stands for zeros. */
DEVICE const float *state_in(const state_pages &pages, const step_input &in, const state_seq &seq,
                             int unit)
{
    return paged_array_at(&pages.layout.state, pages.pool,
                          seq.state_in ? in.words + seq.state_in : nullptr, unit);
}

/* In a new page, the block's threads also clear any slack after the unit. */
DEVICE float *state_out(const state_pages &pages, const step_input &in, const state_seq &seq,
                        int unit)
{
    const paged_array *array = &pages.layout.state;
    float *out = paged_array_at(array, pages.pool, in.words + seq.state_out, unit);
    int n_slack =
        out == state_in(pages, in, seq, unit) ? 0 : paged_array_place(array, unit).n_slack;
    UNROLL_NEVER
    for (int i = (int)threadIdx.x; i < n_slack; i += (int)blockDim.x)
        out[array->unit_size + i] = 0;
    return out;
}

DEVICE float *draft_log(const state_pages &pages, const step_input &in, const state_seq &seq,
                        int draft, int index)
{
    return draft_log_at(&pages.layout.log, pages.pool, in.words + seq.draft_log, draft, index);
}
