/* Launches, checked against a consumer GPU's limits, which are tighter than a data centre GPU's. */
#include <string.h>

#include "tests/simt/block.h"
#include "tests/simt/gpu.h"
#include "tests/simt/stream.h"

enum { MAX_GRID_YZ = 65535, MAX_PARAMETER_BYTES = 4096, MAX_ALLOWANCES = 256, MIN_CAPABILITY = 80 };

struct call {
    struct simt_launch launch;
    max_align_t closure[];
};

/* How much dynamic shared memory a kernel may have, on one device. */
static struct allowance {
    const void *kernel;
    int device;
    size_t shared_bytes;
} allowances[MAX_ALLOWANCES];

/* Returns the kernel's entry, or else the first free one. */
static struct allowance *find_allowance(const void *kernel)
{
    for (struct allowance *each = allowances; each < allowances + MAX_ALLOWANCES; each++)
        if (!each->kernel || (each->kernel == kernel && each->device == simt_gpu_device()))
            return each;
    simt_gpu_abort("allow_shared was called for too many kernels");
}

static cudaError_t check_image(void)
{
    bool compiled = simt_gpu.settings.capability >= MIN_CAPABILITY;
    return compiled ? cudaSuccess : simt_gpu_fail(cudaErrorNoKernelImageForDevice);
}

cudaError_t simt_launch_allow_shared(const void *kernel, size_t shared_bytes)
{
    SIMT_LOCK();
    SIMT_TRY(simt_gpu_check());
    SIMT_TRY(check_image());
    if (shared_bytes > SIMT_MAX_SHARED)
        return simt_gpu_refuse(cudaErrorInvalidValue,
                               "%zu bytes of shared memory are over the card's %d", shared_bytes,
                               SIMT_MAX_SHARED);
    *find_allowance(kernel) = (struct allowance){kernel, simt_gpu_device(), shared_bytes};
    return cudaSuccess;
}

static cudaError_t check_limits(const struct simt_launch *launch, size_t parameter_bytes)
{
    dim3 grid = launch->grid;
    if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > MAX_GRID_YZ ||
        grid.z > MAX_GRID_YZ || launch->n_threads < 1 || launch->n_threads > SIMT_MAX_THREADS)
        return simt_gpu_refuse(cudaErrorInvalidConfiguration,
                               "cannot launch (%u, %u, %u) blocks of %d threads", grid.x, grid.y,
                               grid.z, launch->n_threads);
    if (parameter_bytes > MAX_PARAMETER_BYTES)
        return simt_gpu_refuse(cudaErrorInvalidValue, "%zu bytes of parameters are over %d",
                               parameter_bytes, MAX_PARAMETER_BYTES);

    const struct allowance *allowance = find_allowance(launch->kernel);
    size_t allowed = allowance->kernel ? allowance->shared_bytes : SIMT_DEFAULT_SHARED;
    if (launch->shared_bytes > allowed)
        return simt_gpu_refuse(cudaErrorInvalidValue,
                               "%zu bytes of shared memory are over the kernel's %zu",
                               launch->shared_bytes, allowed);
    return cudaSuccess;
}

static void run_call(const void *arguments)
{
    const struct call *call = arguments;
    simt_block_run_all(&call->launch, call->closure);
}

cudaError_t simt_launch_queue(const struct simt_launch *launch, const void *closure,
                              size_t closure_size, cudaStream_t stream)
{
    SIMT_LOCK();
    SIMT_TRY(simt_stream_check_current(stream));
    SIMT_TRY(check_image());
    SIMT_TRY(check_limits(launch, closure_size - sizeof launch->kernel));
    simt_gpu_load_kernel((uintptr_t)launch->kernel);
    struct call *call = simt_stream_add(stream, SIMT_KERNEL, run_call, sizeof *call + closure_size);
    call->launch = *launch;
    memcpy(call->closure, closure, closure_size);
    simt_gpu.counters.n_launches += !simt_stream_is_capturing(stream);
    return cudaSuccess;
}
