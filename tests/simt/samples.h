/* Small kernels that test the emulator itself. Each function launches one. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SAMPLES_N_THREADS = 128 };

/* What samples_rotate can be told to get wrong. */
enum samples_fault {
    FAULT_NONE,
    FAULT_NO_BARRIER,
    FAULT_NO_WARP_BARRIER,
    FAULT_NO_WAIT,
    FAULT_NO_COMMIT,
    FAULT_DIVERGENT_BARRIER,
    FAULT_DIVERGENT_WARP,
    FAULT_MISALIGNED_COPY,
    FAULT_MISALIGNED_MATRIX,
    FAULT_STATIC_OVERRUN,
    FAULT_DYNAMIC_OVERRUN,
    FAULT_GLOBAL_OVERRUN,
    FAULT_GLOBAL_OVERREAD,
};

/* out[i] = in[((i ^ 1) + 32) % SAMPLES_N_THREADS], by way of cp.async and shared memory. */
cudaError_t samples_rotate(cudaStream_t stream, enum samples_fault fault, const float *in,
                           float *out);

/* Adds `scale` times each thread's number in the grid to *sum, but for threads from `n_live` on. */
cudaError_t samples_count(cudaStream_t stream, dim3 grid, int n_threads, int n_live, int scale,
                          unsigned long long *sum);

/* Each of 32 lanes writes 4 values: a warp's sum, a prefix sum, and two from groups of 8. */
cudaError_t samples_shuffle(cudaStream_t stream, double *out);

/* c (16 x 16) = a b and then a b^T, for row-major 16 x 16 matrices that are rounded to f16. */
cudaError_t samples_multiply(cudaStream_t stream, const float *a, const float *b, float *c);

/* Each value of `in`, rounded to f16 and to bf16. */
cudaError_t samples_round(cudaStream_t stream, const float *in, int n, float *f16, float *bf16);

/* Reads the last float of fresh dynamic shared memory. */
cudaError_t samples_peek(cudaStream_t stream, size_t shared_bytes, float *out);
cudaError_t samples_allow_peek(size_t shared_bytes);

#ifdef __cplusplus
}
#endif
