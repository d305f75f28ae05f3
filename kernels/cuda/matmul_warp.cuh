/*
 * One warp's part of a quantised matmul: a segment of PANELS panels of weights, by ROW_TILES tiles
 * of the input, in the order of formats/dot.h.
 *
 * The weights are the mma's A operand, and are decoded to signed bytes in registers. One integer
 * mma gives the exact dot products of one group. With blocks of 32, each is scaled and added in
 * floats at once. With blocks of 256, they are summed as integers, and scaled at the segment's end.
 */
#pragma once

#include "kernels/cuda/input_tile.cuh"
#include "kernels/cuda/shared_math.cuh"

/*
 * A lane's outputs of one mma. In lane l, output i belongs to weight row l / 4 + i / 2 * 8, and to
 * input row 2 (l % 4) + i % 2.
 */
constexpr int LANE_OUTPUTS = 4;

/*
 * The bits of the float 1.5 * 2^23. Adding an integer below 2^22 to these bits adds it to the
 * float. So an mma that starts from them needs a subtraction, not a conversion, which is four times
 * slower.
 */
constexpr uint32_t INTEGER_ORIGIN = 0x4b400000;

/*
 * After this many tiles of rows, a warp checks for the batch's end. The branch also limits how far
 * ptxas runs ahead with loads and mma, which on Blackwell would otherwise spill registers.
 */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr int TILES_PER_BRANCH = 2;
#else
constexpr int TILES_PER_BRANCH = 4;
#endif

/* A warp's operands: adjacent tiles of weights, and tiles of input `input_stride` bytes apart. */
struct Operands {
    uint8_t *weights, *inputs;
    size_t input_stride;
};

