/*
 * A register tile of a product is one panel by a few activation rows, over all the columns.
 *
 * The tiles of a panel share the job of prefetching the next, so that reading weights from memory
 * overlaps with arithmetic whatever the number of rows.
 */
#pragma once

#include "kernels/cpu/loops/panel.h"

enum { TILE_ROWS_MAX = 12 };

struct tile {
    const struct product *product;
    int panel, first_row;
    const char *ahead; /* what to prefetch */
    size_t ahead_step; /* how far that moves for each vector of weights read */
};

/* Quantised weights come up to a quarter faster by way of the second-level cache; floats do not. */
INLINE void prefetch_ahead(enum format format, const char **ahead, size_t step)
{
    if (format_is_quantised(format))
        __builtin_prefetch(*ahead, 0, 2);
    else
        __builtin_prefetch(*ahead, 0, 3);
    *ahead += step;
}

/* As many times as `n_bytes` of weights have vectors. */
INLINE void prefetch_for(enum format format, size_t n_bytes, const char **ahead, size_t step)
{
    UNROLL
    for (size_t i = 0; i < n_bytes / sizeof(vi); i++)
        prefetch_ahead(format, ahead, step);
}

/* Runs a statement for each sum of a tile: that of row `r` with the panel's vector `v`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): they are declared here. */
#define EACH_SUM(r, v, n_rows)         \
    UNROLL                             \
    for (int r = 0; r < (n_rows); r++) \
        UNROLL                         \
    for (int v = 0; v < 2; v++)
/* NOLINTEND(bugprone-macro-parentheses) */
