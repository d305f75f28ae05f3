/*
 * A tile of weights of four to six bits. Each word is unpacked once for all the rows.
 *
 * A block's dot product, with its groups' scales, is an exact integer. Only scaling it and adding
 * it on rounds.
 */
#pragma once

#include "kernels/cpu/loops/tile.h"

enum { HEADER_PREFETCH_BYTES = 1024 };

/* The same block of each activation row. */
struct input_rows {
    const char *first;
    size_t stride;
};

INLINE const struct short_input *short_row(struct input_rows in, int r)
{
    return (const struct short_input *)(in.first + r * in.stride);
}

INLINE const struct long_input *long_row(struct input_rows in, int r)
{
    return (const struct long_input *)(in.first + r * in.stride);
}

INLINE void add_group(enum format format, struct codes_block block, unsigned group,
                      struct input_rows in, int n_rows, vi totals[][2])
{
    const struct block_shape shape = format_shape(format);
    const bool is_long = shape.block > shape.group;
    const int n_words = shape.group / 4;
    /* In 16 bits a whole group fits if its codes are centred, or of four bits. */
    const int run = PARTIAL_BITS == 32 || shape.zero || shape.bits == 4 ? n_words : n_words / 2;
    const plane *planes = block.codes + group * planes_of(shape.bits, n_words);

    UNROLL
    for (int first = 0; first < n_words; first += run) {
        vi partials[TILE_ROWS_MAX][2];
        EACH_SUM (r, v, n_rows)
            partials[r][v] = !shape.zero ? (vi){0}
                             : is_long   ? vi_splat(&long_row(in, r)->starts[group])
                                         : vi_splat(&short_row(in, r)->start);
        UNROLL
        for (int word = first; word < first + run; word++) {
            vi codes[2] = {load_word(shape.bits, planes, word, 0),
                           load_word(shape.bits, planes, word, LANES)};
            EACH_SUM (r, v, n_rows)
                partials[r][v] =
                    vi_dot_codes(partials[r][v], codes[v],
                                 is_long ? long_row(in, r)->values + group * shape.group
                                         : short_row(in, r)->values,
                                 word);
        }
        EACH_SUM (r, v, n_rows)
            totals[r][v] = vi_add_scaled(totals[r][v], partials[r][v],
                                         is_long ? load_group_scale(format, block, group, v * LANES)
                                                 : (vi){0} + 1);
    }
}

/* The sum of a block's activations, each times its group's min, for one vector of the panel. */
INLINE vf weigh_mins(enum format format, struct codes_block block, int v, struct input_rows in,
                     int r)
{
    if (format_shape(format).block == Q8_BLOCK)
        return vf_splat(short_row(in, r)->sum);
    vi total = {0};
    UNROLL
    for (int digit = 0; digit < 2; digit++) {
        vi partial = {0};
        UNROLL
        for (int word = 0; word < 2; word++)
            partial = vi_dot_codes(
                partial,
                load_word(GROUP_BITS, group_planes(format, block), MINS_WORD + word, v * LANES),
                long_row(in, r)->sums[0], 2 * digit + word);
        total = vi_add_scaled(total, partial, (vi){0} + (digit ? SUM_BASE : 1));
    }
    return __builtin_convertvector(total, vf) * long_row(in, r)->scale;
}

INLINE void codes_tile(const struct tile *tile, enum format format, int n_rows, vf out[][2])
{
    const struct block_shape shape = format_shape(format);
    const struct product *product = tile->product;
    struct codes_block block = first_block(product->matrix, tile->panel);
    const char *ahead = tile->ahead;
    struct input_rows in = {product->in + tile->first_row * product->in_stride_bytes,
                            product->in_stride_bytes};
    size_t step = tile->ahead_step;

    vf sums[TILE_ROWS_MAX][2];
    EACH_SUM (r, v, n_rows)
        sums[r][v] = vf_splat(0);
    for (int n = DIV_UP(product->matrix->n_columns, shape.block); n > 0; n--) {
        vi totals[TILE_ROWS_MAX][2];
        EACH_SUM (r, v, n_rows)
            totals[r][v] = (vi){0};
        const char *later_header = block.header + HEADER_PREFETCH_BYTES;
        prefetch_for(format, header_bytes(format), &later_header, sizeof(vi));
        for (int group = 0; group < shape.block / shape.group; group++) {
            prefetch_for(format, planes_of(shape.bits, shape.group / 4) * sizeof(plane), &ahead,
                         step);
            add_group(format, block, group, in, n_rows, totals);
        }
        EACH_SUM (r, v, n_rows) {
            const vh *halves = (const vh *)block.header + v;
            float scale =
                shape.block > shape.group ? long_row(in, r)->scale : short_row(in, r)->scale;
            sums[r][v] = vf_fma(__builtin_convertvector(totals[r][v], vf),
                                vf_from_f16(vh_load(halves)) * scale, sums[r][v]);
            if (shape.has_min)
                sums[r][v] = vf_fma(weigh_mins(format, block, v, in, r),
                                    -vf_from_f16(vh_load(halves + 2)), sums[r][v]);
        }
        block = next_block(format, block);
        in.first += input_block_bytes(format);
    }
    EACH_SUM (r, v, n_rows)
        out[r][v] = sums[r][v];
}
