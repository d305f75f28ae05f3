/* Kernels that use each thing that the emulator emulates. nvcc can compile them too. */
#include "tests/simt/samples.h"

#include "kernels/cuda/ptx.cuh"

enum { N = SAMPLES_N_THREADS };
static const unsigned ALL = UINT32_MAX;

static __global__ void __launch_bounds__(N)
    rotate(samples_fault fault, const float *__restrict__ in, float *out)
{
    __shared__ float swapped[N];
    float *staged = (float *)dynamic_shared();
    int i = threadIdx.x;
    auto planted = [=](samples_fault which) { return fault == which; };

    /* Each four lanes stage their own values, through a lane that no order runs first. */
    if (i % 4 == 1)
        cp_async_16(staged + i - 1, in + i - 1 + planted(FAULT_MISALIGNED_COPY), true);
    if (!planted(FAULT_NO_COMMIT))
        cp_async_commit();
    if (planted(FAULT_NO_WAIT))
        cp_async_wait<1>();
    else
        cp_async_wait<0>();
    if (!planted(FAULT_NO_WARP_BARRIER) && !(planted(FAULT_DIVERGENT_WARP) && i % 2))
        __syncwarp();
    if (planted(FAULT_MISALIGNED_MATRIX)) {
        uint32_t tiles[4];
        ldmatrix_x4(tiles, staged + 1);
    }

    /* Through a pointer, whose bounds UBSan does not know. */
    float *volatile slot = swapped + planted(FAULT_STATIC_OVERRUN);
    slot[i] = staged[(i ^ 1) + planted(FAULT_DYNAMIC_OVERRUN)];
    if (planted(FAULT_DIVERGENT_BARRIER) && i < 32) {
        __syncthreads();
        return;
    }
    if (!planted(FAULT_NO_BARRIER))
        __syncthreads();
    out[i + planted(FAULT_GLOBAL_OVERRUN)] =
        planted(FAULT_GLOBAL_OVERREAD) ? in[i + 1] : swapped[(i + 32) % N];
}

cudaError_t samples_rotate(cudaStream_t stream, samples_fault fault, const float *in, float *out)
{
    return launch(rotate, 1, N, N * sizeof(float), stream, fault, in, out);
}

struct counting {
    int n_live, scale;
};

template <typename T> static __global__ void count(counting how, T *sum)
{
    __shared__ T total;
    if ((int)threadIdx.x >= how.n_live)
        return;
    if (threadIdx.x == 0)
        total = 0;
    __syncthreads();
    T block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    atomicAdd(&total, how.scale * (block * blockDim.x + threadIdx.x));
    __syncthreads();
    if (threadIdx.x == 0)
        atomicAdd(sum, total);
}

cudaError_t samples_count(cudaStream_t stream, dim3 grid, int n_threads, int n_live, int scale,
                          unsigned long long *sum)
{
    return launch(count<unsigned long long>, grid, n_threads, 0, stream, counting{n_live, scale},
                  sum);
}

static __global__ void shuffle(double *out)
{
    int lane = threadIdx.x, prefix = lane;
    double sum = lane + 0x1p-40;
    for (int step = 1; step < 32; step *= 2) {
        sum += __shfl_xor_sync(ALL, sum, step);
        int below = __shfl_up_sync(ALL, prefix, step);
        prefix += lane >= step ? below : 0;
    }
    out[4 * lane] = sum;
    out[4 * lane + 1] = prefix;
    out[4 * lane + 2] = __shfl_sync(ALL, (float)lane, 11, 8);
    out[4 * lane + 3] = __shfl_up_sync(ALL, lane, 2, 8);
}

cudaError_t samples_shuffle(cudaStream_t stream, double *out)
{
    return launch(shuffle, 1, 32, 0, stream, out);
}

static __global__ void multiply(const float *a, const float *b, float *c)
{
    __shared__ __align__(16) uint16_t halves[2][16][16];
    int lane = threadIdx.x;
    for (int i = lane; i < 256; i += 32) {
        halves[0][i / 16][i % 16] = f16_from_float(a[i]);
        halves[1][i / 16][i % 16] = f16_from_float(b[i]);
    }
    __syncwarp();

    /* The tiles come as top left, bottom left, top right, bottom right. */
    uint32_t left[4], plain[4], turned[4];
    ldmatrix_x4(left, &halves[0][lane % 16][lane / 16 * 8]);
    ldmatrix_x4(plain, &halves[1][lane % 16][lane / 16 * 8]);
    ldmatrix_x4_trans(turned, &halves[1][lane % 16][lane / 16 * 8]);
    for (int side = 0; side < 2; side++) {
        float sums[2][4] = {};
        mma_16x8x16(sums[0], left, turned[2 * side], turned[2 * side + 1]);
        mma_16x8x16(sums[1], left, plain[side], plain[side + 2]);
        for (int i = 0; i < 8; i++) {
            int row = lane / 4 + i % 4 / 2 * 8, column = side * 8 + lane % 4 * 2 + i % 2;
            c[i / 4 * 256 + row * 16 + column] = sums[i / 4][i % 4];
        }
    }
}

cudaError_t samples_multiply(cudaStream_t stream, const float *a, const float *b, float *c)
{
    return launch(multiply, 1, 32, 0, stream, a, b, c);
}

static __global__ void round_values(const float *in, int n, float *f16, float *bf16)
{
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        f16[i] = f16_to_float(f16_from_float(in[i]));
        bf16[i] = __uint_as_float((uint32_t)bf16_from_float(in[i]) << 16);
    }
}

cudaError_t samples_round(cudaStream_t stream, const float *in, int n, float *f16, float *bf16)
{
    return launch(round_values, 1, 32, 0, stream, in, n, f16, bf16);
}

static __global__ void peek(int index, float *out)
{
    float *shared = (float *)dynamic_shared();
    *out = shared[index];
    shared[index] = 0;
}

cudaError_t samples_peek(cudaStream_t stream, size_t shared_bytes, float *out)
{
    return launch(peek, 2, 1, shared_bytes, stream, (int)(shared_bytes / sizeof(float)) - 1, out);
}

cudaError_t samples_allow_peek(size_t shared_bytes)
{
    return allow_shared(peek, shared_bytes);
}
