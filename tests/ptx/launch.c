/*
 * The part of the CUDA runtime that nvcc's own host objects call, to register and launch kernels.
 * tests/simt supplies the rest.
 *
 * $PTX_KERNELS names the library of translated kernels (translate.py). At exit, the file named by
 * $PTX_LAUNCH_LOG gains a line for each kernel that was launched: its name, its largest block, and
 * the most dynamic shared memory that it was given.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "tests/ptx/thread.h"
#include "tests/simt/gpu.h"

enum { MAX_KERNELS = 512, MAX_PARAMETER_BYTES = 4096 };

static struct kernel {
    const char *name;
    const void *stub; /* the host function that stands for the kernel */
    const struct ptx_kernel *code;
    bool has_opted_in;
    unsigned max_threads;
    size_t max_dynamic_bytes;
} kernels[MAX_KERNELS];
static int n_kernels;

/* What the emulator copies at a launch, and hands to each thread. */
struct closure {
    int kernel;
    uint32_t dynamic_bytes;
    char parameters[MAX_PARAMETER_BYTES];
};

/* The arguments between <<< and >>>. */
static _Thread_local struct configuration {
    dim3 grid, block;
    size_t dynamic_bytes;
    cudaStream_t stream;
} pushed;

/* The toolkit declares these only for C++, in crt/host_runtime.h and crt/device_functions.h. */
void **__cudaRegisterFatBinary(void *binary);
void __cudaRegisterFatBinaryEnd(void **module);
void __cudaUnregisterFatBinary(void **module);
char __cudaInitModule(void **module);
void __cudaRegisterFunction(void **module, const char *stub, char *device_function,
                            const char *name, int thread_limit, uint3 *thread, uint3 *block,
                            dim3 *block_size, dim3 *grid_size, int *warp_size);
void __cudaRegisterVar(void **module, char *variable, char *device_address, const char *name,
                       int is_extern, size_t size, int is_constant, int is_global);
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t dynamic_bytes,
                                     cudaStream_t stream);
cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *dynamic_bytes,
                                       cudaStream_t *stream);
cudaError_t __cudaGetKernel(const void **handle, const void *stub);
cudaError_t __cudaLaunchKernel(const void *handle, dim3 grid, dim3 block, void **arguments,
                               size_t dynamic_bytes, cudaStream_t stream);

/* Returns the library of translated kernels as the module's handle. */
void **__cudaRegisterFatBinary(void *binary)
{
    const char *path = getenv("PTX_KERNELS");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    if (!library)
        simt_gpu_abort("cannot load $PTX_KERNELS: %s", path ? dlerror() : "it is not set");
    return library;
}

void __cudaRegisterFatBinaryEnd(void **module)
{
}

void __cudaUnregisterFatBinary(void **module)
{
}

char __cudaInitModule(void **module)
{
    return true;
}

void __cudaRegisterFunction(void **module, const char *stub, char *device_function,
                            const char *name, int thread_limit, uint3 *thread, uint3 *block,
                            dim3 *block_size, dim3 *grid_size, int *warp_size)
{
    char symbol[1024];
    snprintf(symbol, sizeof symbol, "ptx_kernel_%s", name);
    const struct ptx_kernel *code = dlsym(module, symbol);
    if (!code)
        simt_gpu_abort("$PTX_KERNELS has no kernel %s", name);
    if (n_kernels == MAX_KERNELS)
        simt_gpu_abort("over %d kernels", MAX_KERNELS);
    kernels[n_kernels++] = (struct kernel){.name = name, .stub = stub, .code = code};
}

/* The translator accepts only variables that have an initialiser, which the host need not find. */
void __cudaRegisterVar(void **module, char *variable, char *device_address, const char *name,
                       int is_extern, size_t size, int is_constant, int is_global)
{
}

