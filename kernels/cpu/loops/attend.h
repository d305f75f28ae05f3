/*
 * Attention for a tile of queries over one segment of a paged cache, and the online merge of
 * segments.
 *
 * A key that a query may not see weighs exactly 0, and its value is not used even so: it may be
 * NaN, or whatever the page held before. So the other rows of a tile change nothing.
 */
#pragma once

#include "kernels/cpu/loops/page.h"

typedef float segment_scores[ATTEND_ROWS][SEGMENT_TOKENS];

typedef vf register_tile[ATTEND_ROWS][ATTEND_VECTORS];

/* What is constant in each inlined copy of the loops. */
struct variant {
    enum kv_type type;
    int n_rows, n_vectors;
};

INLINE void clear_tile(struct variant is, register_tile sums)
{
    UNROLL
    for (int r = 0; r < is.n_rows; r++) {
        UNROLL
        for (int v = 0; v < is.n_vectors; v++)
            sums[r][v] = vf_splat(0);
    }
}

/* Adds the products of `vectors` with value `i` of each row. */
INLINE void add_to_tile(struct variant is, const vf *vectors, const float *const *rows, int i,
                        register_tile sums)
{
    UNROLL
    for (int r = 0; r < is.n_rows; r++) {
        vf factor = vf_splat(rows[r][i]);
        UNROLL
        for (int v = 0; v < is.n_vectors; v++)
            sums[r][v] = vf_fma(vectors[v], factor, sums[r][v]);
    }
}

/* Scores n_vectors * LANES keys from `start`, and meanwhile prefetches their values. */
INLINE void score_keys(const struct head_view *head, const struct attend_tile *tile,
                       struct variant is, int start, segment_scores scores)
{
    const uint8_t *keys[ATTEND_VECTORS];
    register_tile dots;
    clear_tile(is, dots);
    UNROLL
    for (int v = 0; v < is.n_vectors; v++)
        keys[v] = keys_of(head, is.type, tile->first_key + start + v * LANES);

    int dim = head->dim, run = is.type == KV_NVFP4 ? KV_BLOCK : dim;
    for (int first = 0; first < dim; first += run) {
        vf key[ATTEND_VECTORS], scales[ATTEND_VECTORS];
        UNROLL
        for (int v = 0; v < is.n_vectors; v++)
            scales[v] = is.type == KV_NVFP4 ? load_block_scales(keys[v] + head->key_scales, first)
                                            : vf_splat(1);
        for (int i = first, end = MIN(first + run, dim); i < end; i += 2) {
            UNROLL
            for (int v = 0; v < is.n_vectors; v++)
                if (v * LANES % PAGE_TOKENS == 0)
                    __builtin_prefetch(keys[v] + kv_code_bytes(is.type, dim + i) * PAGE_TOKENS, 0,
                                       2);
            UNROLL
            for (int odd = 0; odd < 2; odd++) {
                UNROLL
                for (int v = 0; v < is.n_vectors; v++)
                    key[v] = load_keys(is.type, keys[v], i, odd) * scales[v];
                add_to_tile(is, key, tile->queries, i + odd, dots);
            }
        }
    }

    UNROLL
    for (int v = 0; v < is.n_vectors; v++) {
        vf factor = vf_splat(tile->scale);
        if (is.type != KV_F16)
            factor *= load_scales(keys[v] + head->key_scales);
        UNROLL
        for (int r = 0; r < is.n_rows; r++)
            vf_store(&scores[r][start + v * LANES], dots[r][v] * factor);
    }
}

/* Turns a row's scores into weights, with zeros from n_keys up to n_padded. */
static void weigh(float *scores, int n_keys, int n_padded, struct partial *out)
{
    for (int i = n_keys; i < n_padded; i++)
        scores[i] = -INFINITY;
    vf peak = vf_splat(-INFINITY);
    for (int i = 0; i < n_padded; i += LANES)
        peak = vf_max(peak, vf_load(scores + i));
    out->peak = vf_peak(peak);
    out->sum = exponentiate(scores, out->peak, 1, n_padded, scores);
}

static void scale_weights(const struct head_view *head, const struct attend_tile *tile,
                          int n_padded, segment_scores weights)
{
    for (int t = 0; t < n_padded; t += LANES) {
        vf scales = load_scales(scales_of(head, head->value_scales, tile->first_key + t));
        for (int r = 0; r < tile->n_rows; r++)
            vf_store(&weights[r][t], vf_load(&weights[r][t]) * scales);
    }
}

/*
 * To dimensions from `start`, adds the values of keys from `t` up to `end`, all in one page.
 * Meanwhile it prefetches the keys that are a segment further on, so memory is never left idle.
 */
