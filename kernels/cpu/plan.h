/*
 * A program, fused into stages. Each stage is one job for the thread pool:
 *
 *   - neighbouring operations that stay within a row run together, row by row;
 *   - neighbouring products of one input run together, as Q, K and V do;
 *   - attention has a part among the rows before it too, which overwrites its queries;
 *   - two products in one format and the gate that joins them become one gated matrix.
 */
#pragma once

#include "kernels/cpu/matrix.h"
#include "kernels/ir/program.h"

enum { STAGE_PARTS_MAX = 8 };

enum stage_kind { STAGE_ROWS, STAGE_PRODUCTS, STAGE_ATTEND, STAGE_SAMPLE };

struct packed {
    struct matrix_source source;
    struct matrix matrix;
};

/* An operation, with its weights in the form that the loops read. */
struct part {
    struct op op;
    struct packed *packed; /* shared, where embeddings are tied */
    float *vector;         /* a norm's weights, or the centre of the keys that are stored */
};

struct stage {
    enum stage_kind kind;
    bool per_output;
    int input;              /* A STAGE_ROWS ends by quantising this buffer for the next stage, */
    unsigned input_formats; /* once for each of these: a bit for each plan_input_format. */
    int n_parts;
    struct part parts[STAGE_PARTS_MAX];
};

struct plan {
    struct stage *stages;
    struct packed *matrices;
    int n_stages, n_matrices;
    char *weights;
    size_t weight_bytes;
};

/* The one that stands for all the formats that take their activations as this one does. */
static inline enum format plan_input_format(enum format format)
{
    return format_shape(format).block == QUANT_BLOCK_MAX ? FORMAT_Q4_K : format;
}

/* Makes the stages and sizes the weights, without reading them. */
void plan_build(struct plan *plan, const struct program *program, const struct loops *loops,
                enum weights weights);
int plan_pack(struct plan *plan, const struct program *program, const struct loops *loops,
              struct pool *pool, struct error *error);
void plan_free(struct plan *plan);
