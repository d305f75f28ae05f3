/* The emulator's C interface, which device.h calls on behalf of kernels. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SIMT_WARP_SIZE = 32 };

/* Where in a kernel a thread waits. */
struct simt_site {
    const char *file;
    int line;
};

struct simt_launch {
    const void *kernel;
    void (*call)(const void *closure); /* runs one thread */
    dim3 grid;
    int n_threads;
    size_t shared_bytes;
};

/* The coordinates of the running thread. */
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

/* Host calls. They also record their errors for cudaGetLastError(). */
cudaError_t simt_launch_queue(const struct simt_launch *launch, const void *closure,
                              size_t closure_size, cudaStream_t stream);
cudaError_t simt_launch_allow_shared(const void *kernel, size_t shared_bytes);

void *simt_block_shared(void);
void simt_block_barrier(struct simt_site site);

void simt_warp_barrier(unsigned mask, struct simt_site site);
uint64_t simt_warp_shuffle(unsigned mask, uint64_t value, unsigned source, struct simt_site site);
uint32_t simt_warp_ballot(unsigned mask, bool vote, struct simt_site site);
enum simt_reduction { SIMT_ADD, SIMT_MAX };
uint32_t simt_warp_reduce(unsigned mask, uint32_t value, enum simt_reduction reduction,
                          struct simt_site site);
/* `row` is what this lane has read from the address that it gave. */
uint4 simt_warp_load_matrices(uint4 row, bool transposed, struct simt_site site);
float4 simt_warp_mma(float4 c, uint4 a, uint2 b, bool bf16, struct simt_site site);
int4 simt_warp_mma_s8(int4 c, uint4 a, uint2 b, struct simt_site site);

/* Each aborts unless `address` suits a 16-byte operand in that kind of memory. */
void simt_async_check_shared(const void *address, const char *instruction);
void simt_async_check_global(const void *address);

struct simt_copy {
    uint4 bytes;
    void *to;
    unsigned group;
};

void simt_async_start(void *to, uint4 bytes);
void simt_async_commit(void);
/* Takes this thread's oldest copy, unless it is uncommitted or in the last `n_groups` groups. */
const struct simt_copy *simt_async_take(unsigned n_groups);

#ifdef __cplusplus
}
#endif
