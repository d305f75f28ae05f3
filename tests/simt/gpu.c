/* The emulated machine: its settings, the CUDA calls that describe it, and its error state. */
#include "tests/simt/gpu.h"

#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tests/simt/block.h"

struct simt_gpu simt_gpu = {
    .settings = {.n_devices = 1,
                 .driver_version = CUDART_VERSION,
                 .capability = 86,
                 .n_sms = 4,
                 .memory_mib = 256,
                 .fail_after = -1},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local cudaError_t last_error;
static _Thread_local int current_device;

static PRINTF(1, 0) void say(const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    fprintf(stderr, "simt: %s\n", text);
}

void simt_gpu_abort(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    abort();
}

cudaError_t simt_gpu_fail(cudaError_t error)
{
    return last_error = error;
}

cudaError_t simt_gpu_refuse(cudaError_t error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    return simt_gpu_fail(error);
}

void *simt_gpu_allocate(size_t size)
{
    void *memory = calloc(1, MAX(size, 1));
    if (!memory)
        simt_gpu_abort("out of host memory");
    return memory;
}

static void read_number(const char *variable, int *number)
{
    const char *text = getenv(variable);
    if (!text)
        return;
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < -1 || value > INT_MAX)
        simt_gpu_abort("%s is '%s', which is not a number in range", variable, text);
    *number = (int)value;
}

static void read_order(enum simt_order *order)
{
    static const char *const names[] = {
        [SIMT_FORWARD] = "forward", [SIMT_REVERSE] = "reverse", [SIMT_SHUFFLED] = "shuffled"};
    const char *text = getenv("SIMT_ORDER");
    if (!text)
        return;
    for (*order = 0; *order < ARRAY_SIZE(names); ++*order)
        if (strcmp(text, names[*order]) == 0)
            return;
    simt_gpu_abort("SIMT_ORDER is '%s', not forward, reverse or shuffled", text);
}

static void read_environment(void)
{
    struct simt_settings *settings = &simt_gpu.settings;
    read_order(&settings->order);
    read_number("SIMT_SEED", &settings->seed);
    read_number("SIMT_N_DEVICES", &settings->n_devices);
    read_number("SIMT_DRIVER_VERSION", &settings->driver_version);
    read_number("SIMT_CAPABILITY", &settings->capability);
    read_number("SIMT_N_SMS", &settings->n_sms);
    read_number("SIMT_MEMORY_MIB", &settings->memory_mib);
    read_number("SIMT_FAIL_AFTER", &settings->fail_after);
    read_number("SIMT_GEMM_BREAKS_CAPTURE", &settings->gemm_breaks_capture);
}

bool simt_gpu_lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_environment);
    pthread_mutex_lock(&lock);
    return true;
}

void simt_gpu_unlock(const bool *locked)
{
    pthread_mutex_unlock(&lock);
}

struct simt_settings simt_get_settings(void)
{
    SIMT_LOCK();
    return simt_gpu.settings;
}

void simt_set_settings(struct simt_settings settings)
{
    SIMT_LOCK();
    simt_gpu.settings = settings;
    simt_gpu.sticky = last_error = cudaSuccess;
}

struct simt_counters simt_get_counters(void)
{
    SIMT_LOCK();
    return simt_gpu.counters;
}

void simt_gpu_load_kernel(uintptr_t kernel)
{
    static uintptr_t loaded[1024];
    int64_t *n = &simt_gpu.counters.n_loaded_kernels;
    for (int i = 0; i < *n; i++)
        if (loaded[i] == kernel)
            return;
    if (*n == ARRAY_SIZE(loaded))
        simt_gpu_abort("too many kernels were loaded");
    loaded[(*n)++] = kernel;
}

void simt_unload_kernels(void)
{
    SIMT_LOCK();
    simt_gpu.counters.n_loaded_kernels = 0;
}

int simt_gpu_device(void)
{
    return current_device;
}

cudaError_t simt_gpu_check(void)
{
    /* Any driver of the runtime's major version will do. */
    if (simt_gpu.settings.driver_version / 1000 < CUDART_VERSION / 1000)
        return simt_gpu_fail(cudaErrorInsufficientDriver);
    if (simt_gpu.settings.n_devices < 1)
        return simt_gpu_fail(cudaErrorNoDevice);
    return simt_gpu.sticky ? simt_gpu_fail(simt_gpu.sticky) : cudaSuccess;
}

static cudaError_t check_device(int device)
{
    SIMT_TRY(simt_gpu_check());
    bool exists = device >= 0 && device < simt_gpu.settings.n_devices;
    return exists ? cudaSuccess : simt_gpu_fail(cudaErrorInvalidDevice);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    SIMT_LOCK();
    cudaError_t error = simt_gpu_check();
    if (error != cudaErrorInsufficientDriver)
        *count = simt_gpu.settings.n_devices;
    return error;
}

cudaError_t cudaSetDevice(int device)
{
    SIMT_LOCK();
    SIMT_TRY(check_device(device));
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = simt_get_settings().driver_version;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    SIMT_LOCK();
    SIMT_TRY(check_device(device));
    *prop = (struct cudaDeviceProp){
        .name = "Emulated card",
        .major = simt_gpu.settings.capability / 10,
        .minor = simt_gpu.settings.capability % 10,
        .multiProcessorCount = simt_gpu.settings.n_sms,
        .totalGlobalMem = (size_t)simt_gpu.settings.memory_mib << 20,
        .warpSize = SIMT_WARP_SIZE,
        .maxThreadsPerBlock = SIMT_MAX_THREADS,
        .maxThreadsPerMultiProcessor = 1536,
        .sharedMemPerBlock = SIMT_DEFAULT_SHARED,
        .sharedMemPerBlockOptin = SIMT_MAX_SHARED,
        .sharedMemPerMultiprocessor = 100 << 10,
    };
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    SIMT_LOCK();
    cudaError_t error = simt_gpu.sticky ? simt_gpu.sticky : last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    static const char *const texts[] = {
        [cudaSuccess] = "no error",
        [cudaErrorInvalidValue] = "invalid argument",
        [cudaErrorMemoryAllocation] = "out of memory",
        [cudaErrorInvalidConfiguration] = "invalid launch configuration",
        [cudaErrorInvalidMemcpyDirection] = "invalid copy direction",
        [cudaErrorInsufficientDriver] = "the driver is missing or too old",
        [cudaErrorNoDevice] = "no device",
        [cudaErrorInvalidDevice] = "invalid device ordinal",
        [cudaErrorNoKernelImageForDevice] = "no kernel image for the device",
        [cudaErrorInvalidResourceHandle] = "invalid resource handle",
        [cudaErrorIllegalState] = "illegal state",
        [cudaErrorNotReady] = "not ready",
        [cudaErrorIllegalAddress] = "an illegal memory access was encountered",
        [cudaErrorStreamCaptureUnsupported] = "not permitted during capture",
        [cudaErrorStreamCaptureInvalidated] = "an earlier error spoilt the capture",
        [cudaErrorStreamCaptureWrongThread] = "another thread began the capture",
    };
    return error < ARRAY_SIZE(texts) && texts[error] ? texts[error] : "unknown error";
}
