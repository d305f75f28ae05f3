/* The state of the reference back end, which ref.c sets up and ops.c computes with. */
#pragma once

#include "kernels/ir/dataflow.h"
#include "kernels/pages.h"
#include "kernels/ref/sample.h"

struct ref {
    struct host_backend host; /* A page is [token][layer][key, value][kv head]. */
    const struct program *program;
    struct backend_config config;

    struct buffer_pool pool;
    int *buffer_of;                   /* [value]; never the buffer of one of its inputs */
    float **buffers;                  /* [buffer][row][width] */
    size_t *layer_offsets;            /* within a token's bytes; the last entry is their size */
    float **key_centres;              /* [layer][kv head][head_dim] */
    float *weights, *biases;          /* [widest value] */
    float *inputs;                    /* [row][widest value] */
    double *scores;                   /* [context] */
    struct ref_candidate *candidates; /* [vocab_size] */

    /* The running step. */
    const struct batch *batch;
    struct sampled_token *sampled; /* [output] */
};

/* Computes one operation for all the rows of the running step. */
void ref_run(struct ref *ref, const struct op *op);
