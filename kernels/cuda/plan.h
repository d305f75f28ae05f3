/*
 * A program, fused into launches whose arguments are fixed at load, over one piece of device
 * memory.
 *
 * Q, K and V are one product, and so are gate and up, whatever their formats. A product that
 * accumulates leaves that to the next norm. QK norm, RoPE and the store are one kernel.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/kernels.h"

enum launch_kind {
    LAUNCH_EMBED,
    LAUNCH_NORM,
    LAUNCH_PRODUCT,
    LAUNCH_GATE,
    LAUNCH_ROPE,
    LAUNCH_ATTEND,
    LAUNCH_SELECT,
    LAUNCH_SAMPLE,
    N_LAUNCH_KINDS
};

struct launch {
    enum launch_kind kind;
    bool per_output;
    union {
        struct embed_args embed;
        struct norm_args norm;
        struct product_args product;
        struct gate_args gate;
        struct rope_args rope;
        struct attend_args attend;
        struct select_args select;
        struct sample_args sample;
    };
};

/* A tensor, and where it goes: rows of a matrix, or else floats. */
struct placement {
    const struct tensor *tensor;
    struct device_matrix matrix;
    float *vector;
};

struct cuda_plan {
    struct launch *launches;
    struct placement *placements;
    int n_launches, n_placements;
    struct tensor frequencies, *centres; /* of each layer's keys, unless they are f16 */
    int n_centres;

    size_t weight_bytes, scratch_bytes, page_bytes;
    struct sampled_token *sampled;
    void *staging; /* for tensors on their way in, and for bands of widened weights */
    size_t staging_bytes;
};

/* The three regions of device memory. While they are NULL, building a plan only measures it. */
struct regions {
    char *weights, *scratch, *pages;
};

int cuda_plan_build(struct cuda_plan *plan, const struct program *program,
                    const struct backend_config *config, struct regions regions,
                    struct error *error);
void cuda_plan_free(struct cuda_plan *plan);
