/*
 * What the matmul's microkernels share. A tile is one panel by a few input rows, over all the
 * columns.
 *
 * Each tile of a panel prefetches an equal part of the next panel, so that reading weights from
 * memory overlaps with arithmetic whatever the number of rows.
 */
#pragma once

#include "kernels/cpu/loops/panel.h"
#include "kernels/cpu/loops/rows.h"
#include "kernels/formats/dot.h"

enum { TILE_ROWS_MAX = 12, HEADER_PREFETCH_BYTES = 1024, CACHE_LINE = 64 };

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { Q8_TILE_ROWS = Q8_ROWS < 4 ? Q8_ROWS : 4 }; /* for the reason that tile_rows() gives */
#else
enum { Q8_TILE_ROWS = Q8_ROWS };
#endif

struct tile {
    const struct matmul *matmul;
    int panel, first_row;
    const char *ahead; /* what to prefetch */
    size_t ahead_step; /* how far `ahead` moves for each vector of weights that is read */
};

/* Prefetching into L2 rather than L1 is up to a quarter faster, but only for quantised weights. */
INLINE void prefetch_ahead(enum format format, const char **ahead, size_t step)
{
    if (format_is_quantised(format))
        __builtin_prefetch(*ahead, 0, 2);
    else
        __builtin_prefetch(*ahead, 0, 3);
    *ahead += step;
}

/* Prefetches once for each vector in `n_bytes` of weights. */
INLINE void prefetch_for(enum format format, size_t n_bytes, const char **ahead, size_t step)
{
    UNROLL
    for (size_t i = 0; i < n_bytes / sizeof(vi); i++)
        prefetch_ahead(format, ahead, step);
}

/* Runs a statement for each accumulator of a tile: input row `r` by the panel's vector `v`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): they are declared here. */
#define EACH_SUM(r, v, n_rows)         \
    UNROLL                             \
    for (int r = 0; r < (n_rows); r++) \
        UNROLL                         \
    for (int v = 0; v < 2; v++)
/* NOLINTEND(bugprone-macro-parentheses) */

INLINE void clear_sums(int n_rows, vf sums[][2])
{
    EACH_SUM (r, v, n_rows)
        sums[r][v] = vf_splat(0);
}

INLINE void add_sums(int n_rows, vf sums[][2], vf totals[][2])
{
    /* Hiding the address keeps the totals in memory, and leaves the registers to the inner loop. */
    __asm__("" : "+r"(totals));
    EACH_SUM (r, v, n_rows)
        totals[r][v] += sums[r][v];
}

/* The blocks in the next segment (formats/dot.h) of a row that has `n_columns` left. */
INLINE int segment_blocks(enum format format, int n_columns)
{
    int block = format_shape(format).block;
    return block == SEGMENT_COLUMNS ? 1 : DIV_UP(MIN(n_columns, SEGMENT_COLUMNS), block);
}

/* The epilogue: bias, then accumulation into the residual or SwiGLU, then the store. */
INLINE void finish_tile(const struct tile *tile, int n_rows, vf sums[][2])
{
    const struct matmul *matmul = tile->matmul;
    const struct matrix *matrix = matmul->matrix;
    const float *bias = matrix->bias ? matrix->bias + tile->panel * PANEL_ROWS : NULL;
    float *out = matmul->out + tile->first_row * matmul->out_stride +
                 tile->panel * (matrix->is_swiglu ? LANES : PANEL_ROWS);
    for (int r = 0; r < n_rows; r++, out += matmul->out_stride) {
        vf low = sums[r][0], high = sums[r][1];
        if (bias) {
            low += vf_load(bias);
            high += vf_load(bias + LANES);
        }
        if (matmul->accumulate) {
            low += vf_load(out);
            high += vf_load(out + LANES);
        }
        if (matrix->is_swiglu) {
            vf_store(out, vf_silu(low) * high);
        } else {
            vf_store(out, low);
            vf_store(out + LANES, high);
        }
    }
}