template <enum format F, int PANELS, int ROW_TILES> struct SegmentSums {
    float sums[PANELS][ROW_TILES][LANE_OUTPUTS] = {};
    int dots[PANELS][ROW_TILES][LANE_OUTPUTS] = {}; /* for blocks of 256 */

    DEVICE WeightSlice weights(const Operands &at, int panel, unsigned slice)
    {
        return {F, at.weights + panel * layout_weight_tile(F).tile, slice};
    }

    DEVICE InputSlice inputs(const Operands &at, int row_tile, unsigned slice)
    {
        return {format_shape(F).block, at.inputs + row_tile * at.input_stride, slice};
    }

    /* What a lane needs of one panel's slice. The scales stay packed, as panel.cuh has them. */
    struct Decoded {
        uint32_t quads[LANE_QUADS], scales[2], mins[2];
        float factor;

        MEMBER int group_scale(int group, int output) const
        {
            return (int8_t)(scales[group / 2] >> (group % 2 * 2 + output / 2) * 8);
        }
    };

    /* Of a pair of f16 for the lane's upper and lower row of weights, the one for an output. */
    DEVICE float half_of(uint32_t pair, int output)
    {
        return f16_to_float((uint16_t)(pair >> output / 2 * 16));
    }

    DEVICE float scale_of(uint32_t pair, int output, int group = 0, float factor = 1)
    {
        return decode_scale(F, (uint16_t)(pair >> output / 2 * 16), group % 2, factor);
    }

    /* Loads a slice's group scales of four bits, and widens them to bytes. */
    DEVICE void load_narrow_scales(const uint8_t *from, uint32_t out[2])
    {
        uint32_t both = format_shape(F).group == QUAD_STRIDE
                            ? *reinterpret_cast<const uint32_t *>(from)
                            : *reinterpret_cast<const uint16_t *>(from);
        uint32_t upper = both & 15 * EACH_BYTE, lower = both >> 4 & 15 * EACH_BYTE;
        UNROLL
        for (int i = 0; i < 2; i++) {
            out[i] = __byte_perm(upper, lower, 0x5140 + 0x2222 * i);
            out[i] = format_codebook(F).width ? 2 * out[i] + EACH_BYTE : out[i];
        }
    }

    DEVICE Decoded decode(const WeightSlice &slice)
    {
        block_shape shape = format_shape(F);
        unsigned lane = lane_id(), row = lane / QUAD_LANES;
        Decoded w = {};
        LoadedCodes codes =
            format_is_nibble(F) ? load_codes({F, slice.start(), lane}) : LoadedCodes{};
        UNROLL
        for (unsigned quad = 0; quad < LANE_QUADS; quad++) {
            if (format_is_nibble(F)) {
                w.quads[quad] = nibble_quad(F, codes, lane, quad);
                continue;
            }
            /* The compiler merges the repeats of each load. */
            w.quads[quad] = unpack_quad(F, quad, [&](unsigned width, unsigned word) {
                uint32_t adjacent[4];
                load_words(slice.word(lane, width, word / 4 * 4), min(width, 4U), adjacent);
                return adjacent[word % 4];
            });
        }
        int n_blocks = SLICE_COLUMNS / shape.block;
        if (n_blocks > 0)
            load_words(slice.scales(row, 0), n_blocks, w.scales);
        else if (format_group_bits(F) == 4)
            load_narrow_scales(slice.group_scales(row, 0), w.scales);
        else
            load_words(slice.group_scales(row, 0), SLICE_COLUMNS / shape.group / 2, w.scales);
        if (n_blocks > 0 && shape.has_min)
            load_words(slice.mins(row, 0), n_blocks, w.mins);
        w.factor = slice.load_factor();
        return w;
    }

    DEVICE void multiply_group(int out[LANE_OUTPUTS], const Decoded &w, uint4 input, int group)
    {
        const uint32_t x[ROW_QUADS] = {input.x, input.y, input.z, input.w};
        const uint32_t *upper = w.quads, *lower = w.quads + ROW_QUADS;
        if (format_shape(F).group == QUAD_STRIDE) {
            mma_16x8x16_s8(out, upper[group], lower[group], x[group]);
        } else {
            int q = 2 * group;
            const uint32_t a[4] = {upper[q], lower[q], upper[q + 1], lower[q + 1]};
            mma_16x8x32_s8(out, a, x[q], x[q + 1]);
        }
    }

    /* This lane's two input rows of an array with a float for each row. */
    DEVICE float2 lane_rows(const float *per_row)
    {
        return reinterpret_cast<const float2 *>(per_row)[lane_id() % QUAD_LANES];
    }

    DEVICE float row_of(float2 rows, int output)
    {
        return output % 2 ? rows.y : rows.x;
    }

    /*
     * The batch has `n_rows` rows from this warp's first on. This lane loads the input quads of
     * `input_lane`: its own, unless those are padding.
     */
    MEMBER void add_slice(const Operands &at, unsigned slice, int n_rows, unsigned input_lane)
    {
        block_shape shape = format_shape(F);
        bool has_groups = shape.block == SEGMENT_COLUMNS;
        Decoded w[PANELS];
        UNROLL
        for (int p = 0; p < PANELS; p++)
            w[p] = decode(weights(at, p, slice));

        UNROLL
        for (int t = 0; t < ROW_TILES; t++) {
            if (t > 0 && t % TILES_PER_BRANCH == 0 && t * INPUT_TILE_ROWS >= n_rows)
                break;
            InputSlice in = inputs(at, t, slice);
            uint4 quads = *in.quads(input_lane);
            UNROLL
            for (int group = 0; group < SLICE_COLUMNS / shape.group; group++) {
                int block = group * shape.group / shape.block;
                float2 scales = has_groups ? float2{} : lane_rows(in.scales(block));
                float2 scaled_sums =
                    has_groups || !shape.has_min ? float2{} : lane_rows(in.scaled_sums(block));
                UNROLL
                for (int p = 0; p < PANELS; p++) {
                    int origin = has_groups ? 0 : INTEGER_ORIGIN;
                    int dot[LANE_OUTPUTS] = {origin, origin, origin, origin};
                    multiply_group(dot, w[p], quads, group);
                    UNROLL
                    for (int i = 0; i < LANE_OUTPUTS; i++) {
                        if (has_groups) {
                            dots[p][t][i] += dot[i] * w[p].group_scale(group, i);
                            continue;
                        }
                        float &sum = sums[p][t][i];
                        sum = dot_add_block(sum, __uint_as_float(dot[i]) - __uint_as_float(origin),
                                            scale_of(w[p].scales[block], i, group, w[p].factor),
                                            row_of(scales, i));
                        if (shape.has_min)
                            sum = dot_subtract_min(sum, row_of(scaled_sums, i),
                                                   half_of(w[p].mins[block], i));
                    }
                }
            }
        }
    }

    /* Adds N slices, of which a common format unrolls AHEAD at a time. */
    template <int N, int AHEAD = N>
    MEMBER void add_slices(const Operands &at, unsigned first, int n_rows, unsigned input_lane)
    {
        // NOLINTNEXTLINE(bugprone-branch-clone): AHEAD is 1 in some instances.
        constexpr int STEP = FORMAT_IS_COMMON(F) ? AHEAD : 1;
        UNROLL_NEVER
        for (int slice = 0; slice < N; slice += STEP) {
            UNROLL
            for (int i = 0; i < STEP; i++)
                add_slice(at, first + slice + i, n_rows, input_lane);
        }
    }

    /*
     * A block's group mins as the A operand of an f16 mma, whose B is the input's sums of 16
     * columns. Those sums overflow a byte. Every product and partial sum is an integer below 2^22,
     * so the mma is exact. A lane takes the groups of slice l % 4; one of 32 columns counts twice.
     */
    DEVICE void load_group_mins(uint32_t a[4], const Operands &at, int panel)
    {
        constexpr uint32_t ONES = 0x3c003c00, PLUS_1024 = 0x64006400, MINUS_1024 = 0xe400e400;
        uint32_t bytes = *reinterpret_cast<const uint32_t *>(
            weights(at, panel, lane_id() % QUAD_LANES).group_mins(lane_id() / QUAD_LANES, 0));
        UNROLL
        for (int i = 0; i < 4; i++) { /* A byte in the mantissa of 1024 is added to it. */
            uint32_t pair = format_group_bits(F) == 4
                                ? __byte_perm(bytes >> i % 2 * 4 & 15 * EACH_BYTE, PLUS_1024,
                                              0x5150 + 0x202 * (i / 2))
                                : __byte_perm(bytes, PLUS_1024, 0x5050 + 0x101 * i);
            a[i] = fma_f16x2(pair, ONES, MINUS_1024);
        }
    }

    /* Completes `sums`, after the segment's last slice. */
    MEMBER void finish(const Operands &at)
    {
        block_shape shape = format_shape(F);
        if (shape.block < SEGMENT_COLUMNS)
            return;
        UNROLL
        for (int p = 0; p < PANELS; p++) {
            unsigned row = lane_id() / QUAD_LANES;
            uint32_t scales, mins, group_mins[4];
            load_words(weights(at, p, 0).scales(row, 0), 1, &scales);
            if (shape.has_min) {
                load_words(weights(at, p, 0).mins(row, 0), 1, &mins);
                load_group_mins(group_mins, at, p);
            }
            UNROLL
            for (int t = 0; t < ROW_TILES; t++) {
                InputSlice in = inputs(at, t, 0);
                float2 input_scales = lane_rows(in.scales(0));
                float min_dots[LANE_OUTPUTS] = {};
                if (shape.has_min) {
                    uint2 b = reinterpret_cast<const uint2 *>(in.sums())[lane_id()];
                    mma_16x8x16(min_dots, group_mins, b.x, b.y);
                }
                UNROLL
                for (int i = 0; i < LANE_OUTPUTS; i++) {
                    float input_scale = row_of(input_scales, i), &sum = sums[p][t][i];
                    sum = dot_add_block(0, (float)dots[p][t][i], scale_of(scales, i), input_scale);
                    if (shape.has_min)
                        sum = dot_subtract_min(sum, min_dots[i] * input_scale, half_of(mins, i));
                }
            }
        }
    }
};
