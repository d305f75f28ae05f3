/* The state of the reference back end, which ref.c sets up and ops.c computes with. */
#pragma once

#include "kernels/ir/dataflow.h"
#include "kernels/ir/state_layout.h"
#include "kernels/pages.h"
#include "kernels/ref/sample.h"

struct ref {
    struct host_backend host; /* A page is [layer][token][key, value][kv head]. */
    const struct program *program;
    struct backend_config config;
    struct state_layout state_layout;

    struct buffer_pool pool;
    int *buffer_of;                   /* [value]; never the buffer of one of its inputs */
    float **buffers;                  /* [buffer][row][width] */
    struct layer_place *places;       /* [layer] */
    float **key_centres;              /* [layer][kv head][head_dim] */
    float *weights, *biases;          /* [widest value] */
    float *inputs;                    /* [row][widest value] */
    float *expert_values;             /* [hidden width + widest value] */
    void *expert_matrix;              /* the scratch of experts_matrix() */
    double *scores;                   /* [context] */
    struct ref_candidate *candidates; /* [vocab_size] */

    /* The running step. */
    const struct batch *batch;
    struct sampled_token *sampled; /* [output] */
};

/* Computes one operation for all the rows of the running step. */
void ref_run(struct ref *ref, const struct op *op);

/* out = in * transpose(matrix) + bias, with the matrix held in `format`. `bias` may be NULL. */
void ref_multiply(struct ref *ref, const struct tensor *matrix, enum format format,
                  const float *bias, const float *in, int n_rows, float *out);
double ref_activate(enum activation activation, double x);

/* One row of an OP_ROUTE, and of an OP_EXPERTS. */
void ref_route(struct ref *ref, const struct op *op, const float *logits, float *out);
void ref_experts(struct ref *ref, const struct op *op, const float *in, const float *route,
                 float *out);

/* An OP_CONV or an OP_DELTA, for all the sequences of the running step. */
void ref_run_recurrent(struct ref *ref, const struct op *op);

/* A row of a value, and of an operation's own value. */
static inline float *row_of(const struct ref *ref, int value, int row)
{
    return ref->buffers[ref->buffer_of[value]] + (size_t)row * ref->program->ops[value].width;
}

static inline float *out_row(const struct ref *ref, const struct op *op, int row)
{
    return row_of(ref, (int)(op - ref->program->ops), row);
}
