/*
 * Attention for a tile of queries over one segment of the paged KV cache, and the online softmax
 * that merges segments. cpu/attention.c describes the whole algorithm.
 *
 * A segment takes three passes: scores = Q K^T; weights = exp(scores - max); acc = weights V. A key
 * that a query may not see gets a weight of exactly 0, and its value is skipped as well, since that
 * may be NaN or whatever the page held before. So the other rows of a tile change no bit. Nothing
 * is read from a page that lies wholly before the first row's window.
 */
#pragma once

#include "kernels/cpu/loops/page.h"

typedef float segment_scores[ATTEND_ROWS][SEGMENT_TOKENS];

typedef vf register_tile[ATTEND_ROWS][ATTEND_VECTORS];

/* Compile-time constants: each inlined copy of the loops is specialised for one set of them. */
struct tile_spec {
    enum kv_type type;
    int n_rows, n_vectors;
};

INLINE void clear_tile(struct tile_spec spec, register_tile sums)
{
    UNROLL
    for (int r = 0; r < spec.n_rows; r++) {
        UNROLL
        for (int v = 0; v < spec.n_vectors; v++)
            sums[r][v] = vf_splat(0);
    }
}

/* A rank-1 update: sums[r] += rows[r][i] * vectors. */
INLINE void add_to_tile(struct tile_spec spec, const vf *vectors, const float *const *rows, int i,
                        register_tile sums)
{
    UNROLL
    for (int r = 0; r < spec.n_rows; r++) {
        vf factor = vf_splat(rows[r][i]);
        UNROLL
        for (int v = 0; v < spec.n_vectors; v++)
            sums[r][v] = vf_fma(vectors[v], factor, sums[r][v]);
    }
}

/* Scores n_vectors * LANES keys from `start`, and meanwhile prefetches their values. */
INLINE void score_keys(const struct head_view *head, const struct attend_tile *tile,
                       struct tile_spec spec, int start, segment_scores scores)
{
    const uint8_t *keys[ATTEND_VECTORS];
    register_tile dots;
    clear_tile(spec, dots);
    UNROLL
    for (int v = 0; v < spec.n_vectors; v++)
        keys[v] = keys_of(head, spec.type, tile->first_key + start + v * LANES);

    int dim = head->dim, run = spec.type == KV_NVFP4 ? KV_BLOCK : dim;
    for (int first = 0; first < dim; first += run) {
        vf key[ATTEND_VECTORS], scales[ATTEND_VECTORS];
        UNROLL
        for (int v = 0; v < spec.n_vectors; v++)
            scales[v] = spec.type == KV_NVFP4 ? load_block_scales(keys[v] + head->key_scales, first)
                                              : vf_splat(1);
        for (int i = first, end = MIN(first + run, dim); i < end; i += 2) {
            UNROLL
            for (int v = 0; v < spec.n_vectors; v++)
                if (v * LANES % PAGE_TOKENS == 0)
                    __builtin_prefetch(keys[v] + kv_code_bytes(spec.type, dim + i) * PAGE_TOKENS, 0,
                                       2);
            UNROLL
            for (int odd = 0; odd < 2; odd++) {
                UNROLL
                for (int v = 0; v < spec.n_vectors; v++)
                    key[v] = load_keys(spec.type, keys[v], i, odd) * scales[v];
                add_to_tile(spec, key, tile->queries, i + odd, dots);
            }
        }
    }

    UNROLL
    for (int v = 0; v < spec.n_vectors; v++) {
        vf factor = vf_splat(tile->scale);
        if (spec.type != KV_F16)
            factor *= load_scales(keys[v] + head->key_scales);
        UNROLL
        for (int r = 0; r < spec.n_rows; r++)
            vf_store(&scores[r][start + v * LANES], dots[r][v] * factor);
    }
}

