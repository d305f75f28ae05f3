/* The card: whether it will do, and the checking of every call that is made to it. */
#pragma once

#include <cublas_v2.h>

#include "kernels/backend.h"

int device_check_cuda(cudaError_t status, const char *call, struct error *error);
int device_check_cublas(cublasStatus_t status, const char *call, struct error *error);

/* Return from the caller, which has an `error`, if the call fails. */
#define TRY(result)            \
    do {                       \
        int tried_ = (result); \
        if (tried_ < 0)        \
            return tried_;     \
    } while (0)
#define TRY_CUDA(call) TRY(device_check_cuda(call, #call, error))
#define TRY_CUBLAS(call) TRY(device_check_cublas(call, #call, error))

int device_probe(const struct backend_config *config, const char **isa, struct error *error);
int device_describe(const struct backend_config *config, struct backend_device *out,
                    struct error *error);
