/*
 * A tile of a quantised matmul's input (layout.h): where each part is, and how a warp writes a row.
 *
 * The codes and scales are q8_quantise()'s. Sums of the codes let a matmul account for the weights'
 * mins without touching each weight.
 *
 *   slice, blocks of 32    codes [lane][4 quads]; f32 scales [block][row]; then likewise, each
 *                          block's sum times its scale
 *   slice, blocks of 256   codes [lane][4 quads]
 *   trailer                f16 sums of each 16 codes, which are exact, [row][16]; f32 scales [row]
 */
#pragma once

#include "kernels/cuda/panel.cuh"

/* One slice of a tile, in global or shared memory. Blocks count from the slice's start. */
struct InputSlice {
    int block_columns;
    uint8_t *tile;
    unsigned index;

    MEMBER uint8_t *start() const
    {
        return tile + index * layout_input_tile(block_columns).slice;
    }

    MEMBER uint4 *quads(unsigned lane) const
    {
        return reinterpret_cast<uint4 *>(start()) + lane;
    }

    /* Pairs of f16, as [row][8]. Only for blocks of 256. */
    MEMBER uint32_t *sums() const
    {
        return reinterpret_cast<uint32_t *>(tile + SEGMENT_SLICES *
                                                       layout_input_tile(block_columns).slice);
    }

    /* [row] */
    MEMBER float *scales(unsigned block) const
    {
        if (block_columns == SEGMENT_COLUMNS)
            return reinterpret_cast<float *>(sums() + INPUT_TILE_ROWS * QUANT_GROUPS_MAX / 2);
        return reinterpret_cast<float *>(quads(WARP)) + block * INPUT_TILE_ROWS;
    }

    /* [row]. Only for blocks of 32. */
    MEMBER float *scaled_sums(unsigned block) const
    {
        return scales(SLICE_COLUMNS / Q8_BLOCK + block);
    }
};

DEVICE uint8_t *input_tile_at(const int8_rows &rows, int block, size_t row_tile, int segment)
{
    return rows.data + (row_tile * rows.n_segments + segment) * layout_input_tile(block).tile;
}

/* A warp holds a segment of a row as SEGMENT_VALUES in each lane: column i * WARP + lane. */
constexpr int SEGMENT_VALUES = SEGMENT_COLUMNS / WARP;

/* The scale of the warp's `n` values from each lane. Compared as integers, a NaN is the largest. */
DEVICE float warp_q8_scale(const float *values, int n)
{
    unsigned largest = 0;
    UNROLL
    for (int i = 0; i < n; i++)
        largest = max(largest, __float_as_uint(fabsf(values[i])));
    return __uint_as_float(__reduce_max_sync(ALL_LANES, largest)) / 127;
}

/* A whole warp quantises one segment of a row, in blocks of BLOCK. Padding must be 0. */
template <int BLOCK>
DEVICE void quantise_segment(const int8_rows &out, int row, int segment, const float *values)
{
    uint8_t *tile = input_tile_at(out, BLOCK, row / INPUT_TILE_ROWS, segment);
    unsigned lane = lane_id(), r = row % INPUT_TILE_ROWS;
    float scale = 0, inverse = 0;
    UNROLL
    for (unsigned i = 0; i < SEGMENT_VALUES; i++) {
        InputSlice slice = {BLOCK, tile, i * WARP / SLICE_COLUMNS};
        unsigned column = i * WARP % SLICE_COLUMNS + lane, block = i * WARP % SLICE_COLUMNS / BLOCK;
        if (i * WARP % BLOCK == 0) {
            scale = warp_q8_scale(values + i, BLOCK / WARP);
            inverse = q8_inverse(scale);
            if (lane == 0)
                slice.scales(block)[r] = scale;
        }
        float scaled = __fmul_rn(values[i], inverse);
        int code = isnan(scaled) ? 0 : (int)roundf(scaled); /* The scale carries a NaN. */
        uint4 *quads = slice.quads(r * QUAD_LANES + column % QUAD_STRIDE / 4);
        reinterpret_cast<int8_t *>(quads)[column / QUAD_STRIDE * 4 + column % 4] = (int8_t)code;

        /* One reduction sums each half of the warp, into 16 bits each. */
        int both = __reduce_add_sync(ALL_LANES, lane < WARP / 2 ? code : code * 0x10000);
        int low = (int16_t)both, high = (both - low) >> 16;
        if (lane == 0 && BLOCK == Q8_BLOCK)
            slice.scaled_sums(block)[r] = scale * (float)(low + high);
        else if (lane == 0)
            slice.sums()[r * SEGMENT_VALUES + i] = pack_f16((float)low, (float)high);
    }
}
