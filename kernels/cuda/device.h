/* Probing the GPU, and turning the failures of CUDA and cuBLAS calls into errors. */
#pragma once

#include <cublas_v2.h>

#include "kernels/backend.h"

/* These return 0, -ENOMEM, or -ENOTRECOVERABLE for any other failure. */
int device_check_cuda(cudaError_t status, const char *call, struct error *error);
int device_check_cublas(cublasStatus_t status, const char *call, struct error *error);

/* These return from the calling function if the call fails. It must have an `error` in scope. */
#define TRY(result)            \
    do {                       \
        int tried_ = (result); \
        if (tried_ < 0)        \
            return tried_;     \
    } while (0)
#define TRY_CUDA(call) TRY(device_check_cuda(call, #call, error))
#define TRY_CUBLAS(call) TRY(device_check_cublas(call, #call, error))

/* The `probe` and `describe` of struct backend_class. */
int device_probe(const struct backend_config *config, const char **isa, struct error *error);
int device_describe(const struct backend_config *config, struct backend_device *out,
                    struct error *error);
