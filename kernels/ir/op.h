/*
 * The operations that a model is made of. CUDA kernels include this header too.
 *
 * An operation computes one value: a matrix of floats, with one row for each token of the batch
 * or, from OP_SELECT on, for each row that is sampled from. Only attention lets one row affect
 * another. A value is named by the index of its operation in the program, and is never overwritten
 * (static single assignment). kernels/ref/ops.c is the specification of each operation.
 */
#pragma once

#include "kernels/ir/tensor.h"

enum op_kind {
    OP_EMBED,          /* the token's row of `weight` */
    OP_MATMUL,         /* weight * in + bias */
    OP_NORM,           /* each group of columns, normalised, times `weight`, plus `bias` */
    OP_ADD,            /* in + in2 */
    OP_MUL,            /* in * in2, element by element */
    OP_SCALE,          /* in * factor */
    OP_POSITION_SCALE, /* in * op_position_factor() */
    OP_ACTIVATION,     /* activation(in) */
    OP_SOFTCAP,        /* cap * tanh(in / cap) */
    OP_VIEW,           /* of each group of columns, `n_columns` from `first_column` on */
    OP_ROPE,           /* each group of columns is a head, rotated by the token's position */
    OP_KV_STORE,       /* No value: writes the keys `in` and the values `in2` to the KV cache. */
    OP_ATTENTION,      /* causal attention of the queries `in` over a layer of the KV cache */
    OP_SELECT,         /* the rows of `in` that are sampled from */
    OP_SAMPLE,         /* No value: samples a token from the logits `in`. */
};
enum { N_OP_KINDS = OP_SAMPLE + 1 };

enum norm_kind {
    NORM_RMS,   /* x / sqrt(mean(x^2) + epsilon) */
    NORM_LAYER, /* RMSNorm of x - mean(x) */
    NORM_L2,    /* x / sqrt(sum(x^2) + epsilon) */
};
enum { N_NORM_KINDS = NORM_L2 + 1 };

/*
 * All that an operation needs besides its inputs and tensors. Members that its kind does not use
 * are zero. The struct is hashed whole into the keys of KV pages, so every member has four bytes,
 * which leaves no padding, and none is a pointer.
 */
struct op_attributes {
    int32_t group_size; /* NORM, VIEW, ROPE: a row is cut into groups of this many columns */
    float factor;       /* SCALE, POSITION_SCALE; and ATTENTION, where it multiplies the scores */

    int32_t at_least_q8; /* EMBED, MATMUL: if 1, --weights takes the matrix no lower than q8_0 */

    enum norm_kind norm; /* NORM */
    float epsilon;
    float weight_offset; /* added to `weight`, which Gemma stores minus 1 */

    int32_t period;                  /* POSITION_SCALE */
    enum activation activation;      /* ACTIVATION */
    float cap;                       /* SOFTCAP */
    int32_t first_column, n_columns; /* VIEW */
    int32_t rope;                    /* ROPE: an index into the program's `ropes` */
    int32_t layer;                   /* KV_STORE, ATTENTION: an index into the program's `layers` */
};

struct op {
    enum op_kind kind;
    int in, in2;                        /* values; op_n_inputs() says how many count */
    const struct tensor *weight, *bias; /* A bias is optional, and so is a norm's weight. */
    struct op_attributes attributes;

    /* The shape of its value, which program_add() works out. */
    int width;
    bool per_output; /* It has a row for each output of the batch, and not for each token. */
};

static inline int op_n_inputs(enum op_kind kind)
{
    return kind == OP_EMBED ? 0 : kind == OP_ADD || kind == OP_MUL || kind == OP_KV_STORE ? 2 : 1;
}

static inline int op_input(const struct op *op, int index)
{
    return index == 0 ? op->in : op->in2;
}

/* Llama 4's attention temperature, by which Ministral 3 multiplies its queries too. */
HOST_DEVICE float op_position_factor(float factor, int period, int position)
{
    int n_periods = position / period;
    return 1 + factor * logf((float)(1 + n_periods));
}

/* The column of an OP_VIEW's input that becomes `column` of its value. */
HOST_DEVICE int op_viewed_column(const struct op_attributes *view, int column)
{
    return column / view->n_columns * view->group_size + view->first_column +
           column % view->n_columns;
}
