/* For tests that launch kernels themselves: a stream as their cmocka state, and device memory. */
#pragma once

#include <cuda_runtime_api.h>

#include "tests/simt/simt.h"
#include "tests/support/unit.h"

/* The emulator is a hundred times slower under TSan, so tests only reach each barrier there. */
#ifdef __SANITIZE_THREAD__
enum { UNDER_TSAN = true };
#else
enum { UNDER_TSAN = false };
#endif

/* From here on, warps run in a shuffled order. */
static inline int make_stream(void **state)
{
    struct simt_settings settings = simt_get_settings();
    settings.order = SIMT_SHUFFLED;
    simt_set_settings(settings);
    return cudaStreamCreateWithFlags((cudaStream_t *)state, cudaStreamNonBlocking);
}

static inline int destroy_stream(void **state)
{
    return cudaStreamDestroy(*state);
}

static inline void *on_device(const void *bytes, size_t size, cudaStream_t stream)
{
    void *memory = NULL;
    assert_int_equal(cudaMalloc(&memory, size), cudaSuccess);
    assert_int_equal(cudaMemcpyAsync(memory, bytes, size, cudaMemcpyHostToDevice, stream),
                     cudaSuccess);
    return memory;
}

/* Also frees `memory`. */
static inline void from_device(void *out, void *memory, size_t size, cudaStream_t stream)
{
    assert_int_equal(cudaMemcpyAsync(out, memory, size, cudaMemcpyDeviceToHost, stream),
                     cudaSuccess);
    assert_int_equal(cudaStreamSynchronize(stream), cudaSuccess);
    assert_int_equal(cudaFree(memory), cudaSuccess);
}
