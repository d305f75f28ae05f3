/*
 * The short convolution, and the gated delta rule on one tile of a head's state.
 *
 * A tile is [key_dim][DELTA_TILE], at most 16 KiB, so it stays in the L1 cache from token to token.
 * A token must read the state with its key before it can update the state. That reading is made
 * while the previous token's update is in registers, so a token costs one pass over the tile. Each
 * lane holds a column, and sums it in order of rows, whichever pass the sum is made in.
 */
#pragma once

#include "kernels/cpu/loops/rows.h"

enum { DELTA_VECTORS = DELTA_TILE / LANES, CACHE_LINE_FLOATS = 16 };

INLINE void convolve_taps(const struct conv_row *row, int n_taps)
{
    const struct conv_row r = *row;
    for (int i = 0; i < r.n_channels; i += LANES) {
        int n = r.n_channels - i;
        vf sum = vf_load(r.taps + n_taps * CONV_BLOCK + i);
        for (int j = 0; j < n_taps; j++)
            sum =
                vf_fma(vf_load(r.taps + j * CONV_BLOCK + i), vf_load_some(r.in[j] + i, n, 0), sum);
        vf_store_some(r.out + i, n, r.applies_silu ? vf_activate(ACTIVATION_SILU, sum) : sum);
    }
}

static void convolve(const struct conv_row *row)
{
    if (row->n_taps == 4)
        convolve_taps(row, 4);
    else
        convolve_taps(row, row->n_taps);
}

INLINE void prefetch_floats(const float *values, int n)
{
    for (int i = 0; i < n; i += CACHE_LINE_FLOATS)
        __builtin_prefetch(values + i);
}

/*
 * Applies token `t` to the tile `from`, into run->to. `reading` holds the tile times the token's
 * key, and is replaced with that of the next token, if there is one.
 */
INLINE void delta_token(const struct delta_run *run, int t, const float *from,
                        vf reading[DELTA_VECTORS], bool has_next)
{
    const float *query = run->queries + t * run->stride, *key = run->keys + t * run->stride;
    const float *gates = run->gates + t * run->stride, *value = run->values + t * run->value_stride;
    const float *next_key = has_next ? key + run->stride : NULL, *ahead = run->ahead;
    float *to = run->to;
    vf decay = vf_splat(gates[0]), delta[DELTA_VECTORS], out[DELTA_VECTORS];
    UNROLL
    for (int j = 0; j < DELTA_VECTORS; j++) {
        vf v = vf_load_some(value + j * LANES, run->n_columns - j * LANES, 0);
        delta[j] = gates[1] * (v - decay * reading[j]);
        reading[j] = out[j] = (vf){0};
    }

    for (int i = 0, n = run->key_dim; i < n; i++, from += DELTA_TILE, to += DELTA_TILE) {
        vf k = vf_splat(key[i]), state[DELTA_VECTORS];
        UNROLL
        for (int j = 0; j < DELTA_VECTORS; j++) {
            state[j] = vf_fma(k, delta[j], decay * vf_load(from + j * LANES));
            vf_store(to + j * LANES, state[j]);
        }
        vf q = vf_splat(query[i]);
        UNROLL
        for (int j = 0; j < DELTA_VECTORS; j++)
            out[j] = vf_fma(state[j], q, out[j]);
        if (has_next) {
            k = vf_splat(next_key[i]);
            UNROLL
            for (int j = 0; j < DELTA_VECTORS; j++)
                reading[j] = vf_fma(state[j], k, reading[j]);
        } else {
            prefetch_floats(ahead + i * DELTA_TILE, DELTA_TILE);
        }
    }
    UNROLL
    for (int j = 0; j < DELTA_VECTORS; j++)
        vf_store_some(run->out + t * run->out_stride + j * LANES, run->n_columns - j * LANES,
                      out[j]);
}

static void delta_rule(const struct delta_run *run)
{
    const float *from = run->from;
    vf reading[DELTA_VECTORS] = {0};
    for (int i = 0; i < run->key_dim; i++) {
        UNROLL
        for (int j = 0; j < DELTA_VECTORS; j++)
            reading[j] = vf_fma(vf_load(from + i * DELTA_TILE + j * LANES), vf_splat(run->keys[i]),
                                reading[j]);
    }
    for (int t = 0; t + 1 < run->n_rows; t++, from = run->to) {
        /* Rows are too far apart for the hardware to prefetch. */
        prefetch_floats(run->queries + (t + 1) * run->stride, run->key_dim);
        prefetch_floats(run->keys + MIN(t + 2, run->n_rows - 1) * run->stride, run->key_dim);
        prefetch_floats(run->gates + (t + 1) * run->stride, 2);
        prefetch_floats(run->values + (t + 1) * run->value_stride, run->n_columns);
        delta_token(run, t, from, reading, true);
    }
    delta_token(run, run->n_rows - 1, from, reading, false);
}
