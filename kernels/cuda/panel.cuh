/*
 * A tile of quantised weights (layout.h): where each code and scale is, and how codes are decoded.
 *
 * A lane has 8 quads in a slice: four of its upper row, and then four of its lower row. A code's
 * bits are split among bit planes of 8, 4, 2 and 1 bits, widest first: six bits are a plane of 4
 * and a plane of 2. In a plane of w bits, a word holds 8 / w quads, with one code of each in each
 * byte, so that a shift and a mask extract a quad. A lane's words are adjacent, up to 16 bytes.
 *
 *   slice, blocks of 32    planes; f16 scales [row % 8][block][row / 8]; any mins likewise
 *   slice, blocks of 256   planes; int8 group scales [row % 8][group][row / 8]
 *   trailer                f16 scales [row % 8][row / 8]; any mins likewise, and then
 *                          the groups' mins in bytes, [row % 8][group][row / 8]
 *
 * Where format_group_bits() is 4, the values of a group's two rows share a byte. An nvfp4 slice
 * ends with its matrix's f32 factor. The nibble formats lay out their codes as nibble.cuh
 * describes.
 */
#pragma once

#include "kernels/cuda/nibble.cuh"

constexpr unsigned HALF_PANEL = PANEL_ROWS / 2, QUAD_LANES = WARP / HALF_PANEL;
constexpr unsigned QUAD_STRIDE = 4 * QUAD_LANES; /* columns between two quads of a lane */
constexpr unsigned ROW_QUADS = SLICE_COLUMNS / QUAD_STRIDE, LANE_QUADS = 2 * ROW_QUADS;
constexpr int N_PLANE_WIDTHS = 4;
constexpr uint32_t EACH_BYTE = 0x01010101;

template <enum format F> struct Format {
    static constexpr enum format value = F;
};

