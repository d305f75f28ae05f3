/*
 * The packed panel matmul, in the style of GotoBLAS and BLIS.
 *
 * Weights are packed at load into panels (panel.h), so that a matmul reads them once, sequentially.
 * A microkernel holds a register tile of outputs, one panel by a few input rows, and runs through
 * all the columns, broadcasting each input against the panel's two vectors. A larger batch takes
 * more tiles, which find the panel in the cache.
 *
 * One thread computes the whole of an output: with float weights as one chain of multiply-adds in
 * column order, and with quantised weights in the order of formats/dot.h. That is why neither the
 * batch size nor the number of threads changes a bit.
 */
#pragma once

#include "kernels/cpu/loops/lowbit_tile.h"
#include "kernels/cpu/loops/nibble_matmul.h"

enum { PREFETCH_BYTES = 2048 };

INLINE void float_tile(const struct tile *tile, enum format format, int n_rows, vf out[][2])
{
    const struct matmul *matmul = tile->matmul;
    const char *column = panel_at(matmul->matrix, tile->panel), *ahead = tile->ahead;
    const char *in = matmul->in + tile->first_row * matmul->in_stride_bytes;
    size_t stride = matmul->in_stride_bytes, step = tile->ahead_step;

    vf sums[TILE_ROWS_MAX][2];
    EACH_SUM (r, v, n_rows)
        sums[r][v] = vf_splat(0);
    for (int n = matmul->matrix->n_columns; n > 0; n--, in += sizeof(float)) {
        vf weights[2];
        panel_load_column(format, column, weights);
        column += PANEL_ROWS * format_size(format);
        prefetch_ahead(format, &ahead, step);
        if (format == FORMAT_F32)
            prefetch_ahead(format, &ahead, step);
        UNROLL
        for (int r = 0; r < n_rows; r++) {
            vf x = vf_splat(*(const float *)(in + r * stride));
            sums[r][0] = vf_fma(weights[0], x, sums[r][0]);
            sums[r][1] = vf_fma(weights[1], x, sums[r][1]);
        }
    }
    EACH_SUM (r, v, n_rows)
        out[r][v] = sums[r][v];
}

/* A block's dot product is an exact integer. Only scaling it and adding it to the sum rounds. */
INLINE void q8_tile(const struct tile *tile, int n_rows, vf out[][2])
{
    const struct matmul *matmul = tile->matmul;
    const struct weight_block *block = panel_at(matmul->matrix, tile->panel);
    const char *in = matmul->in + tile->first_row * matmul->in_stride_bytes, *ahead = tile->ahead;
    size_t stride = matmul->in_stride_bytes, step = tile->ahead_step;
#define ROW(r) ((const struct input_q8_0 *)(in + (r)*stride))

    clear_sums(n_rows, out);
    for (int n_left = matmul->matrix->n_columns; n_left > 0; n_left -= SEGMENT_COLUMNS) {
        vf segments[TILE_ROWS_MAX][2];
        clear_sums(n_rows, segments);
        for (int n = segment_blocks(FORMAT_Q8_0, n_left); n > 0; n--) {
            vi dots[TILE_ROWS_MAX][2];
            UNROLL
            for (int r = 0; r < n_rows; r++)
                dots[r][0] = dots[r][1] = Q8_OFFSET ? vi_splat(&ROW(r)->start) : (vi){0};
            UNROLL
            for (int group = 0; group < Q8_BLOCK / Q8_GROUP; group++) {
                vi low = vi_load_q8(block->values[group][0]);
                vi high = vi_load_q8(block->values[group][LANES]);
                UNROLL
                for (size_t at = 0; at < sizeof block->values[0]; at += sizeof(vi))
                    if ((group * sizeof block->values[0] + at) % sizeof(vi) == 0)
                        prefetch_ahead(FORMAT_Q8_0, &ahead, step);
                UNROLL
                for (int r = 0; r < n_rows; r++) {
                    dots[r][0] = vi_dot(dots[r][0], low, ROW(r)->values, group);
                    dots[r][1] = vi_dot(dots[r][1], high, ROW(r)->values, group);
                }
            }
            prefetch_ahead(FORMAT_Q8_0, &ahead, step);
            UNROLL
            for (int v = 0; v < 2; v++) {
                vf scales = vf_from_f16(vh_load(block->scales + v * LANES));
                UNROLL
                for (int r = 0; r < n_rows; r++)
                    segments[r][v] =
                        dot_add_block(segments[r][v], __builtin_convertvector(dots[r][v], vf),
                                      scales, ROW(r)->scale);
            }
            block++;
            in += sizeof(struct input_q8_0);
        }
        add_sums(n_rows, segments, out);
    }
#undef ROW
}

