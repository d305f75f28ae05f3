/*
 * The CPU's inner loops, as a table for each instruction set.
 *
 * They are written once, in loops/, over the few primitives that each set's folder defines. Vector
 * lanes hold matrix rows or key positions, never parts of one dot product, and every sum runs in
 * one fixed order. So a result's bits do not depend on which other rows are computed with it.
 */
#pragma once

#include "common/base/error.h"
#include "kernels/formats/kv.h"
#include "kernels/ir/batch.h"
#include "kernels/ir/op.h"

enum {
    LANES_MAX = 16,
    SEGMENT_TOKENS = 256, /* Attention is cut at these absolute positions. */
    ATTEND_ROWS = 6,      /* queries in a register tile */
};

/*
 * Weights, packed in panels of two vectors of rows each (loops/panel.h). In a gated matrix, a
 * panel's first vector holds rows of the gate and its second the same rows of the values.
 */
struct matrix {
    enum format format;
    bool gated;
    int n_columns, n_panels;
    size_t panel_bytes, panel_header_bytes;
    char *panels, *headers;
    float *bias; /* [panel][2 * lanes], or NULL */
};

/* What a row's block keeps apart from its codes, as loops/codes.h says. */
static inline int matrix_header_bytes(enum format format)
{
    struct block_shape shape = format_shape(format);
    return shape.bits < 8 ? shape.block_bytes - shape.block * shape.bits / 8 : 0;
}

/* Rows of `out` have room for whole panels. */
struct product {
    const struct matrix *matrix;
    const char *in; /* floats, or for quantised weights what `quantise` wrote */
    float *out;
    size_t in_stride_bytes, out_stride;
    int n_rows;
    bool accumulate;
};

/*
 * One KV head's part of a page. Keys come first, transposed so that positions fill the lanes: as
 * [dim][PAGE_TOKENS] halves, or as [byte][PAGE_TOKENS] of kv.h's codes. Then come values, as
 * [PAGE_TOKENS][value_bytes], and the scales of both, transposed like keys.
 *
 * Values in f16 are padded to whole vectors. In other types, the last vector reads on into what
 * follows, and those lanes are never used.
 */
struct head_view {
    enum kv_type type;
    uint8_t *base; /* in page 0 */
    size_t page_stride;
    const int32_t *pages;
    int dim, padded_dim, value_bytes;
    int values, key_scales, value_scales, end; /* offsets */
};

/* Softmax so far: the weighted values, not yet divided by `sum`, all relative to exp(peak). */
struct partial {
    float peak, sum;
    float mix[] __attribute__((aligned(4 * LANES_MAX))); /* [padded_dim] */
};

/* Queries of one KV head, against one segment in which each sees at least one key. */
struct attend_tile {
    int n_rows, first_key;
    int n_later_keys; /* of the next segment, if this thread goes on to that */
    float scale;      /* of the scores */
    const float *queries[ATTEND_ROWS];
    int n_keys[ATTEND_ROWS]; /* from first_key; never falls from one row to the next */
    struct partial *out[ATTEND_ROWS];
};

struct loops {
    const char *isa;
    int lanes;

    /* `slot` is a row of the panel. `scratch` holds n_columns floats. */
    void (*pack_row)(const struct matrix *matrix, int panel, int slot, const struct tensor *tensor,
                     int row, float *scratch);
    void (*unpack_row)(const struct matrix *matrix, int panel, int slot, float *out);
    /* Activations, as weights of that format meet them. The K formats all take the same. */
    size_t (*quantised_bytes)(enum format format, int n);
    void (*quantise)(enum format format, const float *in, int n, void *blocks);
    void (*multiply)(const struct product *product, int first_panel, int n_panels);

    /* In these, `out` may be an input. */
    void (*add)(const float *a, const float *b, int n, float *out);
    void (*mul)(const float *a, const float *b, int n, float *out);
    void (*scale)(const float *in, float factor, int n, float *out);
    void (*activate)(enum activation activation, const float *in, int n, float *out);
    void (*softcap)(const float *in, float cap, int n, float *out);
    void (*subtract_mean)(const float *in, int n, float *out);
    /* out = in / sqrt(sum(in^2) / divisor + epsilon) * weight */
    void (*norm)(const float *in, const float *weight, int n, float divisor, float epsilon,
                 float *out);
    void (*rope)(const float *in, const float *table, int dim, float *out);

    void (*store)(const struct head_view *head, int position, const float *key, const float *centre,
                  const float *value);
    void (*attend)(const struct head_view *head, const struct attend_tile *tile);
    void (*merge)(struct partial *total, const struct partial *next, int padded_dim);

    /* The largest value, or NaN if any is not finite. */
    float (*peak)(const float *in, int n);
    /* out = exp((in - peak) * factor). Returns their sum. */
    float (*exponentiate)(const float *in, float peak, float factor, int n, float *out);
    /* The index of the first value from `start` on that is at least `floor`, or n. */
    int (*find)(const float *in, int start, int n, float floor);
};

extern const struct loops loops_portable, loops_avx2, loops_avx512, loops_neon;

/* The loops named `isa`, or for NULL the best, provided that this processor runs them. */
int loops_choose(const char *isa, const struct loops **out, struct error *error);
