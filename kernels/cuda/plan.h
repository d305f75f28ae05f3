/*
 * A program as launches whose arguments are fixed at load, over three regions of device memory.
 *
 * Every operation can run as a launch of its own. These are fused where the data flow allows:
 *
 *   - up to three matmuls of one input, such as Q, K and V, if they read it in the same form;
 *   - quantising a matmul's input into the norm or elementwise operation that makes it;
 *   - an activation into the multiply that reads it (SwiGLU), and a scale into an add;
 *   - a SiLU into the convolution that makes its input;
 *   - a norm into the add that makes its input, which is how the residual is updated;
 *   - QK norm, RoPE, the position scale and the KV store, into one launch before attention.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/experts.h"

enum launch_kind {
    LAUNCH_EMBED,
    LAUNCH_ROPE_TABLE,
    LAUNCH_NORM,
    LAUNCH_MATMUL,
    LAUNCH_ELEMENTWISE,
    LAUNCH_HEADS,
    LAUNCH_ATTENTION,
    LAUNCH_CONV,
    LAUNCH_DELTA,
    LAUNCH_ROUTE,
    LAUNCH_SORT_PAIRS,
    LAUNCH_GATHER_PAIRS,
    LAUNCH_GROUPED_MATMUL,
    LAUNCH_GATE_PAIRS,
    LAUNCH_COMBINE_PAIRS,
    N_LAUNCH_KINDS
};

/* The number of chunks depends on the batch, and is filled in at the launch. */
struct grouped_args {
    struct expert_pairs pairs;
    struct matmul_args matmul;
};

struct launch {
    enum launch_kind kind;
    bool per_output;
    union {
        struct embed_args embed;
        struct rope_table_args rope_table;
        struct norm_args norm;
        struct matmul_args matmul;
        struct elementwise_args elementwise;
        struct heads_args heads;
        struct attention_args attention;
        struct conv_args conv;
        struct delta_args delta;
        struct route_args route;
        struct experts_args experts;
        struct grouped_args grouped;
    };
};

/* A tensor, and where the load puts it: into rows of a matrix, or into a vector of floats. */
struct placement {
    const struct tensor *tensor;
    bool is_vector;
    struct device_matrix matrix;
    float *vector;
    float offset; /* added to each value of a vector */

    /* In place of `tensor`: the matrix or the bias of each expert in turn. */
    const struct experts *experts;
    enum projection projection;
};

/* `staging` has this many buffers of `staging_bytes`: one is filled while another is packed. */
enum { STAGING_SLOTS = 2 };

struct cuda_plan {
    struct launch *launches;
    struct placement *placements;
    int n_launches, n_placements;
    struct tensor *constants; /* such as RoPE frequencies, whose data the plan owns */
    int n_constants;

    size_t weight_bytes, scratch_bytes;
    struct cache_layout layout;
    struct sample_args sample; /* It follows the launches, once the masks are ready. */
    void *staging;             /* holds chunks of tensors at load */
    size_t staging_bytes;
};

/* The three regions of device memory. While they are NULL, building a plan only measures it. */
struct regions {
    char *weights, *scratch, *pages;
};

/* Makes no CUDA call. The plan borrows the program, and must be freed even after a failure. */
int cuda_plan_build(struct cuda_plan *plan, const struct program *program,
                    const struct backend_config *config, struct regions regions,
                    struct error *error);
void cuda_plan_free(struct cuda_plan *plan);