/* Calls `body` with a quantised format as a compile-time constant. */
template <typename Body> DEVICE void with_quantised(enum format format, Body body)
{
    switch (format) {
    case FORMAT_Q8_0:
        return body(Format<FORMAT_Q8_0>{});
    case FORMAT_Q4_0:
        return body(Format<FORMAT_Q4_0>{});
    case FORMAT_Q4_1:
        return body(Format<FORMAT_Q4_1>{});
    case FORMAT_Q5_0:
        return body(Format<FORMAT_Q5_0>{});
    case FORMAT_Q5_1:
        return body(Format<FORMAT_Q5_1>{});
    case FORMAT_Q4_K:
        return body(Format<FORMAT_Q4_K>{});
    case FORMAT_Q5_K:
        return body(Format<FORMAT_Q5_K>{});
#define CASE(name)      \
    case FORMAT_##name: \
        return body(Format<FORMAT_##name>{});
        NIBBLE_FORMATS(CASE)
#undef CASE
    default:
        return body(Format<FORMAT_Q6_K>{});
    }
}

/* Turns a quad of codes into the signed bytes that the tensor cores multiply. */
DEVICE uint32_t decode_quad(enum format format, uint32_t codes)
{
    /* With 128 added, no byte borrows from its neighbour; the XOR takes the 128 off again. */
    unsigned zero = format_shape(format).zero;
    return zero ? (codes + (128 - zero) * EACH_BYTE) ^ 128 * EACH_BYTE : codes;
}

/* The bits of a quad that one plane holds: (words[word] >> shift & mask) << position. */
struct BitField {
    unsigned word, shift, mask, position;
};

DEVICE BitField field_of(enum format format, unsigned width, unsigned quad)
{
    return {quad * width / 8, quad * width % 8, ((1U << width) - 1) * EACH_BYTE,
            format_shape(format).bits / (2 * width) * (2 * width)};
}

/* A lane's quad as signed bytes. load(width, word) gives a word of the lane's in one plane. */
template <typename Load> DEVICE uint32_t unpack_quad(enum format format, unsigned quad, Load load)
{
    uint32_t codes = 0;
    UNROLL
    for (int i = 0; i < N_PLANE_WIDTHS; i++) {
        if (!(format_shape(format).bits >> i & 1))
            continue;
        BitField f = field_of(format, 1 << i, quad);
        uint32_t word = load(1 << i, f.word);
        codes |= (f.shift > f.position ? word >> (f.shift - f.position)
                                       : word << (f.position - f.shift)) &
                 f.mask << f.position;
    }
    return decode_quad(format, codes);
}

/* One slice of a tile, in global or shared memory. Blocks and groups count from its start. */
struct WeightSlice {
    enum format format;
    uint8_t *tile;
    unsigned index;

    MEMBER uint8_t *start() const
    {
        return tile + index * layout_weight_tile(format).slice;
    }

    MEMBER uint8_t *trailer() const
    {
        return tile + SEGMENT_SLICES * layout_weight_tile(format).slice;
    }

    /* A lane has `width` words in the plane of that width. */
    MEMBER uint32_t *word(unsigned lane, unsigned width, unsigned word) const
    {
        unsigned n_before = field_of(format, width, 0).position + word / 4 * 4;
        return reinterpret_cast<uint32_t *>(start()) + n_before * WARP + lane * min(width, 4U) +
               word % 4;
    }

    MEMBER float *factor() const
    {
        return reinterpret_cast<float *>(start() + layout_weight_tile(format).slice) - 1;
    }

    MEMBER float load_factor() const
    {
        return format == FORMAT_NVFP4 ? *factor() : 1;
    }

    /* Each of these points to the values of rows `row` and `row` + 8, for `row` < 8. */

    MEMBER uint16_t *scales(unsigned row, unsigned block, bool mins = false) const
    {
        unsigned n_blocks = SLICE_COLUMNS / format_shape(format).block;
        uint8_t *all = n_blocks ? start() + layout_weight_tile(format).codes : trailer();
        return reinterpret_cast<uint16_t *>(all) +
               2 * ((mins * HALF_PANEL + row) * max(n_blocks, 1U) + block);
    }

    MEMBER uint16_t *mins(unsigned row, unsigned block) const
    {
        return scales(row, block, true);
    }

    MEMBER uint8_t *group_scales(unsigned row, unsigned group) const
    {
        return start() + layout_weight_tile(format).codes +
               format_group_bits(format) / 4 *
                   (row * (SLICE_COLUMNS / format_shape(format).group) + group);
    }

    MEMBER uint8_t *group_mins(unsigned row, unsigned group) const
    {
        unsigned n_groups = SLICE_COLUMNS / format_shape(format).group;
        return trailer() + 2 * PANEL_ROWS * sizeof(uint16_t) +
               format_group_bits(format) / 4 * ((row * SEGMENT_SLICES + index) * n_groups + group);
    }
};

DEVICE WeightSlice slice_at(const device_matrix &m, size_t panel, unsigned column)
{
    return {m.format,
            m.data + panel * layout_panel_bytes(m.format, m.stride) +
                column / SEGMENT_COLUMNS * layout_weight_tile(m.format).tile,
            column % SEGMENT_COLUMNS / SLICE_COLUMNS};
}

/* The scales and mins of struct quant_block that apply to one weight. */
struct Scales {
    uint16_t scale, min;
    int group_scale, group_min;
};

/* The bits of quant_decode(). `scale` is that of decode_scale(). */
DEVICE float value_of(Scales scales, float scale, int decoded)
{
    return __fmul_rn(scale * (float)scales.group_scale, (float)decoded) -
           f16_to_float(scales.min) * (float)scales.group_min;
}

/* Of the scales or mins of a group's upper and lower row, the one of row `half`. */
DEVICE int load_group_value(enum format format, const uint8_t *both, unsigned half)
{
    return format_group_bits(format) == 4 ? *both >> 4 * half & 15 : (int8_t)both[half];
}

DEVICE float quantised_at(const device_matrix &m, unsigned row, unsigned column)
{
    block_shape shape = format_shape(m.format);
    WeightSlice slice = slice_at(m, row / PANEL_ROWS, column);
    unsigned upper = row % HALF_PANEL, half = row % PANEL_ROWS / HALF_PANEL;
    unsigned at = column % SLICE_COLUMNS, block = at / shape.block, group = at / shape.group;
    bool has_groups = shape.block == SEGMENT_COLUMNS;
    Scales scales = {
        slice.scales(upper, block)[half],
        shape.has_min ? slice.mins(upper, block)[half] : uint16_t{0},
        has_groups
            ? quant_group_scale(m.format,
                                load_group_value(m.format, slice.group_scales(upper, group), half))
            : 1,
        has_groups && shape.has_min
            ? load_group_value(m.format, slice.group_mins(upper, group), half)
            : 1};
    unsigned lane = upper * QUAD_LANES + at % QUAD_STRIDE / 4;
    unsigned index = half * ROW_QUADS + at / QUAD_STRIDE;
    auto load = [&](unsigned width, unsigned word) { return *slice.word(lane, width, word); };
    uint32_t quad =
        format_is_nibble(m.format)
            ? nibble_quad(m.format, load_codes({m.format, slice.start(), lane}), lane, index)
            : unpack_quad(m.format, index, load);
    float scale = decode_scale(m.format, scales.scale, group % 2, slice.load_factor());
    return value_of(scales, scale, (int8_t)(quad >> at % 4 * 8));
}

/* One weight, exactly, for an embedding lookup. */
DEVICE float matrix_at(const device_matrix &m, unsigned row, unsigned column)
{
    if (!format_is_quantised(m.format))
        return half_to_float(
            reinterpret_cast<const uint16_t *>(m.data)[(size_t)row * m.stride + column],
            m.format == FORMAT_F16);
    /* With the format as a constant, each case is small. */
    float value = 0;
    with_quantised(m.format, [&](auto format) {
        device_matrix known = m;
        known.format = decltype(format)::value;
        value = quantised_at(known, row, column);
    });
    return value;
}