/* Turns `n_padded` scores into weights: exp(score - max) from `start` to `end`, and else zeros. */
static void scores_to_weights(float *scores, int start, int end, int n_padded, struct partial *out)
{
    for (int i = 0; i < start; i++)
        scores[i] = -INFINITY;
    for (int i = end; i < n_padded; i++)
        scores[i] = -INFINITY;
    vf max = vf_splat(-INFINITY);
    for (int i = 0; i < n_padded; i += LANES)
        max = vf_max(max, vf_load(scores + i));
    out->max = vf_reduce_max(max);
    out->sum = exponentiate(scores, out->max, 1, n_padded, scores);
}

/* Multiplies each weight by its value's scale, which spares scaling the value's elements. */
static void scale_weights(const struct head_view *head, const struct attend_tile *tile, int start,
                          int end, segment_scores weights)
{
    for (int t = start; t < end; t += LANES) {
        vf scales = load_scales(scales_of(head, head->value_scales, tile->first_key + t));
        for (int r = 0; r < tile->n_rows; r++)
            vf_store(&weights[r][t], vf_load(&weights[r][t]) * scales);
    }
}

/*
 * Accumulates the weighted values of positions `t` to `end`, all in one page, in the dimensions
 * from `start` on. Meanwhile it prefetches the next segment's keys, to keep the memory bus busy.
 */
INLINE void accumulate_page(const struct head_view *head, const struct attend_tile *tile,
                            struct tile_spec spec, int start, int t, int end,
                            const float *const *weights, register_tile acc)
{
    int first_key = tile->first_key;
    float scales[ATTEND_VECTORS][PAGE_TOKENS];
    if (spec.type == KV_NVFP4) {
        const uint8_t *bytes = page_of(head, first_key + t) + head->value_scales;
        UNROLL
        for (int v = 0; v < spec.n_vectors; v++) {
            UNROLL
            for (int i = 0; i < PAGE_TOKENS; i += LANES)
                vf_store(&scales[v][i], load_block_scales(bytes + i, start + v * LANES));
        }
    }
    const uint8_t *values = values_of(head, first_key + t) + kv_code_bytes(spec.type, start);
    ptrdiff_t later = t < tile->n_later_keys ? page_of(head, first_key + SEGMENT_TOKENS + t) -
                                                   values_of(head, first_key + t)
                                             : 0;
    for (; t < end; t++, values += head->value_bytes) {
        if (later) {
            UNROLL
            for (size_t i = 0; i < kv_code_bytes(spec.type, spec.n_vectors * LANES); i += 64)
                __builtin_prefetch(values + later + i, 0, 2);
        }
        vf value[ATTEND_VECTORS];
        UNROLL
        for (int v = 0; v < spec.n_vectors; v++) {
            value[v] = load_codes(spec.type, values + kv_code_bytes(spec.type, v * LANES));
            if (spec.type == KV_NVFP4)
                value[v] *= scales[v][(unsigned)t % PAGE_TOKENS];
        }
        add_to_tile(spec, value, weights, t, acc);
    }
}

/* Accumulates n_vectors * LANES dimensions, from `start`, of the values that every row sees. */
INLINE void accumulate_values(const struct head_view *head, const struct attend_tile *tile,
                              struct tile_spec spec, int start, segment_scores weights)
{
    const float *rows[ATTEND_ROWS];
    UNROLL
    for (int r = 0; r < spec.n_rows; r++)
        rows[r] = weights[r];
    register_tile acc;
    UNROLL
    for (int r = 0; r < spec.n_rows; r++) {
        UNROLL
        for (int v = 0; v < spec.n_vectors; v++)
            acc[r][v] = vf_load(tile->out[r]->acc + start + v * LANES);
    }
    for (int t = tile->starts[spec.n_rows - 1], end; t < tile->ends[0]; t = end) {
        end = MIN((t | (PAGE_TOKENS - 1)) + 1, tile->ends[0]);
        accumulate_page(head, tile, spec, start, t, end, rows, acc);
    }
    UNROLL
    for (int r = 0; r < spec.n_rows; r++) {
        UNROLL
        for (int v = 0; v < spec.n_vectors; v++)
            vf_store(tile->out[r]->acc + start + v * LANES, acc[r][v]);
    }
}

