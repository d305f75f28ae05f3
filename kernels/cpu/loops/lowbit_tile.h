/*
 * The matmul microkernel for low-bit weights (lowbit.h). Each word of codes is unpacked once, and
 * used for all the input rows of the tile.
 *
 * A block's dot product, with its groups' scales, is an exact integer. Rounding happens only when
 * that is multiplied by the block's scale and added to the sum, as formats/dot.h defines.
 */
#pragma once

#include "kernels/cpu/loops/tile.h"

/* One block's place in each input row of the tile. */
struct input_rows {
    const char *first;
    size_t stride;
};

INLINE const struct input_q8_1 *q8_1_row(struct input_rows in, int r)
{
    return (const struct input_q8_1 *)(in.first + r * in.stride);
}

INLINE const struct input_q8_k *q8_k_row(struct input_rows in, int r)
{
    return (const struct input_q8_k *)(in.first + r * in.stride);
}

/* Adds one group's dot products, times the group's scales, to dots[input row][vector]. */
INLINE void add_group(enum format format, struct lowbit_block block, unsigned group,
                      struct input_rows in, int n_rows, vi dots[][2])
{
    const struct block_shape shape = format_shape(format);
    const bool is_k_quant = shape.block > shape.group;
    const int n_words = shape.group / 4;
    /* A 16-bit partial sum holds a whole group only if its codes are centred, or of four bits. */
    const int run = PARTIAL_BITS == 32 || shape.zero || shape.bits == 4 ? n_words : n_words / 2;
    const plane *planes = block.codes + group * planes_of(shape.bits, n_words);

    UNROLL
    for (int first = 0; first < n_words; first += run) {
        vi partials[TILE_ROWS_MAX][2];
        EACH_SUM (r, v, n_rows)
            partials[r][v] = !shape.zero  ? (vi){0}
                             : is_k_quant ? vi_splat(&q8_k_row(in, r)->starts[group])
                                          : vi_splat(&q8_1_row(in, r)->start);
        UNROLL
        for (int word = first; word < first + run; word++) {
            vi codes[2] = {load_word(shape.bits, planes, word, 0),
                           load_word(shape.bits, planes, word, LANES)};
            EACH_SUM (r, v, n_rows)
                partials[r][v] =
                    vi_dot_codes(partials[r][v], codes[v],
                                 is_k_quant ? q8_k_row(in, r)->values + group * shape.group
                                            : q8_1_row(in, r)->values,
                                 word);
        }
        EACH_SUM (r, v, n_rows)
            dots[r][v] = vi_add_scaled(
                dots[r][v], partials[r][v],
                is_k_quant ? load_group_scale(format, block, group, v * LANES) : (vi){0} + 1);
    }
}

/* The sum over a block of each activation times its group's min, for vector `v` of the panel. */
INLINE vf dot_with_mins(enum format format, struct lowbit_block block, int v, struct input_rows in,
                        int r)
{
    if (format_shape(format).block == Q8_BLOCK)
        return vf_splat(q8_1_row(in, r)->sum);
    vi total = {0};
    UNROLL
    for (int digit = 0; digit < 2; digit++) {
        vi partial = {0};
        UNROLL
        for (int word = 0; word < 2; word++)
            partial = vi_dot_codes(
                partial,
                load_word(GROUP_BITS, group_planes(format, block), MINS_WORD + word, v * LANES),
                q8_k_row(in, r)->sums[0], 2 * digit + word);
        total = vi_add_scaled(total, partial, (vi){0} + (digit ? SUM_BASE : 1));
    }
    return __builtin_convertvector(total, vf) * q8_k_row(in, r)->scale;
}

INLINE void lowbit_tile(const struct tile *tile, enum format format, int n_rows, vf out[][2])
{
    const struct block_shape shape = format_shape(format);
    const struct matmul *matmul = tile->matmul;
    struct lowbit_block block = first_block(matmul->matrix, tile->panel);
    const char *ahead = tile->ahead;
    struct input_rows in = {matmul->in + tile->first_row * matmul->in_stride_bytes,
                            matmul->in_stride_bytes};
    size_t step = tile->ahead_step;

    clear_sums(n_rows, out);
    for (int n_left = matmul->matrix->n_columns; n_left > 0; n_left -= SEGMENT_COLUMNS) {
        vf segments[TILE_ROWS_MAX][2];
        clear_sums(n_rows, segments);
        for (int n = segment_blocks(format, n_left); n > 0; n--) {
            vi dots[TILE_ROWS_MAX][2];
            EACH_SUM (r, v, n_rows)
                dots[r][v] = (vi){0};
            const char *later_header = block.header + HEADER_PREFETCH_BYTES;
            prefetch_for(format, header_bytes(format), &later_header, sizeof(vi));
            for (int group = 0; group < shape.block / shape.group; group++) {
                prefetch_for(format, planes_of(shape.bits, shape.group / 4) * sizeof(plane), &ahead,
                             step);
                add_group(format, block, group, in, n_rows, dots);
            }
            EACH_SUM (r, v, n_rows) {
                const vh *halves = (const vh *)block.header + v;
                float scale =
                    shape.block > shape.group ? q8_k_row(in, r)->scale : q8_1_row(in, r)->scale;
                segments[r][v] =
                    dot_add_block(segments[r][v], __builtin_convertvector(dots[r][v], vf),
                                  vf_from_f16(vh_load(halves)), scale);
                if (shape.has_min)
                    segments[r][v] =
                        dot_subtract_min(segments[r][v], dot_with_mins(format, block, v, in, r),
                                         vf_from_f16(vh_load(halves + 2)));
            }
            block = next_block(format, block);
            in.first += input_block_bytes(format);
        }
        add_sums(n_rows, segments, out);
    }
}
