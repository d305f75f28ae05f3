/*
 * Repacks a file's rows into the layout of layout.h, and quantises them for --weights. It runs at
 * load, on the GPU, so that the host only copies. The bits are those of quant_unpack() and
 * quant_encode().
 */
#include "kernels/cuda/panel.cuh"

constexpr int PACK_THREADS = 128;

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
    if (format == FORMAT_Q5_1)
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
    return value_of(format_shape(run.format), scales_at(run.format, run.bytes, run.first + i),
                    code_at(run.format, run.bytes, run.first + i));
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

/* The grid is (tiles, panel). Each thread writes what one lane of the GEMV will read. */
static __global__ void pack_panels(Source source, device_matrix m)
{
    int tile = (int)(blockIdx.x * blockDim.x + threadIdx.x) / WARP, lane = lane_id();
    if (tile >= m.stride / COLUMN_UNIT)
        return;
    block_shape shape = format_shape(m.format);
    TilePointers to = locate_tile(m, m.format, blockIdx.y, tile, lane);
    int column = tile * COLUMN_UNIT + lane % TILE_RUNS * LANE_COLUMNS, width = shape.bits - 4;
    bool copies = source.format == m.format;
    uint32_t low = 0, high = 0;

    UNROLL_NEVER
    for (int r = 0; r < 2; r++) {
        int row = blockIdx.y * TILE_ROWS + r * HALF_TILE + lane / TILE_RUNS;
        Run run = row < m.n_rows ? run_at(source, row, column) : Run{};
        Run block = row < m.n_rows ? run_at(source, row, column - column % Q8_BLOCK) : Run{};
        float scale = copies ? 0 : choose_scale(m.format, block);
        Scales scales = copies && run.n > 0 ? scales_at(m.format, run.bytes, run.first)
                                            : Scales{f16_from_float(scale), 0, 0, 0};
        if (column % shape.block == 0) {
            to.block[r] = scales.scale;
            if (shape.has_min)
                to.block[2 + r] = scales.min;
        }
        if (to.group && column % shape.group == 0) {
            to.group[r] = (uint8_t)scales.group_scale;
            if (shape.has_min)
                to.group[2 + r] = (uint8_t)scales.group_min;
        }

        UNROLL_NEVER
        for (int i = 0; i < LANE_COLUMNS; i++) {
            uint32_t code = i >= run.n ? shape.zero
                            : copies   ? code_at(m.format, run.bytes, run.first + i)
                                       : encode(m.format, scale, value_at(run, i));
            int quad = r * ROW_QUADS + i / 4;
            low |= (code & 15) << (i % 4 * 8 + quad % 2 * 4);
            high |= code >> 4 << (i % 4 * 8 + quad * width % 8);
            if (i % 8 == 7) {
                to.low[quad / 2] = low;
                low = 0;
            }
            if (i % 4 == 3 && width > 0 && (quad + 1) * width % 8 == 0) {
                to.high[quad * width / 8] = high;
                high = 0;
            }
        }
    }
}

/* A thread takes LANE_COLUMNS values. */
static __global__ void pack_floats(Source source, device_matrix m)
{
    size_t start = ((size_t)blockIdx.x * blockDim.x + threadIdx.x) * LANE_COLUMNS;
    if (start >= (size_t)m.n_rows * m.stride)
        return;
    Run run = run_at(source, start / m.stride, (int)(start % m.stride));
    uint16_t *out = reinterpret_cast<uint16_t *>(m.data) + start;
    UNROLL_NEVER
    for (int i = 0; i < LANE_COLUMNS; i++) {
        float value = value_at(run, i);
        out[i] = m.format == FORMAT_F16 ? f16_from_float(value) : bf16_from_float(value);
    }
}

cudaError_t kernel_pack(const void *rows, enum format format, int n_columns, device_matrix matrix,
                        cudaStream_t stream)
{
    Source source = {static_cast<const uint8_t *>(rows), format, n_columns,
                     format_row_bytes(format, n_columns)};
    if (!format_is_quantised(matrix.format))
        return launch(
            pack_floats,
            blocks_for((size_t)matrix.n_rows * matrix.stride, PACK_THREADS * LANE_COLUMNS),
            PACK_THREADS, 0, stream, source, matrix);
    dim3 grid(blocks_for(matrix.stride / COLUMN_UNIT, PACK_THREADS / WARP),
              blocks_for(matrix.n_rows, TILE_ROWS));
    return launch(pack_panels, grid, PACK_THREADS, 0, stream, source, matrix);
}