/* Accumulates one row's values from `t` to `end`, at an edge that not all rows of the tile see. */
static void accumulate_edge(const struct head_view *head, const struct attend_tile *tile, int r,
                            int t, int end, const float *weights)
{
    struct tile_spec spec = {head->type, 1, 1};
    for (; t < end; t++) {
        for (int i = 0; i < head->padded_dim; i += LANES) {
            register_tile acc;
            acc[0][0] = vf_load(tile->out[r]->acc + i);
            accumulate_page(head, tile, spec, i, t, t + 1, &weights, acc);
            vf_store(tile->out[r]->acc + i, acc[0][0]);
        }
    }
}

/* Starts each row's sum, with the values that have left the last row's window. */
static void accumulate_before(const struct head_view *head, const struct attend_tile *tile,
                              segment_scores weights)
{
    int shared_start = tile->starts[tile->n_rows - 1];
    for (int r = 0; r < tile->n_rows; r++) {
        memset(tile->out[r]->acc, 0, head->padded_dim * sizeof(float));
        if (tile->starts[r] < shared_start)
            accumulate_edge(head, tile, r, tile->starts[r], MIN(shared_start, tile->ends[r]),
                            weights[r]);
    }
}

/* Ends each row's sum, with the values on the causal diagonal. */
static void accumulate_after(const struct head_view *head, const struct attend_tile *tile,
                             segment_scores weights)
{
    int shared_end = MAX(tile->ends[0], tile->starts[tile->n_rows - 1]);
    for (int r = 1; r < tile->n_rows; r++)
        accumulate_edge(head, tile, r, shared_end, tile->ends[r], weights[r]);
}

INLINE void attend_rows(const struct head_view *head, const struct attend_tile *tile,
                        enum kv_type type, int n_rows, segment_scores scores)
{
    enum { WIDE = ATTEND_VECTORS * LANES };
    const struct tile_spec wide = {type, n_rows, ATTEND_VECTORS}, narrow = {type, n_rows, 1};
    /* Whole vectors, so that a key is in the same lane whatever the tile. */
    int start = tile->starts[0] / LANES * LANES, end = ROUND_UP(tile->ends[n_rows - 1], LANES), i;

    for (i = start; i + WIDE <= end; i += WIDE)
        score_keys(head, tile, wide, i, scores);
    for (; i < end; i += LANES)
        score_keys(head, tile, narrow, i, scores);

    for (int r = 0; r < n_rows; r++)
        scores_to_weights(scores[r] + start, tile->starts[r] - start, tile->ends[r] - start,
                          end - start, tile->out[r]);
    if (type != KV_F16)
        scale_weights(head, tile, start, end, scores);

    accumulate_before(head, tile, scores);
    for (i = 0; i + WIDE <= head->padded_dim; i += WIDE)
        accumulate_values(head, tile, wide, i, scores);
    for (; i < head->padded_dim; i += LANES)
        accumulate_values(head, tile, narrow, i, scores);
    accumulate_after(head, tile, scores);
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

/* The online softmax: rescales both partials to their common max, and adds them. */
static void attend_merge(struct partial *total, const struct partial *next, int padded_dim)
{
    float max = MAX(total->max, next->max);
    vf old = vf_exp(vf_splat(total->max - max)), new = vf_exp(vf_splat(next->max - max));
    total->max = max;
    total->sum = total->sum * old[0] + next->sum * new[0];
    for (int i = 0; i < padded_dim; i += LANES)
        vf_store(total->acc + i,
                 vf_fma(vf_load(total->acc + i), old, vf_load(next->acc + i) * new));
}
