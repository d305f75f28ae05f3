#include "kernels/cuda/device.h"

#include <errno.h>
#include <stdio.h>

int device_check_cuda(cudaError_t status, const char *call, struct error *error)
{
    if (status == cudaSuccess)
        return 0;
    cudaGetLastError(); /* Clears the error, which the next launch would report again. */
    return error_set(error, status == cudaErrorMemoryAllocation ? ENOMEM : ENOTRECOVERABLE,
                     "CUDA failed in %.*s: %s", (int)strcspn(call, "("), call,
                     cudaGetErrorString(status));
}

int device_check_cublas(cublasStatus_t status, const char *call, struct error *error)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return 0;
    return error_set(error, status == CUBLAS_STATUS_ALLOC_FAILED ? ENOMEM : ENOTRECOVERABLE,
                     "cuBLAS failed in %.*s: %s", (int)strcspn(call, "("), call,
                     cublasGetStatusString(status));
}

int device_probe(const struct backend_config *config, const char **isa, struct error *error)
{
    int driver = 0, n_devices = 0;
    TRY_CUDA(cudaDriverGetVersion(&driver));
    if (driver == 0)
        return error_set(error, ENODEV,
                         "the NVIDIA driver's library does not answer, and may be a stub");
    cudaError_t status = cudaGetDeviceCount(&n_devices);
    if (status == cudaErrorInsufficientDriver) {
        return error_set(
            error, ENODEV,
            "the NVIDIA driver supports CUDA %d.%d, and this build needs %d; update the "
            "driver, or build with an older toolkit",
            driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    }
    if (status == cudaErrorNoDevice || (status == cudaSuccess && n_devices == 0))
        return error_set(error, ENODEV,
                         "the NVIDIA driver sees no card; check `nvidia-smi`, "
                         "CUDA_VISIBLE_DEVICES, and the permissions of /dev/nvidia*");
    TRY(device_check_cuda(status, "cudaGetDeviceCount", error));
    if (config->device >= n_devices)
        return error_set(error, ENODEV, "--device is %d, and the cards are numbered 0 to %d",
                         config->device, n_devices - 1);

    struct cudaDeviceProp gpu;
    TRY_CUDA(cudaGetDeviceProperties(&gpu, config->device));
    if (gpu.major < 8)
        return error_set(
            error, ENODEV,
            "the %s has compute capability %d.%d, and 8.0 (Ampere) is the oldest that works",
            gpu.name, gpu.major, gpu.minor);
    static char name[32]; /* Probing happens once, before there are threads. */
    snprintf(name, sizeof name, "sm_%d%d", gpu.major, gpu.minor);
    *isa = name;
    return 0;
}

int device_describe(const struct backend_config *config, struct backend_device *out,
                    struct error *error)
{
    struct cudaDeviceProp gpu;
    TRY_CUDA(cudaSetDevice(config->device));
    TRY_CUDA(cudaGetDeviceProperties(&gpu, config->device));
    TRY_CUDA(cudaMemGetInfo(&out->free_bytes, &out->total_bytes));
    snprintf(out->name, sizeof out->name, "%s", gpu.name);
    out->n_sms = gpu.multiProcessorCount;
    out->sm_shared_bytes = gpu.sharedMemPerMultiprocessor;
    return 0;
}
