/*
 * What the matmul's microkernels share. A tile is one panel by a few input rows, over all the
 * columns.
 *
 * Each tile of a panel prefetches an equal part of the next panel, so that reading weights from
 * memory overlaps with arithmetic whatever the number of rows.
 */
#pragma once

#include "kernels/cpu/loops/panel.h"
#include "kernels/formats/dot.h"

enum { TILE_ROWS_MAX = 12 };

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
