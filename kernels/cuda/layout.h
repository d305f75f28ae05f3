/*
 * How a matrix lies on the device. Floats are row-major, as cuBLAS wants them.
 *
 * A quantised one keeps its file's numbers, in the order in which a warp reads them. It is cut into
 * strips of TILE_ROWS rows, and those into tiles of COLUMN_UNIT columns. Of a tile, lane l has
 * LANE_COLUMNS columns from the (l % 4)th such run, in rows l / 4 and l / 4 + 8: what it gives to
 * four mma instructions. Its 32 codes are 8 quads, the upper row's first. A strip has four planes:
 *
 *   low      [tile][lane][4] words      bits 0 to 3 of quads 2w and 2w + 1, a code in each byte
 *   high     [tile][lane][bits - 4]     their other bits likewise, with more quads to a word
 *   blocks   [block][l / 4] of f16      the two rows' scales, then any mins
 *   groups   [group][l / 4] of bytes    the same, if a block has several groups
 *
 * So a warp's every load is of one aligned run of bytes. Padding is finite, and meets the operand's
 * zeros.
 */
#pragma once

#include "kernels/formats/quant.h"

enum { COLUMN_UNIT = 64, TILE_ROWS = 16, LANE_COLUMNS = 16 };

/* bf16, f16 or quantised. `stride` is its columns, padded. */
struct device_matrix {
    uint8_t *data;
    enum format format;
    int n_rows, stride;
};

/* Offsets in bytes. `low` comes first. */
struct strip_planes {
    unsigned high, blocks, groups, end;
};

ANYWHERE struct strip_planes layout_planes(enum format format, unsigned stride)
{
    struct block_shape shape = format_shape(format);
    unsigned n_numbers = shape.has_min ? 2 * TILE_ROWS : TILE_ROWS;
    unsigned n_blocks = (stride + shape.block - 1) / shape.block;
    unsigned n_groups = shape.group < shape.block ? stride / shape.group : 0;
    struct strip_planes planes;
    planes.high = TILE_ROWS * stride / 2;
    planes.blocks = TILE_ROWS * stride / 8 * shape.bits;
    planes.groups = planes.blocks + 2 * n_blocks * n_numbers;
    planes.end = planes.groups + n_groups * n_numbers;
    return planes;
}

/* Of its first `n_rows` rows. */
static inline size_t layout_bytes(struct device_matrix matrix, size_t n_rows)
{
    if (!format_is_quantised(matrix.format))
        return n_rows * matrix.stride * sizeof(uint16_t);
    return (n_rows + TILE_ROWS - 1) / TILE_ROWS * layout_planes(matrix.format, matrix.stride).end;
}

/* If it is quantised, `first` must start a strip. */
static inline struct device_matrix layout_rows(struct device_matrix matrix, int first, int n)
{
    if (matrix.data)
        matrix.data += layout_bytes(matrix, first);
    matrix.n_rows = n;
    return matrix;
}
