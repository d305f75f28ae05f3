/*
 * Attention for a tile of queries over one segment of a paged cache, and the online merge of
 * segments.
 *
 * A key that a query may not see weighs exactly 0, and its value is not used even so: it may be
 * NaN, or whatever the page held before. So the other rows of a tile change nothing.
 */
#pragma once

#include "kernels/cpu/loops/rows.h"

typedef float segment_scores[ATTEND_ROWS][SEGMENT_TOKENS];

INLINE uint16_t *page_of(const struct head_view *head, int position)
{
    return head->base + head->pages[position / PAGE_TOKENS] * head->page_stride;
}

INLINE uint16_t *values_of(const struct head_view *head, int position)
{
    return page_of(head, position) + head->dim * PAGE_TOKENS +
           position % PAGE_TOKENS * head->padded_dim;
}

INLINE vh saturate(const float *values, int n)
{
    vf x = vf_load_some(values, n, 0);
    return vf_to_f16(vf_select(vf_abs(x) > F16_MAX, vf_signed(F16_MAX, x), x));
}

static void attend_store(const struct head_view *head, int position, const float *key,
                         const float *value)
{
    uint16_t *keys = page_of(head, position) + position % PAGE_TOKENS;
    uint16_t *values = values_of(head, position);
    for (int i = 0; i < head->dim; i += LANES) {
        int n = head->dim - i;
        vh halves = saturate(value + i, n);
        memcpy(values + i, &halves, sizeof halves);
        halves = saturate(key + i, n);
        for (int lane = 0; lane < MIN(n, LANES); lane++)
            keys[(i + lane) * PAGE_TOKENS] = halves[lane];
    }
}

/* Scores n_vectors * LANES keys from `start`, and meanwhile prefetches their values. */
INLINE void score_keys(const struct head_view *head, const struct attend_tile *tile, int n_rows,
                       int start, int n_vectors, segment_scores scores)
{
    const uint16_t *keys[ATTEND_VECTORS];
    vf dots[ATTEND_ROWS][ATTEND_VECTORS];
    UNROLL
    for (int v = 0; v < n_vectors; v++) {
        int position = tile->first_key + start + v * LANES;
        keys[v] = page_of(head, position) + position % PAGE_TOKENS;
        UNROLL
        for (int r = 0; r < n_rows; r++)
            dots[r][v] = vf_splat(0);
    }
    for (int i = 0, dim = head->dim; i < dim; i++) {
        vf key[ATTEND_VECTORS];
        UNROLL
        for (int v = 0; v < n_vectors; v++) {
            key[v] = vf_from_f16(vh_load(keys[v] + i * PAGE_TOKENS));
            if (v * LANES % PAGE_TOKENS == 0)
                __builtin_prefetch(keys[v] + (dim + i) * PAGE_TOKENS, 0, 2);
        }
        UNROLL
        for (int r = 0; r < n_rows; r++) {
            vf query = vf_splat(tile->queries[r][i]);
            UNROLL
            for (int v = 0; v < n_vectors; v++)
                dots[r][v] = vf_fma(key[v], query, dots[r][v]);
        }
    }
    float factor = 1 / sqrtf((float)head->dim);
    UNROLL
    for (int r = 0; r < n_rows; r++) {
        UNROLL
        for (int v = 0; v < n_vectors; v++)
            vf_store(&scores[r][start + v * LANES], dots[r][v] * factor);
    }
}

/* Turns a row's scores into weights, with zeros from n_keys up to n_padded. */
INLINE void weigh(float *scores, int n_keys, int n_padded, struct partial *out)
{
    for (int i = n_keys; i < n_padded; i++)
        scores[i] = -INFINITY;
    vf peak = vf_splat(-INFINITY);
    for (int i = 0; i < n_padded; i += LANES)
        peak = vf_max(peak, vf_load(scores + i));
    out->peak = vf_peak(peak);
    out->sum = exponentiate(scores, out->peak, 1, n_padded, scores);
}

/* Mixes n_vectors * LANES dimensions, from `start`, of the values that every row sees. */
INLINE void mix_values(const struct head_view *head, const struct attend_tile *tile, int n_rows,
                       int start, int n_vectors, segment_scores weights)
{
    vf mix[ATTEND_ROWS][ATTEND_VECTORS];
    UNROLL
    for (int r = 0; r < n_rows; r++) {
        UNROLL
        for (int v = 0; v < n_vectors; v++)
            mix[r][v] = vf_splat(0);
    }
    for (int t = 0, n_keys = tile->n_keys[0]; t < n_keys;) {
        const uint16_t *values = values_of(head, tile->first_key + t) + start;
        for (int end = MIN(t + PAGE_TOKENS, n_keys); t < end; t++, values += head->padded_dim) {
            vf value[ATTEND_VECTORS];
            UNROLL
            for (int v = 0; v < n_vectors; v++)
                value[v] = vf_from_f16(vh_load(values + v * LANES));
            UNROLL
            for (int r = 0; r < n_rows; r++) {
                vf weight = vf_splat(weights[r][t]);
                UNROLL
                for (int v = 0; v < n_vectors; v++)
                    mix[r][v] = vf_fma(value[v], weight, mix[r][v]);
            }
        }
    }
    UNROLL
    for (int r = 0; r < n_rows; r++) {
        UNROLL
        for (int v = 0; v < n_vectors; v++)
            vf_store(tile->out[r]->mix + start + v * LANES, mix[r][v]);
    }
}

/* Goes on with the few values that only later rows see. */
static void mix_rest(const struct head_view *head, const struct attend_tile *tile,
                     segment_scores weights)
{
    for (int r = 1; r < tile->n_rows; r++) {
        float *mix = tile->out[r]->mix;
        for (int t = tile->n_keys[0]; t < tile->n_keys[r]; t++) {
            const uint16_t *values = values_of(head, tile->first_key + t);
            for (int i = 0; i < head->padded_dim; i += LANES)
                vf_store(mix + i, vf_fma(vf_from_f16(vh_load(values + i)), vf_splat(weights[r][t]),
                                         vf_load(mix + i)));
        }
    }
}

INLINE void attend_rows(const struct head_view *head, const struct attend_tile *tile, int n_rows)
{
    enum { WIDE = ATTEND_VECTORS * LANES };
    segment_scores scores __attribute__((aligned(sizeof(vf))));
    int n_padded = ROUND_UP(tile->n_keys[n_rows - 1], LANES), i;

    for (i = 0; i + WIDE <= n_padded; i += WIDE)
        score_keys(head, tile, n_rows, i, ATTEND_VECTORS, scores);
    for (; i < n_padded; i += LANES)
        score_keys(head, tile, n_rows, i, 1, scores);

    for (int r = 0; r < n_rows; r++)
        weigh(scores[r], tile->n_keys[r], n_padded, tile->out[r]);

    for (i = 0; i + WIDE <= head->padded_dim; i += WIDE)
        mix_values(head, tile, n_rows, i, ATTEND_VECTORS, scores);
    for (; i < head->padded_dim; i += LANES)
        mix_values(head, tile, n_rows, i, 1, scores);
    mix_rest(head, tile, scores);
}

static void attend(const struct head_view *head, const struct attend_tile *tile)
{
    _Static_assert(ATTEND_ROWS == 6, "a case for each size of tile");
    switch (tile->n_rows) {
        /* clang-format off */
#define CASE(n) case n: attend_rows(head, tile, n); break;
    CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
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
