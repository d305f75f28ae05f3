/*
 * The panel layout of the nibble formats (formats/nibble.h). A plane is 32 bits for each row of
 * the panel. A run is 32 columns. In the matrix's `panels` it has its octets, as
 * nibble_store_octet() lays them out, and then its indices' low bytes, four to a plane.
 *
 * A block's header is in the matrix's `headers`, for the reason that loops/lowbit.h gives:
 *
 *   16-bit scale[panel rows], then min[panel rows] if the format has one
 *   planes of the groups' scales, then of their mins, then of the indices' high bits
 *
 * In nvfp4, a plane with each row's f32 factor precedes a panel's first header.
 */
#pragma once

#include "kernels/cpu/loops.h"
#include "kernels/formats/nibble.h"

enum { RUN_COLUMNS = 32, RUN_OCTETS = RUN_COLUMNS / OCTET };

/* Sizes and offsets are in bytes for each row of the panel. */
struct nibble_layout {
    int run_entries, run_planes;
    int group_scales, group_mins, high_bits, header_bytes, factor_bytes;
};

static inline __attribute__((always_inline)) struct nibble_layout nibble_layout(enum format format)
{
    struct block_shape shape = format_shape(format);
    struct codebook codebook = format_codebook(format);
    int n_groups = shape.block == QUANT_BLOCK_MAX ? shape.block / shape.group : 0;
    int group_bytes = n_groups * format_group_bits(format) / 8;
    struct nibble_layout l = {.run_entries = codebook.width ? RUN_COLUMNS / codebook.width : 0};
    l.run_planes = shape.bits + l.run_entries / 4;
    l.group_scales = 2 * (1 + shape.has_min);
    l.group_mins = l.group_scales + group_bytes;
    l.high_bits = l.group_mins + shape.has_min * group_bytes;
    l.header_bytes = l.high_bits + l.run_entries * codebook.high_bits;
    l.factor_bytes = format == FORMAT_NVFP4 ? sizeof(float) : 0;
    return l;
}

/* Packs a row of `tensor` as row `panel_row` of a zeroed panel, which has `panel_rows` rows. */
void nibble_pack_row(const struct matrix *matrix, int panel_rows, int panel, int panel_row,
                     const struct tensor *tensor, int row);
