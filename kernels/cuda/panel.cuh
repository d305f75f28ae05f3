/* Addressing within a panel of a quantised matrix, as layout.h describes it. */
#pragma once

#include "kernels/cuda/common.cuh"

constexpr unsigned HALF_TILE = TILE_ROWS / 2, TILE_RUNS = COLUMN_UNIT / LANE_COLUMNS, ROW_QUADS = 4;

/* A lane's part of a tile in each plane. `block` and `group` have two scales, then two mins. */
struct TilePointers {
    uint32_t *low, *high;
    uint16_t *block;
    uint8_t *group;
};

/* `format` repeats m.format, so that it can be a compile-time constant. */
DEVICE TilePointers locate_tile(const device_matrix &m, enum format format, size_t panel,
                                unsigned tile, unsigned lane)
{
    block_shape shape = format_shape(format);
    panel_planes planes = layout_planes(format, m.stride);
    uint8_t *start = m.data + panel * planes.end;
    auto scale_index = [&](unsigned length) {
        unsigned index = length >= COLUMN_UNIT
                             ? tile / (length / COLUMN_UNIT)
                             : (tile * TILE_RUNS + lane % TILE_RUNS) / (length / LANE_COLUMNS);
        return (size_t)(index * HALF_TILE + lane / TILE_RUNS) * (shape.has_min ? 4 : 2);
    };
    size_t index = (size_t)tile * WARP + lane;
    return {reinterpret_cast<uint32_t *>(start) + index * 4,
            reinterpret_cast<uint32_t *>(start + planes.high) + index * (shape.bits - 4),
            reinterpret_cast<uint16_t *>(start + planes.blocks) + scale_index(shape.block),
            shape.group < shape.block ? start + planes.groups + scale_index(shape.group) : nullptr};
}

/* Unpacks a quad: four codes, one in each byte. */
DEVICE uint32_t quad_at(const uint32_t *low, const uint32_t *high, int bits, int quad)
{
    uint32_t codes = low[quad / 2] >> quad % 2 * 4 & 0x0f0f0f0f;
    int width = bits - 4, first = quad * width;
    if (width == 0)
        return codes;
    uint32_t word = high[first / 8], mask = ((1U << width) - 1) * 0x10101010;
    return codes | ((first % 8 < 4 ? word << (4 - first % 8) : word >> (first % 8 - 4)) & mask);
}

/* The scales and mins of struct quant_block that apply to one weight. */
struct Scales {
    uint16_t scale, min;
    int group_scale, group_min;
};

/* The bits of quant_decode(). Both products are exact, so an FMA changes nothing. */
DEVICE float value_of(const block_shape &shape, Scales scales, int code)
{
    return f16_to_float(scales.scale) * (float)scales.group_scale * (float)(code - shape.zero) -
           f16_to_float(scales.min) * (float)scales.group_min;
}

/* One weight, exactly, for an embedding lookup. */
DEVICE float matrix_at(const device_matrix &m, unsigned row, unsigned column)
{
    if (!format_is_quantised(m.format))
        return half_to_float(
            reinterpret_cast<const uint16_t *>(m.data)[(size_t)row * m.stride + column],
            m.format == FORMAT_F16);
    block_shape shape = format_shape(m.format);
    TilePointers at =
        locate_tile(m, m.format, row / TILE_ROWS, column / COLUMN_UNIT,
                    row % HALF_TILE * TILE_RUNS + column % COLUMN_UNIT / LANE_COLUMNS);
    unsigned r = row % TILE_ROWS / HALF_TILE, quad = r * ROW_QUADS + column % LANE_COLUMNS / 4;
    Scales scales = {at.block[r], shape.has_min ? at.block[2 + r] : uint16_t{0},
                     at.group ? (int8_t)at.group[r] : 1,
                     at.group && shape.has_min ? at.group[2 + r] : 1};
    uint32_t codes = quad_at(at.low, at.high, shape.bits, (int)quad);
    return value_of(shape, scales, (int)(codes >> column % 4 * 8 & 255));
}
