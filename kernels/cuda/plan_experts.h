/* Plans the launches of routed experts (experts.cu). */
#pragma once

#include "kernels/cuda/plan_memory.h"

/* An OP_EXPERTS has no more placements than this, either. */
enum { EXPERTS_LAUNCHES_MAX = 7 };

/* The memory that all the layers' experts use in turn. */
struct experts_scratch {
    int32_t *slots;
    struct expert_chunk *chunks;
    void *inputs[2]; /* Gate and up may need two forms. Down then takes the first again. */
    float *outputs;
};

struct experts_scratch plan_experts_scratch(struct plan_memory *m);

/* Each appends its operation's launches to the plan. */
void plan_route(struct plan_memory *m, const struct op *op);
void plan_experts(struct plan_memory *m, const struct experts_scratch *scratch,
                  const struct op *op);
