/*
 * A model, described once: a flat list of coarse operations that every back end runs.
 *
 * Operations read and write buffers of floats, with a row for each token of the batch or, after
 * OP_SELECT, for each of its outputs. Only OP_ATTEND lets one row affect another. A program is
 * built at load, never changes, and borrows its tensors.
 */
#pragma once

#include "kernels/ir/tensor.h"

enum { PROGRAM_HEAD_DIM_MAX = 256 };

enum op_kind {
    OP_EMBED,  /* out = the token's row of weight */
    OP_NORM,   /* out = in / rms(in) * weight, over each run of weight->n_columns values */
    OP_LINEAR, /* out = weight in + bias, or with `accumulate` out += that */
    OP_GATE,   /* out = silu(in) * in2 */
    OP_ROPE,   /* out = in, with values i and i + head_dim / 2 of each head rotated by position */
    OP_STORE,  /* the layer's cache takes keys from in and values from in2, as kv.h says */
    OP_ATTEND, /* out = causal attention of the queries in over the layer's cache */
    OP_SELECT, /* out = the rows of in for which the batch wants an output */
    OP_SAMPLE, /* chooses a token from the logits in */
};

/* Buffers are numbered from 1, so that 0 means none. */
struct op {
    enum op_kind kind;
    int in, in2, out;
    const struct tensor *weight, *bias;
    int layer;
    bool accumulate;
};

struct buffer {
    int width;
    bool per_output;
};

struct layer_shape {
    int n_heads, n_kv_heads, head_dim;
};

struct program {
    struct op *ops;
    struct buffer *buffers;
    struct layer_shape *layers;
    int n_ops, n_buffers, n_layers;

    float norm_epsilon;
    int rope_dim;
    float rope_frequencies[PROGRAM_HEAD_DIM_MAX / 2]; /* radians a position */
    float rope_gain;                                  /* multiplies both sine and cosine */
    int vocab_size; /* Logits from this one up are padding, and never chosen. */
};

void program_free(struct program *program);

/* These return the new buffer's or layer's number. */
int program_add_buffer(struct program *program, int width, bool per_output);
int program_add_layer(struct program *program, struct layer_shape shape);

void program_add_op(struct program *program, struct op op);

/*
 * The format in which a back end holds one of the program's matrices. `weights` never widens one,
 * and takes the embeddings and the output matrix, whose errors show most, no lower than q8_0.
 */
enum format program_matrix_format(const struct program *program, const struct tensor *matrix,
                                  enum weights weights);

/* Fills rope_dim / 2 cosines, then as many sines. */
void program_rope_table(const struct program *program, int position, float *table);

/* The context length at which attention doubles the work of computing a token. */
double program_attention_span(const struct program *program);
