/*
 * The device memory of a plan while it is built: where weights go, and where values live.
 *
 * A value has up to two forms: 16-bit rows for the matmuls that read it, and f32 rows for all other
 * kernels. A kernel takes its output before it reads its inputs, so that none works in place.
 */
#pragma once

#include "kernels/cuda/plan.h"
#include "kernels/ir/dataflow.h"

enum value_form { FORM_FLOATS, FORM_HALVES, N_FORMS };

struct plan_memory {
    struct cuda_plan *plan;
    const struct program *program;
    const struct backend_config *config;
    struct regions regions;
    bool f16; /* 16-bit values are f16, and not bf16. */

    struct device_value {
        struct destination rows;
        int n_reads[N_FORMS], buffers[N_FORMS];
    } * values; /* [op] */
    struct buffer_pool pools[N_FORMS];
    void **buffers[N_FORMS]; /* [buffer of that pool] */
};

void plan_memory_init(struct plan_memory *m, struct cuda_plan *plan, const struct program *program,
                      const struct backend_config *config, struct regions regions);
void plan_memory_destroy(struct plan_memory *m);

/* All pointers that these give are NULL while the plan is only being measured. */

void *memory_scratch(struct plan_memory *m, size_t size);

/* Places a vector with `offset` added to each value. NULL for a NULL tensor. */
const float *memory_place_vector(struct plan_memory *m, const struct tensor *tensor, float offset);

/* The same for `n` floats, which the plan takes over. */
const float *memory_place_constants(struct plan_memory *m, float *values, int n);

/* Whether the matrices of two operations can be held as one, the first above the second. */
bool memory_can_stack(const struct plan_memory *m, const struct op *upper, const struct op *lower);
struct device_matrix memory_place_matrices(struct plan_memory *m, const struct op *const *ops,
                                           int n);

/* Takes buffers for the forms in which the operation's value will be read. */
struct destination memory_take(struct plan_memory *m, const struct op *op);

/*
 * Takes one buffer of f32 rows for `n` matmuls, side by side, and places their biases. A matmul
 * whose value another matmul reads needs a further launch, from memory_read_floats() into
 * memory_take_halves().
 */
struct float_rows memory_take_for_matmuls(struct plan_memory *m, const struct op *const *ops,
                                          int n);
struct half_rows memory_take_halves(struct plan_memory *m, const struct op *op);

/* Each of these counts one read of the value, and the last read frees its buffer. */
struct float_rows memory_read_floats(struct plan_memory *m, int value);
struct half_rows memory_read_halves(struct plan_memory *m, int value);
