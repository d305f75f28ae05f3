/*
 * Repacks a file's rows into the layout of layout.h, and quantises them for --weights. It runs at
 * load, on the GPU, so that the host only copies. The bits are those of quant_unpack() and
 * quant_encode().
 */
#include "kernels/cuda/panel.cuh"

constexpr int PACK_THREADS = 128, FLOATS_PER_THREAD = 16;

struct Source {
    const uint8_t *data;
    enum format format;
    int n_columns;
    size_t row_bytes;
};

DEVICE uint16_t half_at(const uint8_t *bytes)
{
    return *reinterpret_cast<const uint16_t *>(bytes);
}

/* Each `run` bytes hold `run` codes in their low nibbles, and the next `run` in the high ones. */
DEVICE int nibble_at(const uint8_t *bytes, int run, int i)
{
    return bytes[i / (2 * run) * run + i % run] >> i / run % 2 * 4 & 15;
}

/* The offsets here and below are those of the structs in quant.c. */
DEVICE int code_at(enum format format, const uint8_t *block, int i)
{
    switch (format) {
    case FORMAT_Q8_0:
        return block[2 + i] ^ 0x80;
    case FORMAT_Q4_0:
        return nibble_at(block + 2, 16, i);
    case FORMAT_Q4_1:
        return nibble_at(block + 4, 16, i);
    case FORMAT_Q5_0:
        return nibble_at(block + 6, 16, i) | (block[2 + i / 8] >> i % 8 & 1) << 4;
    case FORMAT_Q5_1:
        return nibble_at(block + 8, 16, i) | (block[4 + i / 8] >> i % 8 & 1) << 4;
    case FORMAT_Q4_K:
        return nibble_at(block + 16, 32, i);
    case FORMAT_Q5_K:
        return nibble_at(block + 48, 32, i) | (block[16 + i % 32] >> i / 32 & 1) << 4;
    default:
        return nibble_at(block, 64, i) | (block[128 + i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3)
                                             << 4;
    }
}

DEVICE Scales scales_at(enum format format, const uint8_t *block, int i)
{
    if (format == FORMAT_Q6_K)
        return {half_at(block + 208), 0, (int8_t)block[192 + i / 16], 1};
    if (format == FORMAT_Q4_1 || format == FORMAT_Q5_1)
        return {half_at(block), (uint16_t)(half_at(block + 2) ^ 0x8000), 1, 1};
    if (format != FORMAT_Q4_K && format != FORMAT_Q5_K)
        return {half_at(block), 0, 1, 1};
    const uint8_t *bytes = block + 4 + i / 32 % 4;
    if (i < 128)
        return {half_at(block), half_at(block + 2), bytes[0] & 63, bytes[4] & 63};
    return {half_at(block), half_at(block + 2), (bytes[8] & 15) | bytes[0] >> 6 << 4,
            bytes[8] >> 4 | bytes[4] >> 6 << 4};
}

/* Consecutive columns of a source row, within one block if quantised. From `n` on they are zero. */
struct Run {
    enum format format;
    const uint8_t *bytes;
    int first, n; /* `first` counts from the block's start */
};

DEVICE Run run_at(const Source &source, size_t row, int column)
{
    if (column >= source.n_columns)
        return {};
    block_shape shape = format_shape(source.format);
    return {source.format,
            source.data + row * source.row_bytes + column / shape.block * shape.block_bytes,
            column % shape.block, source.n_columns - column};
}

DEVICE float value_at(const Run &run, int i)
{
    if (i >= run.n)
        return 0;
    if (run.format == FORMAT_F32)
        return reinterpret_cast<const float *>(run.bytes)[i];
    if (!format_is_quantised(run.format))
        return half_to_float(half_at(run.bytes + 2 * i), run.format == FORMAT_F16);
    Scales scales = scales_at(run.format, run.bytes, run.first + i);
    return value_of(scales, f16_to_float(scales.scale),
                    (int8_t)decode_quad(run.format, code_at(run.format, run.bytes, run.first + i)));
}

/* The scale of a block in q8_0 or q4_0. Magnitudes are compared as integers, so that a NaN wins. */
DEVICE float choose_scale(enum format format, const Run &block)
{
    float extreme = 0;
    UNROLL_NEVER
    for (int i = 0; i < Q8_BLOCK; i++) {
        float value = value_at(block, i);
        if (__float_as_uint(fabsf(value)) > __float_as_uint(fabsf(extreme)))
            extreme = value;
    }
    return format == FORMAT_Q8_0 ? fabsf(extreme) / 127 : extreme / -8;
}

DEVICE int encode(enum format format, float scale, float value)
{
    float scaled =
        isfinite(scale) ? __fmul_rn(value, copysignf(q8_inverse(fabsf(scale)), scale)) : 0;
    return format == FORMAT_Q8_0 ? (int)roundf(scaled) + 128 : min(15, (int)(scaled + 8.5F));
}

/* The inverse of load_group_value(). The upper row's value must be stored first. */
DEVICE void store_group_value(enum format format, uint8_t *both, unsigned half, int value)
{
    if (format_group_bits(format) == 4)
        *both = (uint8_t)(half ? *both | value << 4 : value);
    else
        both[half] = (uint8_t)value;
}

/* Stores the scales of the block or group that starts at `column` of a slice, if any does. */
DEVICE void store_scales(const WeightSlice &to, unsigned row, unsigned column, Scales scales)
{
    block_shape shape = format_shape(to.format);
    unsigned upper = row % HALF_PANEL, half = row / HALF_PANEL;
    unsigned block = column / shape.block, group = column / shape.group;
    if ((to.index * SLICE_COLUMNS + column) % shape.block == 0) {
        to.scales(upper, block)[half] = scales.scale;
        if (shape.has_min)
            to.mins(upper, block)[half] = scales.min;
    }
    if (shape.block == SEGMENT_COLUMNS && column % shape.group == 0) {
        store_group_value(to.format, to.group_scales(upper, group), half, scales.group_scale);
        if (shape.has_min)
            store_group_value(to.format, to.group_mins(upper, group), half, scales.group_min);
    }
}

/* Where this lane's quad is in its panel and its slice. */
struct QuadPlace {
    int row, column;
};

DEVICE QuadPlace place_of(unsigned quad)
{
    return {(int)(quad / ROW_QUADS * HALF_PANEL + lane_id() / QUAD_LANES),
            (int)(quad % ROW_QUADS * QUAD_STRIDE + lane_id() % QUAD_LANES * 4)};
}

/* The grid is (slices, panel). Each thread writes the quads that one lane of a matmul will read. */
static __global__ void pack_panels(Source source, device_matrix m)
{
    int first = (int)(blockIdx.x * blockDim.x + threadIdx.x) / WARP * SLICE_COLUMNS;
    if (first >= m.stride)
        return;
    block_shape shape = format_shape(m.format);
    WeightSlice to = slice_at(m, blockIdx.y, first);
    bool copies = source.format == m.format;
    uint32_t words[N_PLANE_WIDTHS] = {}; /* the word that is being filled, in each plane */
    float scale = 0;

    UNROLL_NEVER
    for (unsigned quad = 0; quad < LANE_QUADS; quad++) {
        int panel_row = place_of(quad).row, column = place_of(quad).column;
        int row = blockIdx.y * PANEL_ROWS + panel_row;
        auto run_from = [&](int at) {
            return row < m.n_rows ? run_at(source, row, first + at) : Run{};
        };
        Run run = run_from(column);
        if (!copies && column % Q8_BLOCK < (int)QUAD_STRIDE)
            scale = choose_scale(m.format, run_from(column - column % Q8_BLOCK));
        store_scales(to, panel_row, column,
                     copies && run.n > 0 ? scales_at(m.format, run.bytes, run.first)
                                         : Scales{f16_from_float(scale), 0, 0, 0});

        uint32_t codes = 0;
        UNROLL_NEVER
        for (int i = 0; i < 4; i++) {
            uint32_t code = i >= run.n ? shape.zero
                            : copies   ? code_at(m.format, run.bytes, run.first + i)
                                       : encode(m.format, scale, value_at(run, i));
            codes |= code << 8 * i;
        }
        UNROLL
        for (int i = 0; i < N_PLANE_WIDTHS; i++) {
            unsigned width = 1 << i;
            if (!(shape.bits & width))
                continue;
            BitField f = field_of(m.format, width, quad);
            words[i] = (f.shift ? words[i] : 0) | (codes >> f.position & f.mask) << f.shift;
            if (f.shift + width == 8)
                *to.word(lane_id(), width, f.word) = words[i];
        }
    }
}

DEVICE Scales nibble_scales(const Run &run)
{
    block_shape shape = format_shape(run.format);
    unsigned group = run.first / shape.group;
    return {nibble_scale(run.format, run.bytes),
            shape.has_min ? nibble_min(run.bytes) : uint16_t{0},
            nibble_group_scale(run.format, run.bytes, group),
            shape.has_min ? nibble_group_min(run.bytes, group) : 0};
}

/* pack_panels() for the nibble formats, which are only ever copied. */
static __global__ void pack_nibbles(Source source, device_matrix m, float factor)
{
    int first = (int)(blockIdx.x * blockDim.x + threadIdx.x) / WARP * SLICE_COLUMNS;
    if (first >= m.stride)
        return;
    codebook book = format_codebook(m.format);
    WeightSlice slice = slice_at(m, blockIdx.y, first);
    uint32_t words[4] = {}, high_bits = 0;
    uint64_t low_bytes = 0;

    UNROLL_NEVER
    for (unsigned quad = 0; quad < LANE_QUADS; quad++) {
        QuadPlace place = place_of(quad);
        int row = blockIdx.y * PANEL_ROWS + place.row;
        Run run = row < m.n_rows ? run_at(source, row, first + place.column) : Run{};
        store_scales(slice, place.row, place.column, run.n > 0 ? nibble_scales(run) : Scales{});
        if (run.n <= 0)
            continue;
        uint32_t octet = nibble_octet(m.format, run.bytes, run.first / OCTET);
        uint32_t codes = octet >> run.first % OCTET * 4 & 0xffff;
        nibble_store_octet(m.format, words, quad / 2, codes << quad % 2 * 16);
        unsigned index = book.width ? nibble_index(m.format, run.bytes, run.first / book.width) : 0;
        low_bytes |= (uint64_t)(index & 255) << 8 * quad;
        high_bits |= index >> 8 << book.high_bits * quad;
    }

    LaneCodes to = {m.format, slice.start(), (unsigned)lane_id()};
    UNROLL
    for (int i = 0; i < 4; i++)
        if (i < format_shape(m.format).bits)
            *to.word(i) = words[i];
    if (book.width && to.lane % to.record_lanes() == 0) {
        *to.low_bytes() = {(uint32_t)low_bytes, (uint32_t)(low_bytes >> 32)};
        for (int i = 0; i < book.high_bits; i++)
            to.high_bits()[i] = (uint8_t)(high_bits >> 8 * i);
    }
    if (m.format == FORMAT_NVFP4 && to.lane == 0)
        *slice.factor() = factor;
}

static __global__ void pack_floats(Source source, device_matrix m)
{
    size_t start = ((size_t)blockIdx.x * blockDim.x + threadIdx.x) * FLOATS_PER_THREAD;
    if (start >= (size_t)m.n_rows * m.stride)
        return;
    Run run = run_at(source, start / m.stride, (int)(start % m.stride));
    uint16_t *out = reinterpret_cast<uint16_t *>(m.data) + start;
    UNROLL_NEVER
    for (int i = 0; i < FLOATS_PER_THREAD; i++) {
        float value = value_at(run, i);
        out[i] = m.format == FORMAT_F16 ? f16_from_float(value) : bf16_from_float(value);
    }
}

cudaError_t kernel_pack(const void *rows, enum format format, int n_columns, float factor,
                        device_matrix matrix, cudaStream_t stream)
{
    Source source = {static_cast<const uint8_t *>(rows), format, n_columns,
                     format_row_bytes(format, n_columns)};
    if (!format_is_quantised(matrix.format))
        return launch(
            pack_floats,
            blocks_for((size_t)matrix.n_rows * matrix.stride, PACK_THREADS * FLOATS_PER_THREAD),
            PACK_THREADS, 0, stream, source, matrix);
    dim3 grid(blocks_for(matrix.stride / SLICE_COLUMNS, PACK_THREADS / WARP),
              blocks_for(matrix.n_rows, PANEL_ROWS));
    if (format_is_nibble(format))
        return launch(pack_nibbles, grid, PACK_THREADS, 0, stream, source, matrix, factor);
    return launch(pack_panels, grid, PACK_THREADS, 0, stream, source, matrix);
}