INLINE int tile_rows(enum format format)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    /* With a check at every load, all the sizes of tile take minutes to compile. */
    return format_shape(format).bits < 8 ? 2 : Q8_TILE_ROWS;
#else
    return format == FORMAT_Q8_0 ? Q8_ROWS : format_is_quantised(format) ? LOWBIT_ROWS : FLOAT_ROWS;
#endif
}

INLINE void sized_tile(const struct tile *tile, enum format format, int n_rows, vf sums[][2])
{
    if (n_rows > tile_rows(format))
        __builtin_unreachable();
    else if (format == FORMAT_Q8_0)
        q8_tile(tile, n_rows, sums);
    else if (format_is_quantised(format))
        lowbit_tile(tile, format, n_rows, sums);
    else
        float_tile(tile, format, n_rows, sums);
}

INLINE void run_tile(const struct tile *tile, enum format format, int n_rows)
{
    vf sums[TILE_ROWS_MAX][2];
    switch (n_rows) {
        /* clang-format off */
#define CASE(n) case n: sized_tile(tile, format, n, sums); break;
    CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12)
#undef CASE
        /* clang-format on */
    }
    finish_tile(tile, n_rows, sums);
}

/* Cuts the input rows into tiles of nearly equal size, and runs each against each panel. */
INLINE void matmul_format(const struct matmul *matmul, enum format format, int first_panel,
                          int n_panels)
{
    const struct matrix *matrix = matmul->matrix;
    int n_tiles = DIV_UP(matmul->n_rows, tile_rows(format));
    size_t distance = n_tiles == 1 ? PREFETCH_BYTES : matrix->panel_bytes;
    size_t prefetch_part = matrix->panel_bytes / n_tiles;
    struct tile tile = {.matmul = matmul, .ahead_step = DIV_UP(sizeof(vf), n_tiles)};

    for (tile.panel = first_panel; tile.panel < first_panel + n_panels; tile.panel++) {
        tile.ahead = (char *)panel_at(matrix, tile.panel) + distance;
        tile.first_row = 0;
        for (int left = n_tiles; left > 0; left--) {
            int n_rows = DIV_UP(matmul->n_rows - tile.first_row, left);
            run_tile(&tile, format, n_rows);
            tile.first_row += n_rows;
            tile.ahead += prefetch_part;
        }
    }
}

/* A function for each format: one huge function compiles slowly, and spills registers. */
#define ALL_FORMATS(CASE) CASE(F32) CASE(F16) CASE(BF16) CASE(Q8_0) LOWBIT_FORMATS(CASE)
#define DEFINE(name)                                                                      \
    static void matmul_##name(const struct matmul *matmul, int first_panel, int n_panels) \
    {                                                                                     \
        matmul_format(matmul, FORMAT_##name, first_panel, n_panels);                      \
    }
ALL_FORMATS(DEFINE)
#undef DEFINE

static void matmul_panels(const struct matmul *matmul, int first_panel, int n_panels)
{
#define ENTRY(name) [FORMAT_##name] = matmul_##name,
    static void (*const by_format[])(const struct matmul *, int, int) = {ALL_FORMATS(ENTRY)};
#undef ENTRY
    enum format format = matmul->matrix->format;
    (format_is_nibble(format) ? nibble_matmul : by_format[format])(matmul, first_panel, n_panels);
}
