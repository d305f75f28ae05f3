/*
 * What the whole emulated runtime shares: one lock, the settings, the counters and the errors.
 *
 * CUDA's runtime API has no context argument, so this state is global. The lock guards all of it,
 * and is held while kernels run.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>

#include "common/base/macros.h"
#include "tests/simt/simt.h"

/* Memory that is full of this reads as NaN in every float format. */
enum { SIMT_NAN_BYTE = 0xff };

extern struct simt_gpu {
    struct simt_settings settings;
    struct simt_counters counters;
    cudaError_t sticky;
} simt_gpu;

bool simt_gpu_lock(void);
void simt_gpu_unlock(const bool *locked);
/* Holds the lock until the end of the scope. */
#define SIMT_LOCK() CLEANUP(simt_gpu_unlock) __attribute__((unused)) bool locked = simt_gpu_lock()

#define SIMT_TRY(call)               \
    do {                             \
        cudaError_t error_ = (call); \
        if (error_)                  \
            return error_;           \
    } while (0)

/* The calling thread's current device. */
int simt_gpu_device(void);

/* Models lazy loading. `kernel` is any number that identifies one. */
void simt_gpu_load_kernel(uintptr_t kernel);

/* These three also record the error that they return, for cudaGetLastError(). */
cudaError_t simt_gpu_check(void); /* that there is a driver and a GPU, and no sticky error */
cudaError_t simt_gpu_fail(cudaError_t error);
cudaError_t simt_gpu_refuse(cudaError_t error, const char *format, ...) PRINTF(2, 3);

_Noreturn void simt_gpu_abort(const char *format, ...) PRINTF(1, 2);

/* Zeroed host memory. The emulator does not link with common/base, so it has no xcalloc(). */
void *simt_gpu_allocate(size_t size) __attribute__((returns_nonnull));
