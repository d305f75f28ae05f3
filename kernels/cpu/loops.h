/*
 * The CPU's inner loops, as a table of functions for each instruction set.
 *
 * They are written once, in loops/, over the few SIMD primitives that each instruction set's folder
 * defines. In a matmul or in attention, the lanes of a vector hold different outputs, never parts
 * of one dot product, and every sum runs in one fixed order. So the bits of a result do not depend
 * on which other rows are computed with it. The loops keep no state; any thread may call them.
 */
#pragma once

#include "common/base/error.h"
#include "kernels/formats/kv.h"
#include "kernels/ir/batch.h"
#include "kernels/ir/state_layout.h"

enum {
    LANES_MAX = 16,
    SEGMENT_TOKENS = 256, /* Attention is cut at each multiple of this position. */
    ATTEND_ROWS = 6,      /* queries in a register tile */
};

/*
 * A weight matrix, packed in panels of 2 * lanes rows (loops/panel.h). A SwiGLU matrix holds two
 * projections: a panel has `lanes` rows of the gate projection, and then the same rows of the up
 * projection, so that silu(gate) * up is computed in registers.
 */
struct matrix {
    enum format format;
    bool is_swiglu;
    int n_columns, n_panels;
    size_t panel_bytes, panel_header_bytes;
    char *panels, *headers; /* [panel][panel_bytes], and [panel][panel_header_bytes] */
    float *bias;            /* [panel][2 * lanes], or NULL */
};

/* The bytes of a block that are stored apart from its codes: see loops/lowbit.h. */
static inline int matrix_header_bytes(enum format format)
{
    struct block_shape shape = format_shape(format);
    return shape.bits < 8 ? shape.block_bytes - shape.block * shape.bits / 8 : 0;
}

/* out = in * transpose(matrix) + bias. The rows of `out` must have room for whole panels. */
struct matmul {
    const struct matrix *matrix;
    const char *in; /* [n_rows]: floats, or for quantised weights the output of `quantise` */
    float *out;
    size_t in_stride_bytes, out_stride;
    int n_rows;
    bool accumulate; /* The result is added to `out`. */
};

/*
 * One KV head of one sequence, in the paged cache. The head's part of a page is:
 *
 *   keys           [dim][PAGE_TOKENS] of f16, or [byte][PAGE_TOKENS] of codes (formats/kv.h)
 *   values         [PAGE_TOKENS][value_bytes]
 *   key scales     [byte][PAGE_TOKENS]
 *   value scales   [byte][PAGE_TOKENS]
 *
 * Keys are transposed, so that a vector holds one dimension of consecutive positions. Values in f16
 * are padded to whole vectors. In other types, a value's last vector reads on into what follows,
 * and those lanes are never used.
 */
struct head_view {
    enum kv_type type;
    uint8_t *base; /* the head's part of page 0 */
    size_t page_stride;
    const int32_t *block_table;
    int dim, padded_dim, value_bytes;
    int values, key_scales, value_scales, end; /* byte offsets from the head's keys */
};

/*
 * The online softmax's state for one query, over some of its keys. With w = exp(score - max) for
 * each key, `sum` is the sum of w, and `acc` is the sum of w * value.
 */
struct partial {
    float max, sum;
    float acc[] __attribute__((aligned(4 * LANES_MAX))); /* [padded_dim] */
};

/* Queries that share a KV head, against one segment in which each sees at least one key. */
struct attend_tile {
    int n_rows, first_key;
    int n_later_keys; /* keys of the next segment to prefetch, if this thread does that next */
    float scale;      /* of the scores */
    const float *queries[ATTEND_ROWS];
    /* Row r sees the keys from starts[r] to before ends[r], counted from first_key. Both ascend. */
    int starts[ATTEND_ROWS], ends[ATTEND_ROWS];
    struct partial *out[ATTEND_ROWS];
};

/* One token of an OP_CONV, for up to CONV_BLOCK channels. */
struct conv_row {
    const float *taps;              /* the block's part of op_recurrent_constants() */
    const float *in[CONV_TAPS_MAX]; /* [n_taps]: the inputs, oldest first */
    float *out;
    int n_taps, n_channels;
    bool applies_silu;
};

/* At least one consecutive token of an OP_DELTA, for one tile of state (loops/recurrent.h). */
struct delta_run {
    const float *from;  /* the tile before the tokens */
    float *to;          /* receives the tile after them; it may be `from` */
    const float *ahead; /* a tile to prefetch */
    int key_dim, n_columns, n_rows;
    const float *queries, *keys; /* [row][key_dim], normalised, with the queries scaled */
    const float *gates;          /* [row][decay, beta] */
    const float *values;         /* [row][n_columns] */
    float *out;                  /* [row][n_columns] */
    size_t stride, value_stride, out_stride; /* The first is of queries, keys and gates. */
};

struct loops {
    const char *isa;
    int lanes;

    /* Packs a row of `tensor` as row `panel_row` of a panel. `scratch` is [n_columns]. */
    void (*pack_row)(const struct matrix *matrix, int panel, int panel_row,
                     const struct tensor *tensor, int row, float *scratch);
    void (*unpack_row)(const struct matrix *matrix, int panel, int panel_row, float *out);
    /* Quantises `n` activations to 8 bits, for weights of `format` (loops/inputs.h). */
    void (*quantise)(enum format format, const float *in, int n, void *blocks);
    size_t (*quantised_bytes)(enum format format, int n);
    void (*matmul)(const struct matmul *matmul, int first_panel, int n_panels);

    /* Along one row of `n` floats. `out` may be an input. */
    void (*add)(const float *a, const float *b, int n, float *out);
    void (*mul)(const float *a, const float *b, int n, float *out);
    void (*scale)(const float *in, float factor, int n, float *out);
    void (*add_scaled)(const float *in, float factor, int n, float *out); /* out += in * factor */
    /* The gated activation of an OP_EXPERTS with these attributes. */
    void (*gate)(const struct op_attributes *attributes, const float *gate, const float *up, int n,
                 float *out);
    void (*activate)(enum activation activation, const float *in, int n, float *out);
    void (*softcap)(const float *in, float cap, int n, float *out);
    void (*subtract_mean)(const float *in, int n, float *out);
    /* out = in / sqrt(sum(in^2) / divisor + epsilon) * weight */
    void (*norm)(const float *in, const float *weight, int n, float divisor, float epsilon,
                 float *out);
    void (*rope)(const float *in, const float *table, int dim, float *out);

    /* Attention: see loops/page.h and loops/attention.h. */
    void (*store)(const struct head_view *head, int position, const float *key, const float *centre,
                  const float *value);
    void (*attend)(const struct head_view *head, const struct attend_tile *tile);
    void (*merge)(struct partial *total, const struct partial *next, int padded_dim);

    void (*convolve)(const struct conv_row *row);
    void (*delta_rule)(const struct delta_run *run);

    /* For the sampler. The largest value, or NaN if any is not finite. */
    float (*max)(const float *in, int n);
    /* out = exp((in - max) * factor). Returns the sum of `out`. */
    float (*exponentiate)(const float *in, float max, float factor, int n, float *out);
    /* The index of the first value from `start` on that is at least `threshold`, or n. */
    int (*find)(const float *in, int start, int n, float threshold);
};

extern const struct loops loops_portable, loops_avx2, loops_avx512, loops_neon;

/* Finds the loops named `isa`, or the fastest for NULL. Fails if this CPU cannot run them. */
int loops_choose(const char *isa, const struct loops **out, struct error *error);
