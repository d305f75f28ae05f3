/* Prints how many blocks of a kernel fit on one SM, according to NVIDIA's occupancy calculator. */
#include <cuda_occupancy.h>
#include <stdio.h>
#include <stdlib.h>

enum { CAPABILITY = 1, SM_THREADS, SM_SHARED, REGISTERS, BARRIERS, STATIC, DYNAMIC, THREADS, ARGC };

/* These are the same on every GPU from sm_80 on. */
enum { SM_REGISTERS = 64 << 10, MAX_THREADS = 1024, DEFAULT_SHARED = 48 << 10, RESERVED = 1 << 10 };

int main(int argc, char **argv)
{
    if (argc != ARGC) {
        fputs("usage: occupancy CAPABILITY SM_THREADS SM_SHARED_BYTES REGISTERS BARRIERS "
              "STATIC_BYTES DYNAMIC_BYTES THREADS\n",
              stderr);
        return 2;
    }
    int number[ARGC];
    for (int i = 1; i < ARGC; i++)
        number[i] = strtol(argv[i], NULL, 10);

    cudaOccDeviceProp gpu = {
        .computeMajor = number[CAPABILITY] / 10,
        .computeMinor = number[CAPABILITY] % 10,
        .maxThreadsPerBlock = MAX_THREADS,
        .maxThreadsPerMultiprocessor = number[SM_THREADS],
        .regsPerBlock = SM_REGISTERS,
        .regsPerMultiprocessor = SM_REGISTERS,
        .warpSize = 32,
        .sharedMemPerBlock = DEFAULT_SHARED,
        .sharedMemPerMultiprocessor = number[SM_SHARED],
        .numSms = 1,
        .sharedMemPerBlockOptin = number[SM_SHARED] - RESERVED,
        .reservedSharedMemPerBlock = RESERVED,
    };
    cudaOccFuncAttributes kernel = {
        .maxThreadsPerBlock = MAX_THREADS,
        .numRegs = number[REGISTERS],
        .sharedSizeBytes = number[STATIC],
        .shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN,
        .maxDynamicSharedSizeBytes = number[DYNAMIC],
        .numBlockBarriers = number[BARRIERS],
    };
    cudaOccDeviceState state = {.carveoutConfig = SHAREDMEM_CARVEOUT_DEFAULT};
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, number[THREADS],
                                                number[DYNAMIC]) != CUDA_OCC_SUCCESS) {
        fputs("occupancy: the calculator refused these numbers\n", stderr);
        return 1;
    }
    printf("%d\n", result.activeBlocksPerMultiprocessor);
    return 0;
}
