/*
 * The layout of a weight matrix on the GPU. Floats are row-major, for cuBLAS.
 *
 * A quantised matrix keeps its file's codes and scales, rearranged into the order in which a warp
 * reads them, as in Marlin. It is cut into panels of TILE_ROWS rows, and each panel into tiles of
 * COLUMN_UNIT columns. In a tile, lane l owns LANE_COLUMNS columns from (l % 4) * LANE_COLUMNS on,
 * in rows l / 4 and l / 4 + 8: its operands for four mma instructions. Those 32 codes form 8 quads
 * of four neighbours, the upper row's first. A panel is four arrays, or planes:
 *
 *   low      [tile][lane][4] words          word w has bits 0 to 3 of quads 2w and 2w + 1, with
 *                                           one code of each quad in each byte
 *   high     [tile][lane][bits - 4] words   the other bits likewise, with more quads to a word
 *   blocks   [block][l / 4] of f16          the two rows' scales, then any mins
 *   groups   [group][l / 4] of bytes        the same, if a block has several groups
 *
 * So each load of a warp is coalesced. Padding is finite, and is multiplied by the input's zeros.
 */
#pragma once

#include "kernels/formats/quant.h"

enum { COLUMN_UNIT = 64, TILE_ROWS = 16, LANE_COLUMNS = 16 };

/* `format` is bf16, f16 or quantised. `stride` is the number of columns, padded. */
struct device_matrix {
    uint8_t *data;
    enum format format;
    int n_rows, stride;
};

/* The byte offsets of a panel's planes. `low` is at 0. */
struct panel_planes {
    unsigned high, blocks, groups, end;
};

HOST_DEVICE struct panel_planes layout_planes(enum format format, unsigned stride)
{
    struct block_shape shape = format_shape(format);
    unsigned n_scales = shape.has_min ? 2 * TILE_ROWS : TILE_ROWS;
    unsigned n_blocks = (stride + shape.block - 1) / shape.block;
    unsigned n_groups = shape.group < shape.block ? stride / shape.group : 0;
    struct panel_planes planes;
    planes.high = TILE_ROWS * stride / 2;
    planes.blocks = TILE_ROWS * stride / 8 * shape.bits;
    planes.groups = planes.blocks + 2 * n_blocks * n_scales;
    planes.end = planes.groups + n_groups * n_scales;
    return planes;
}

/* The size of the matrix's first `n_rows` rows. */
static inline size_t layout_bytes(struct device_matrix matrix, size_t n_rows)
{
    if (!format_is_quantised(matrix.format))
        return n_rows * matrix.stride * sizeof(uint16_t);
    return (n_rows + TILE_ROWS - 1) / TILE_ROWS * layout_planes(matrix.format, matrix.stride).end;
}

/* A view of `n` rows. In a quantised matrix, `first` must start a panel. */
static inline struct device_matrix layout_rows(struct device_matrix matrix, int first, int n)
{
    if (matrix.data)
        matrix.data += layout_bytes(matrix, first);
    matrix.n_rows = n;
    return matrix;
}
