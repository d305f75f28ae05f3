/*
 * What all of the stand-in runtime shares: one lock, the settings, the counters and the errors.
 *
 * The runtime's interface has no handle for it, so the harness's state is global. The lock guards
 * all of it, and is held while kernels run.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>

#include "common/base/macros.h"
#include "tests/simt/simt.h"

/* Memory that is full of this reads as NaN in every float format. */
enum { SIMT_NAN_BYTE = 0xff };

extern struct simt_card {
    struct simt_settings settings;
    struct simt_counters counters;
    cudaError_t sticky;
} simt_card;

bool simt_card_lock(void);
void simt_card_unlock(const bool *locked);
/* Holds the lock until the end of the scope. */
#define SIMT_LOCK() CLEANUP(simt_card_unlock) __attribute__((unused)) bool locked = simt_card_lock()

#define SIMT_TRY(call)               \
    do {                             \
        cudaError_t error_ = (call); \
        if (error_)                  \
            return error_;           \
    } while (0)

/* The calling thread's current device. */
int simt_card_device(void);

/* These three leave the error that they return for cudaGetLastError. */
cudaError_t simt_card_check(void); /* that there is a driver and a card, and no sticky error */
cudaError_t simt_card_fail(cudaError_t error);
cudaError_t simt_card_refuse(cudaError_t error, const char *format, ...) PRINTF(2, 3);

_Noreturn void simt_card_abort(const char *format, ...) PRINTF(1, 2);

/* Zeroed. The harness links with nothing of the product's, so it has no xcalloc. */
void *simt_card_allocate(size_t size) __attribute__((returns_nonnull));