INLINE void mix_page(const struct head_view *head, const struct attend_tile *tile,
                     struct variant is, int start, int t, int end, const float *const *weights,
                     register_tile mix)
{
    int first_key = tile->first_key;
    float scales[ATTEND_VECTORS][PAGE_TOKENS];
    if (is.type == KV_NVFP4) {
        const uint8_t *bytes = page_of(head, first_key + t) + head->value_scales;
        UNROLL
        for (int v = 0; v < is.n_vectors; v++) {
            UNROLL
            for (int i = 0; i < PAGE_TOKENS; i += LANES)
                vf_store(&scales[v][i], load_block_scales(bytes + i, start + v * LANES));
        }
    }
    const uint8_t *values = values_of(head, first_key + t) + kv_code_bytes(is.type, start);
    ptrdiff_t later = t < tile->n_later_keys ? page_of(head, first_key + SEGMENT_TOKENS + t) -
                                                   values_of(head, first_key + t)
                                             : 0;
    for (; t < end; t++, values += head->value_bytes) {
        if (later) {
            UNROLL
            for (size_t i = 0; i < kv_code_bytes(is.type, is.n_vectors * LANES); i += 64)
                __builtin_prefetch(values + later + i, 0, 2);
        }
        vf value[ATTEND_VECTORS];
        UNROLL
        for (int v = 0; v < is.n_vectors; v++) {
            value[v] = load_codes(is.type, values + kv_code_bytes(is.type, v * LANES));
            if (is.type == KV_NVFP4)
                value[v] *= scales[v][(unsigned)t % PAGE_TOKENS];
        }
        add_to_tile(is, value, weights, t, mix);
    }
}

/* Mixes n_vectors * LANES dimensions, from `start`, of the values that every row sees. */
INLINE void mix_values(const struct head_view *head, const struct attend_tile *tile,
                       struct variant is, int start, segment_scores weights)
{
    const float *rows[ATTEND_ROWS];
    UNROLL
    for (int r = 0; r < is.n_rows; r++)
        rows[r] = weights[r];
    register_tile mix;
    clear_tile(is, mix);
    for (int t = 0, n_keys = tile->n_keys[0]; t < n_keys; t += PAGE_TOKENS)
        mix_page(head, tile, is, start, t, MIN(t + PAGE_TOKENS, n_keys), rows, mix);
    UNROLL
    for (int r = 0; r < is.n_rows; r++) {
        UNROLL
        for (int v = 0; v < is.n_vectors; v++)
            vf_store(tile->out[r]->mix + start + v * LANES, mix[r][v]);
    }
}

/* Goes on with the few values that only later rows see. */
static void mix_rest(const struct head_view *head, const struct attend_tile *tile,
                     segment_scores weights)
{
    struct variant is = {head->type, 1, 1};
    for (int r = 1; r < tile->n_rows; r++) {
        const float *row = weights[r];
        for (int t = tile->n_keys[0]; t < tile->n_keys[r]; t++) {
            for (int i = 0; i < head->padded_dim; i += LANES) {
                register_tile mix;
                mix[0][0] = vf_load(tile->out[r]->mix + i);
                mix_page(head, tile, is, i, t, t + 1, &row, mix);
                vf_store(tile->out[r]->mix + i, mix[0][0]);
            }
        }
    }
}

INLINE void attend_rows(const struct head_view *head, const struct attend_tile *tile,
                        enum kv_type type, int n_rows, segment_scores scores)
{
    enum { WIDE = ATTEND_VECTORS * LANES };
    const struct variant wide = {type, n_rows, ATTEND_VECTORS}, narrow = {type, n_rows, 1};
    int n_padded = ROUND_UP(tile->n_keys[n_rows - 1], LANES), i;

    for (i = 0; i + WIDE <= n_padded; i += WIDE)
        score_keys(head, tile, wide, i, scores);
    for (; i < n_padded; i += LANES)
        score_keys(head, tile, narrow, i, scores);

    for (int r = 0; r < n_rows; r++)
        weigh(scores[r], tile->n_keys[r], n_padded, tile->out[r]);
    if (type != KV_F16)
        scale_weights(head, tile, n_padded, scores);

    for (i = 0; i + WIDE <= head->padded_dim; i += WIDE)
        mix_values(head, tile, wide, i, scores);
    for (; i < head->padded_dim; i += LANES)
        mix_values(head, tile, narrow, i, scores);
    mix_rest(head, tile, scores);
}

static void attend(const struct head_view *head, const struct attend_tile *tile)
{
    _Static_assert(ATTEND_ROWS == 6, "a case for each size of tile");
    segment_scores scores __attribute__((aligned(sizeof(vf))));
    switch (head->type * ATTEND_ROWS + tile->n_rows) {
        /* clang-format off */
#define CASE(type, n) case (type) * ATTEND_ROWS + (n): attend_rows(head, tile, type, n, scores); break;
#define CASES(t) CASE(t, 1) CASE(t, 2) CASE(t, 3) CASE(t, 4) CASE(t, 5) CASE(t, 6)
    CASES(KV_F16) CASES(KV_Q8) CASES(KV_FP8) CASES(KV_NVFP4)
#undef CASES
#undef CASE
        /* clang-format on */
    }
}

static void attend_merge(struct partial *total, const struct partial *next, int padded_dim)
{
    float peak = MAX(total->peak, next->peak);
    vf old = vf_exp(vf_splat(total->peak - peak)), new = vf_exp(vf_splat(next->peak - peak));
    total->peak = peak;
    total->sum = total->sum * old[0] + next->sum * new[0];
    for (int i = 0; i < padded_dim; i += LANES)
        vf_store(total->mix + i,
                 vf_fma(vf_load(total->mix + i), old, vf_load(next->mix + i) * new));
}
