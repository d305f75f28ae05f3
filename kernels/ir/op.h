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
    OP_SCALE_ROWS,     /* each row of `in`, times the row's one column in `in2` */
    OP_ROUTE,          /* the experts that the router's logits `in` choose: see below */
    OP_EXPERTS,        /* the weighted sum of `experts` over `in`, as the route `in2` chooses */
    OP_SELECT,         /* the rows of `in` that are sampled from */
    OP_SAMPLE,         /* No value: samples a token from the logits `in`. */
};
enum { N_OP_KINDS = OP_SAMPLE + 1 };

/*
 * OP_ROUTE chooses the `n_active` experts with the highest logits. A tie goes to the lower number.
 * An expert's weight is its share of the softmax, times its entry in `weight` if there is one. The
 * value has the chosen experts' weights, and then their numbers, which ascend. OP_EXPERTS sums in
 * that order.
 *
 * If OP_EXPERTS has a `cap`, its gate is gpt-oss's clamped SwiGLU. With g = min(gate, cap), and u
 * as `up` clamped to within `cap` of 0, that is g * sigmoid(factor * g) * (u + 1).
 */
enum { N_EXPERTS_MAX = 1024, N_ACTIVE_MAX = 32 };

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
    float factor;       /* SCALE, POSITION_SCALE, EXPERTS; in ATTENTION, of the scores */

    int32_t at_least_q8;  /* EMBED, MATMUL: if 1, --weights takes the matrix no lower than q8_0 */
    int32_t keeps_format; /* EMBED, MATMUL: if 1, --weights leaves the matrix as it is stored */

    enum norm_kind norm; /* NORM */
    float epsilon;
    float weight_offset; /* added to `weight`, which Gemma stores minus 1 */

    int32_t n_active;     /* ROUTE, EXPERTS: the experts that each row uses */
    int32_t renormalises; /* ROUTE: if 1, the softmax is over the chosen experts alone */

    int32_t period;                  /* POSITION_SCALE */
    enum activation activation;      /* ACTIVATION, EXPERTS */
    float cap;                       /* SOFTCAP, EXPERTS */
    int32_t first_column, n_columns; /* VIEW */
    int32_t rope;                    /* ROPE: an index into the program's `ropes` */
    int32_t layer;                   /* KV_STORE, ATTENTION: an index into the program's `layers` */
};

struct op {
    enum op_kind kind;
    int in, in2;                        /* values; op_n_inputs() says how many count */
    const struct tensor *weight, *bias; /* A bias is optional, and so is a norm's weight. */
    struct op_attributes attributes;
    const struct experts *experts; /* experts.h */

    /* The shape of its value, which program_add() works out. */
    int width;
    bool per_output; /* It has a row for each output of the batch, and not for each token. */
};

static inline int op_n_inputs(enum op_kind kind)
{
    switch (kind) {
    case OP_EMBED:
        return 0;
    case OP_ADD:
    case OP_MUL:
    case OP_KV_STORE:
    case OP_SCALE_ROWS:
    case OP_EXPERTS:
        return 2;
    default:
        return 1;
    }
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

/* An integer that orders logits for OP_ROUTE. NaN is the highest, so that it reaches the output. */
HOST_DEVICE int32_t op_route_key(float logit)
{
    int32_t magnitude = (int32_t)(f32_to_bits(logit) & 0x7fffffff);
    return logit < 0 ? -magnitude : magnitude;
}