static struct kernel *find_kernel(const void *stub)
{
    for (int i = 0; i < n_kernels; i++)
        if (kernels[i].stub == stub)
            return &kernels[i];
    simt_gpu_abort("%p is not a registered kernel", stub);
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value)
{
    struct kernel *kernel = find_kernel(func);
    /* The tests of occupancy assume that shared memory may take all that it can from L1. */
    if (attr == cudaFuncAttributePreferredSharedMemoryCarveout &&
        value == cudaSharedmemCarveoutMaxShared)
        return cudaSuccess;
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize)
        simt_gpu_abort("attribute %d = %d of %s is not emulated", attr, value, kernel->name);

    SIMT_TRY(simt_launch_allow_shared(func, value));
    SIMT_LOCK();
    kernel->has_opted_in = true;
    return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t dynamic_bytes,
                                     cudaStream_t stream)
{
    pushed = (struct configuration){grid, block, dynamic_bytes, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *dynamic_bytes,
                                       cudaStream_t *stream)
{
    *grid = pushed.grid;
    *block = pushed.block;
    *dynamic_bytes = pushed.dynamic_bytes;
    *stream = pushed.stream;
    return cudaSuccess;
}

static void run_thread(const void *argument)
{
    const struct closure *closure = argument;
    ptx_thread_run(kernels[closure->kernel].code, closure->parameters, closure->dynamic_bytes);
}

/* Checks the limits that only the PTX shows. The emulator checks the others. */
static cudaError_t admit_launch(struct kernel *kernel, dim3 block, size_t dynamic_bytes)
{
    SIMT_LOCK();
    if (block.y != 1 || block.z != 1)
        simt_gpu_abort("only blocks of one dimension are emulated");
    if (block.x > (unsigned)kernel->code->max_threads)
        return simt_gpu_refuse(cudaErrorInvalidValue, "%u threads are over the launch bounds of %s",
                               block.x, kernel->name);
    size_t shared_bytes = kernel->code->sizes[PTX_SHARED] + dynamic_bytes;
    if (shared_bytes > (kernel->has_opted_in ? SIMT_MAX_SHARED : SIMT_DEFAULT_SHARED))
        return simt_gpu_refuse(cudaErrorInvalidValue, "%s cannot have %zu bytes of shared memory",
                               kernel->name, shared_bytes);
    kernel->max_threads = MAX(kernel->max_threads, block.x);
    kernel->max_dynamic_bytes = MAX(kernel->max_dynamic_bytes, dynamic_bytes);
    return cudaSuccess;
}

/* As in the driver, the size and place of each parameter come from the device code. */
cudaError_t cudaLaunchKernel(const void *func, dim3 grid, dim3 block, void **args, size_t sharedMem,
                             cudaStream_t stream)
{
    struct kernel *kernel = find_kernel(func);
    SIMT_TRY(admit_launch(kernel, block, sharedMem));

    struct closure closure = {.kernel = kernel - kernels, .dynamic_bytes = sharedMem};
    size_t size = kernel->code->sizes[PTX_PARAM];
    if (size > sizeof closure.parameters)
        simt_gpu_abort("%s has %zu bytes of parameters", kernel->name, size);
    for (int i = 0; i < kernel->code->n_parameters; i++) {
        struct ptx_parameter parameter = kernel->code->parameters[i];
        memcpy(closure.parameters + parameter.offset, args[i], parameter.size);
    }
    struct simt_launch launch = {func, run_thread, grid, block.x, sharedMem};
    return simt_launch_queue(&launch, &closure, offsetof(struct closure, parameters) + size,
                             stream);
}

/* CUDA 13's stubs launch by handle, and CUDA 12's call cudaLaunchKernel(). */
cudaError_t __cudaGetKernel(const void **handle, const void *stub)
{
    *handle = stub;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *handle, dim3 grid, dim3 block, void **arguments,
                               size_t dynamic_bytes, cudaStream_t stream)
{
    return cudaLaunchKernel(handle, grid, block, arguments, dynamic_bytes, stream);
}

__attribute__((destructor)) static void write_launch_log(void)
{
    const char *path = getenv("PTX_LAUNCH_LOG");
    if (!path)
        return;
    FILE *log = fopen(path, "a");
    if (!log)
        simt_gpu_abort("cannot write %s", path);
    for (const struct kernel *each = kernels; each < kernels + n_kernels; each++)
        if (each->max_threads)
            fprintf(log, "%s %u %zu\n", each->name, each->max_threads, each->max_dynamic_bytes);
    fclose(log);
}
