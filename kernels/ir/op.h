/*
 * The operations that a model is made of. CUDA kernels include this header too.
 *
 * An operation computes one value: a matrix of floats, with one row for each token of the batch
 * or, from OP_SELECT on, for each row that is sampled from. Only attention and the operations
 * with state let one row affect another. A value is named by the index of its operation in the
 * program, and is never overwritten (static single assignment). kernels/ref/ is the specification
 * of each operation.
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
    OP_CONV,           /* a short causal convolution of each column, with state: see below */
    OP_DELTA,          /* the gated delta rule, with state: see below */
    OP_SELECT,         /* the rows of `in` that are sampled from */
    OP_SAMPLE,         /* No value: samples a token from the logits `in`. */
};
enum { N_OP_KINDS = OP_SAMPLE + 1 };

/*
 * Several OP_ATTENTIONs may read one layer. Each may have attention sinks as its `weight`: for each
 * query head, a score that joins the softmax's denominator, and that has no value.
 *
 * OP_ROUTE chooses the `n_active` experts with the highest logits. A tie goes to the lower number.
 * An expert's weight is its share of the softmax, times its entry in `weight` if there is one. The
 * value has the chosen experts' weights, and then their numbers, which ascend. OP_EXPERTS sums in
 * that order.
 *
 * If OP_EXPERTS has a `cap`, its gate is gpt-oss's clamped SwiGLU. With g = min(gate, cap), and u
 * as `up` clamped to within `cap` of 0, that is g * sigmoid(factor * g) * (u + 1).
 */
enum { N_EXPERTS_MAX = 1024, N_ACTIVE_MAX = 32 };

/*
 * OP_CONV's `weight` has a row of taps for each column, or channel. The last tap multiplies the
 * token's own value, and the others the values of the tokens before it. `bias` is then added.
 */
enum { CONV_TAPS_MAX = 4 };

/*
 * OP_DELTA's `in` has all the heads' queries, then their keys, then their values. `in2` and `in3`
 * have the gates a and b of each value head, and `weight` and `bias` have its rate and dt_bias.
 * The head's state S is a matrix of key_dim by value_dim. With q and k divided by their L2 norms:
 *
 *     S = S * exp(rate * softplus(a + dt_bias))
 *     S = S + outer(k, sigmoid(b) * (v - k S))
 *     value = factor * q S
 */
struct delta_shape {
    int32_t n_key_heads, n_value_heads, key_dim, value_dim;
    /* Value head h has key head h % n_key_heads if this is 1. Otherwise neighbours share one. */
    int32_t tiles_heads;
    int32_t has_log_rates; /* If 1, `weight` holds log(-rate), as transformers' A_log does. */
};

enum { DELTA_KEY_DIM_MAX = 128, DELTA_KEY_DIM_UNIT = 4 /* divides key_dim */ };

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
    float factor;       /* SCALE, POSITION_SCALE, EXPERTS, DELTA; in ATTENTION, of the scores */

    int32_t at_least_q8;  /* EMBED, MATMUL: if 1, --weights takes the matrix no lower than q8_0 */
    int32_t keeps_format; /* EMBED, MATMUL: if 1, --weights leaves the matrix as it is stored */

    enum norm_kind norm; /* NORM */
    float epsilon;       /* NORM, DELTA */
    float weight_offset; /* added to `weight`, which Gemma stores minus 1 */

    int32_t n_active;     /* ROUTE, EXPERTS: the experts that each row uses */
    int32_t renormalises; /* ROUTE: if 1, the softmax is over the chosen experts alone */

    int32_t period;                  /* POSITION_SCALE */
    enum activation activation;      /* ACTIVATION, EXPERTS */
    float cap;                       /* SOFTCAP, EXPERTS */
    int32_t first_column, n_columns; /* VIEW */
    int32_t rope;                    /* ROPE: an index into the program's `ropes` */
    int32_t layer;                   /* KV_STORE, ATTENTION: an index into the program's `layers` */
    struct delta_shape delta;        /* DELTA */
};

struct op {
    enum op_kind kind;
    int in, in2, in3;                   /* values; op_n_inputs() says how many count */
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
    case OP_DELTA:
        return 3;
    default:
        return 1;
    }
}

static inline int op_input(const struct op *op, int index)
{
    return index == 0 ? op->in : index == 1 ? op->in2 : op->in3;
}

/* Whether it keeps recurrent state for each sequence (state_layout.h). */
static inline bool op_has_state(enum op_kind kind)
{
    return kind == OP_CONV || kind == OP_DELTA;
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

static inline int delta_in_width(const struct delta_shape *s)
{
    return 2 * s->n_key_heads * s->key_dim + s->n_value_heads * s->value_dim;
}

/* Where a value head's inputs start in an OP_DELTA's `in`. */
struct delta_columns {
    int query, key, value;
};

HOST_DEVICE struct delta_columns delta_columns_of(const struct delta_shape *s, int head)
{
    int n_keys = s->n_key_heads * s->key_dim;
    int key_head =
        s->tiles_heads ? head % s->n_key_heads : head / (s->n_value_heads / s->n_key_heads);
    struct delta_columns columns = {key_head * s->key_dim, n_keys + key_head * s->key_dim,
                                    2 * n_keys + head * s->value_dim};
    return columns;
}

/*
 * The factor by which a token decays a head's state. `constants` is the head's rate and dt_bias.
 * A factor too small to matter becomes 0, which keeps slow subnormals out of the state.
 */
HOST_DEVICE float delta_decay(const float *constants, float a)
{
    float x = a + constants[1];
    float exponent = constants[0] * (fmaxf(x, 0) + log1pf(expf(-fabsf(x))));
    return exponent < -40 ? 0 : expf(exponent);
}
