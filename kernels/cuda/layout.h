/*
 * The layouts of a matmul's operands on the GPU. Floats are row-major, for cuBLAS.
 *
 * Quantised operands are stored in the order in which a warp reads them, as in Marlin. Both are cut
 * into tiles of one segment's columns (formats/dot.h). A tile is SEGMENT_SLICES slices, each with
 * the codes and scales of SLICE_COLUMNS columns, and then, for blocks of 256, a trailer with what
 * belongs to the whole block. A tile is contiguous, and so is copied to shared memory as it is.
 *
 * A quad is the codes of four neighbouring columns, a byte each: one register of an integer mma. In
 * each 16 columns of a slice, lane l owns quad l % 4 of row l / 4. In weights it also owns that
 * quad of the row 8 below.
 *
 * Weights are [panel][tile], where a panel is PANEL_ROWS rows. They keep their file's codes and
 * scales; panel.cuh has the details. A panel's last tile has only the slices that it needs.
 *
 * Inputs are [row / INPUT_TILE_ROWS][tile], in 8 bits; input_tile.cuh has the details. Their
 * padding is zero, and that of weights is finite.
 */
#pragma once

#include "kernels/formats/nibble.h"

enum {
    PANEL_ROWS = 16,     /* an mma's m */
    INPUT_TILE_ROWS = 8, /* an mma's n */
    SLICE_COLUMNS = 64,
    SEGMENT_SLICES = SEGMENT_COLUMNS / SLICE_COLUMNS,
};

/* `format` is bf16, f16 or quantised. `stride` is layout_stride(). */
struct device_matrix {
    uint8_t *data;
    enum format format;
    int n_rows, stride;
    size_t expert_bytes; /* In a grouped matmul, the distance to the next expert's matrix. */
};

/* In bytes, and all multiples of 16. A slice's scales follow its codes. */
struct tile_sizes {
    unsigned codes, slice, tile;
};

HOST_DEVICE struct tile_sizes layout_weight_tile(enum format format)
{
    struct block_shape shape = format_shape(format);
    unsigned per_block = PANEL_ROWS * sizeof(uint16_t) * (1 + shape.has_min);
    struct codebook codebook = format_codebook(format);
    unsigned group_scales =
        PANEL_ROWS * SLICE_COLUMNS / shape.group * format_group_bits(format) / 8;
    struct tile_sizes sizes;
    sizes.codes = PANEL_ROWS * SLICE_COLUMNS * shape.bits / 8;
    if (codebook.width)
        sizes.codes += PANEL_ROWS * SLICE_COLUMNS / codebook.width * (8 + codebook.high_bits) / 8;
    if (shape.block < SEGMENT_COLUMNS) {
        sizes.slice = sizes.codes + SLICE_COLUMNS / shape.block * per_block;
        sizes.slice += format == FORMAT_NVFP4 ? 16 : 0; /* for the factor */
        sizes.tile = SEGMENT_SLICES * sizes.slice;
    } else {
        sizes.slice = sizes.codes + group_scales;
        sizes.tile = SEGMENT_SLICES * (sizes.slice + shape.has_min * group_scales) + per_block;
    }
    return sizes;
}

/* For inputs that are quantised in blocks of `block` columns. */
HOST_DEVICE struct tile_sizes layout_input_tile(int block)
{
    unsigned per_block = INPUT_TILE_ROWS * sizeof(float);
    unsigned sums = INPUT_TILE_ROWS * QUANT_GROUPS_MAX * sizeof(uint16_t);
    struct tile_sizes sizes;
    sizes.codes = INPUT_TILE_ROWS * SLICE_COLUMNS;
    sizes.slice = sizes.codes + SLICE_COLUMNS / block * 2 * per_block;
    sizes.tile = SEGMENT_SLICES * sizes.slice + (block == SEGMENT_COLUMNS ? sums + per_block : 0);
    return sizes;
}

/* A row is padded to whole slices and whole blocks. */
static inline int layout_stride(enum format format, int n_columns)
{
    int block = format_shape(format).block, unit = block > SLICE_COLUMNS ? block : SLICE_COLUMNS;
    return (n_columns + unit - 1) / unit * unit;
}

HOST_DEVICE unsigned layout_panel_bytes(enum format format, unsigned stride)
{
    struct tile_sizes sizes = layout_weight_tile(format);
    return stride / SEGMENT_COLUMNS * sizes.tile +
           stride % SEGMENT_COLUMNS / SLICE_COLUMNS * sizes.slice;
}

/* The size of the matrix's first `n_rows` rows. */
static inline size_t layout_bytes(struct device_matrix matrix, size_t n_rows)
{
    if (!format_is_quantised(matrix.format))
        return n_rows * matrix.stride * sizeof(uint16_t);
    return (n_rows + PANEL_ROWS - 1) / PANEL_ROWS *
           layout_panel_bytes(matrix.format, matrix.stride);
}

/* A view of `n` rows. In a quantised matrix, `first` must start a panel. */
static inline struct device_matrix layout_rows(struct device_matrix matrix, int first, int n)
{
    if (matrix.data)
        matrix.data += layout_bytes(matrix, first);
    matrix.n_rows = n;
    return matrix;
}

/* The size of `n_rows` rows of a quantised input. */
static inline size_t layout_input_bytes(int block, int n_segments, size_t n_rows)
{
    return (n_rows + INPUT_TILE_ROWS - 1) / INPUT_TILE_ROWS * n_segments *
           layout_input_tile(block).tile;
}
