/* Weights on the device: packing them at load, and the products that cuBLAS is not used for. */
#include "kernels/cuda/common.cuh"

constexpr int GEMV_WARPS = 4, GEMV_OUTPUTS = 2, GEMV_ROWS = 4, PACK_THREADS = 128;

DEVICE float source_at(const void *source, int format, size_t index)
{
    if (format == FORMAT_F32)
        return static_cast<const float *>(source)[index];
    return widen(static_cast<const uint16_t *>(source)[index], format == FORMAT_F16);
}

/* A thread takes COLUMN_UNIT values. The bits of q8_0 are those of q8_quantise. */
static __global__ void pack(const void *source, int format, int n_columns, device_matrix m)
{
    size_t unit = (size_t)blockIdx.x * blockDim.x + threadIdx.x, start = unit * COLUMN_UNIT;
    size_t row = start / m.stride;
    if (row >= (size_t)m.n_rows)
        return;
    int column = (int)(start % m.stride);
    float x[COLUMN_UNIT];
    uint32_t peak = 0;
    UNROLL
    for (int i = 0; i < COLUMN_UNIT; i++) {
        x[i] = column + i < n_columns ? source_at(source, format, row * n_columns + column + i) : 0;
        peak = Larger::of(peak, __float_as_uint(fabsf(x[i])));
    }
    float scale = __uint_as_float(peak) / 127, inverse = q8_inverse(scale);
    if (m.scales)
        m.scales[unit] = f16_from_float(scale);
    UNROLL
    for (int i = 0; i < COLUMN_UNIT; i++) {
        float scaled = x[i] * inverse;
        if (m.scales)
            static_cast<int8_t *>(m.values)[start + i] =
                (int8_t)(fabsf(scaled) < 128 ? roundf(scaled) : 0);
        else
            static_cast<uint16_t *>(m.values)[start + i] =
                m.f16 ? f16_from_float(x[i]) : bf16_from_float(x[i]);
    }
}

cudaError_t kernel_pack(const void *source, int format, int n_columns, device_matrix matrix,
                        cudaStream_t stream)
{
    size_t n_units = (size_t)matrix.n_rows * matrix.stride / COLUMN_UNIT;
    return launch(pack, blocks_for(n_units, PACK_THREADS), PACK_THREADS, 0, stream, source, format,
                  n_columns, matrix);
}

/* The 8 halves, or the 16 bytes, of one aligned load. */
template <bool F16, bool BYTES> DEVICE void unpack(const void *address, float *out)
{
    uint4 loaded = *static_cast<const uint4 *>(address);
    const uint32_t words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
    UNROLL
    for (int i = 0; i < (BYTES ? 16 : 8); i++)
        out[i] = BYTES ? (float)(int8_t)(words[i / 4] >> i % 4 * 8)
                       : widen(words[i / 2] >> i % 2 * 16, F16);
}

static __global__ void dequantise(device_matrix m, uint4 *out)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x, start = index * 16;
    if (start >= (size_t)m.n_rows * m.stride)
        return;
    float x[16], scale = f16_to_float(m.scales[start / COLUMN_UNIT]);
    unpack<false, true>(static_cast<const int8_t *>(m.values) + start, x);
    uint32_t pairs[8];
    UNROLL
    for (int i = 0; i < 8; i++)
        pairs[i] = bf16_from_float(x[2 * i] * scale) |
                   (uint32_t)bf16_from_float(x[2 * i + 1] * scale) << 16;
    out[2 * index] = uint4{pairs[0], pairs[1], pairs[2], pairs[3]};
    out[2 * index + 1] = uint4{pairs[4], pairs[5], pairs[6], pairs[7]};
}

cudaError_t kernel_dequantise(device_matrix matrix, uint16_t *bf16, cudaStream_t stream)
{
    size_t n = (size_t)matrix.n_rows * matrix.stride / 16;
    return launch(dequantise, blocks_for(n, PACK_THREADS), PACK_THREADS, 0, stream, matrix,
                  reinterpret_cast<uint4 *>(bf16));
}

/*
 * A warp streams GEMV_OUTPUTS rows of weights, 16 bytes a lane, against ROWS rows of the operand.
 * Neighbouring blocks take the same weights for further rows, and so find them in the cache.
 */
template <bool F16, bool Q8, int ROWS>
static __global__ void __launch_bounds__(GEMV_WARPS *WARP) gemv(product_args a, int n_rows)
{
    constexpr int STEP = Q8 ? 16 : 8;
    const device_matrix &m = a.matrix;
    int n_chunks = (n_rows + ROWS - 1) / ROWS, first_row = (int)blockIdx.x % n_chunks * ROWS;
    int first_output = ((int)blockIdx.x / n_chunks * GEMV_WARPS + warp_id()) * GEMV_OUTPUTS;

    float totals[GEMV_OUTPUTS][ROWS] = {};
    UNROLL_TWICE
    for (int k = lane_id() * STEP; k < m.stride; k += WARP * STEP) {
        float weights[GEMV_OUTPUTS][STEP], scales[GEMV_OUTPUTS];
        UNROLL
        for (int o = 0; o < GEMV_OUTPUTS; o++) {
            size_t at = (size_t)min(first_output + o, m.n_rows - 1) * m.stride + k;
            unpack<F16, Q8>(static_cast<const char *>(m.values) + (Q8 ? at : 2 * at), weights[o]);
            scales[o] = Q8 ? f16_to_float(m.scales[at / COLUMN_UNIT]) : 1;
        }
        UNROLL
        for (int r = 0; r < ROWS; r++) {
            const uint16_t *in =
                a.in.data + (size_t)min(first_row + r, n_rows - 1) * a.in.stride + k;
            float x[STEP];
            UNROLL
            for (int i = 0; i < STEP; i += 8)
                unpack<F16, false>(in + i, x + i);
            UNROLL
            for (int o = 0; o < GEMV_OUTPUTS; o++) {
                float dot = 0;
                UNROLL
                for (int i = 0; i < STEP; i++)
                    dot += weights[o][i] * x[i];
                totals[o][r] += dot * scales[o];
            }
        }
    }
    UNROLL
    for (int i = 0; i < GEMV_OUTPUTS * ROWS; i++) {
        int row = first_row + i % ROWS, output = first_output + i / ROWS;
        float total = warp_reduce<Add>(totals[i / ROWS][i % ROWS]);
        if (lane_id() == 0 && row < n_rows && output < m.n_rows)
            a.out.data[(size_t)row * a.out.stride + output] = total;
    }
}

template <int ROWS>
static cudaError_t launch_gemv(const product_args &a, int n_rows, cudaStream_t stream)
{
    auto kernel = a.matrix.scales ? gemv<false, true, ROWS>
                  : a.matrix.f16  ? gemv<true, false, ROWS>
                                  : gemv<false, false, ROWS>;
    unsigned n_blocks =
        blocks_for(a.matrix.n_rows, GEMV_WARPS * GEMV_OUTPUTS) * blocks_for(n_rows, ROWS);
    return launch(kernel, n_blocks, GEMV_WARPS * WARP, 0, stream, a, n_rows);
}

cudaError_t kernel_gemv(const product_args *args, int n_rows, cudaStream_t stream)
{
    return n_rows == 1   ? launch_gemv<1>(*args, n_rows, stream)
           : n_rows == 2 ? launch_gemv<2>(*args, n_rows, stream)
                         : launch_gemv<GEMV_ROWS>(*args, n_rows, stream);
}
