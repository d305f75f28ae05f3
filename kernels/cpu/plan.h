/*
 * A program as stages. A stage is one job for the thread pool, and so ends in one barrier.
 *
 * These fusions change the speed, and never a bit of the result:
 *
 *   - SwiGLU and its gate and up projections become one matmul (struct matrix);
 *   - a matmul whose value is only added to the residual accumulates into the residual's buffer;
 *   - a convolution applies the SiLU that follows it;
 *   - neighbouring operations that stay within a row share a stage, which goes row by row;
 *   - neighbouring matmuls of one input share a stage, as Q, K and V do.
 *
 * A stage of matmuls or of experts always follows a stage of rows, which ends by quantising its
 * input. Experts (experts.h) and the delta rule (recurrence.h) take several jobs.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/experts.h"
#include "kernels/ir/dataflow.h"

enum { STAGE_KERNELS_MAX = 8 };

enum stage_kind {
    STAGE_ROWS,
    STAGE_MATMULS,
    STAGE_EXPERTS,
    STAGE_ATTENTION,
    STAGE_RECURRENT,
    STAGE_SAMPLE
};

struct packed_matrix {
    struct matrix_source source;
    struct matrix matrix;
};

/*
 * An operation, with its buffers, and its weights in the form that the loops read. In a stage of
 * rows, an OP_ATTENTION stands for the rotation of its queries that a quantised KV cache needs.
 */
struct kernel {
    const struct op *op;
    int in, in2, out;             /* indices into the plan's buffers; `out` may be an input */
    int in3, scratch;             /* the same, for an OP_DELTA */
    bool applies_silu;            /* An OP_CONV's value goes through SiLU. */
    bool accumulates;             /* A matmul adds its value to `out`. */
    bool fills_rope_table;        /* It is the first OP_ROPE to use its table in a step. */
    struct packed_matrix *packed; /* shared, where embeddings are tied */
    struct packed_experts *experts;
    float *vector; /* a norm's weights, a KV store's key centre, or a route's scales */
    float *bias;   /* a norm's, or NULL */
};

struct stage {
    enum stage_kind kind;
    bool per_output;
    int quantised_buffer;       /* the buffer that a stage of rows ends by quantising */
    unsigned quantised_formats; /* a bit for each plan_input_format() to quantise it for */
    int n_kernels;
    struct kernel kernels[STAGE_KERNELS_MAX];
};

struct plan {
    struct stage *stages;
    struct packed_matrix *matrices;
    int n_stages, n_matrices;
    struct buffer_pool buffer_pool;
    char *weights; /* one mapping, for all the packed matrices */
    size_t weight_bytes;
};

/* Formats that quantise their activations alike map to one, so that the work is done once. */
static inline enum format plan_input_format(enum format format)
{
    bool is_long = format_shape(format).block == QUANT_BLOCK_MAX;
    if (format_is_nibble(format))
        return is_long ? FORMAT_IQ4_XS : FORMAT_IQ4_NL;
    return is_long ? FORMAT_Q4_K : format;
}

/* Makes the stages and sizes the weights, without reading them. The plan borrows the program. */
void plan_build(struct plan *plan, const struct program *program, const struct loops *loops,
                const struct backend_config *config);

/* Reads the program's tensors, and packs them. */
int plan_pack(struct plan *plan, const struct program *program, const struct loops *loops,
              struct thread_pool *pool, struct error *error);
void plan_free(struct plan *plan);
