/*
 * Allocations, copies and fills.
 *
 * Device memory is one arena, so that one mprotect() opens or closes all of it. Each allocation has
 * a red zone of NaN on both sides: any build detects a write there, and ASan a read too.
 */
#include "tests/simt/memory.h"

#include <string.h>
#include <sys/mman.h>

#include "common/base/list.h"
#include "tests/simt/gpu.h"
#include "tests/simt/sanitizer.h"
#include "tests/simt/stream.h"

#define ARENA_SIZE ((size_t)16 << 30)
enum { ALIGNMENT = 256, RED_ZONE = 1024, HUGE_PAGE = 2 << 20 };

struct allocation {
    struct list link;
    char *start;
    size_t size;
    int device;
};

static struct {
    char *arena;
    size_t extent; /* of the arena that was ever used, in whole huge pages */
    size_t used;
    struct list device, pinned; /* the first is sorted by address */
} memory = {.device = {&memory.device, &memory.device}, .pinned = {&memory.pinned, &memory.pinned}};

static void protect(int protection)
{
    if (memory.extent && mprotect(memory.arena, memory.extent, protection) < 0)
        simt_gpu_abort("cannot change the protection of device memory");
}

/* Not memset, which TSan would shadow with several times the size of a KV pool. */
static void fill_with_nan(char *start, const char *end)
{
    for (volatile uint64_t *word = (uint64_t *)start; (const char *)word < end; word++)
        *word = UINT64_MAX;
}

static bool holds_nan(const char *start, const char *end)
{
    uint64_t all = UINT64_MAX;
    for (; (uintptr_t)start % sizeof all; start++)
        all &= (uint8_t)*start | ~(uint64_t)UINT8_MAX;
    for (; start < end; start += sizeof all)
        all &= *(const uint64_t *)start;
    return all == UINT64_MAX;
}

static char *red_zone_end(const struct allocation *allocation)
{
    return allocation->start + ROUND_UP(allocation->size, ALIGNMENT) + RED_ZONE;
}

void simt_memory_open(void)
{
    protect(PROT_READ | PROT_WRITE);
}

void simt_memory_close(void)
{
    list_for_each (struct allocation, each, &memory.device, link) {
        if (!holds_nan(each->start - RED_ZONE, each->start) ||
            !holds_nan(each->start + each->size, red_zone_end(each)))
            simt_gpu_abort("overrun: a kernel wrote outside the %zu bytes at %p", each->size,
                           each->start);
    }
    protect(PROT_NONE);
}

bool simt_memory_is_device(const void *address)
{
    return (uintptr_t)address - (uintptr_t)memory.arena < memory.extent;
}

static struct allocation *find(const struct list *allocations, const void *start, size_t size)
{
    list_for_each (struct allocation, each, allocations, link) {
        size_t offset = (uintptr_t)start - (uintptr_t)each->start;
        if (offset < each->size && size <= each->size - offset)
            return each;
    }
    return NULL;
}

cudaError_t simt_memory_check(const void *start, size_t size, int device, const char *what)
{
    const struct allocation *allocation = find(&memory.device, start, size);
    if (size && (!allocation || allocation->device != device))
        return simt_gpu_refuse(cudaErrorInvalidValue,
                               "%s: %zu bytes at %p are not within an allocation on device %d",
                               what, size, start, device);
    return cudaSuccess;
}

static size_t free_bytes(void)
{
    size_t total = MIN((size_t)simt_gpu.settings.memory_mib << 20, ARENA_SIZE / 2);
    return total - MIN(total, memory.used);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    SIMT_LOCK();
    SIMT_TRY(simt_gpu_check());
    *free = free_bytes();
    *total = (size_t)simt_gpu.settings.memory_mib << 20;
    return cudaSuccess;
}

static void reserve_arena(void)
{
    char *start = mmap(NULL, ARENA_SIZE + HUGE_PAGE, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        simt_gpu_abort("cannot reserve addresses for device memory");
    memory.arena = start + -(uintptr_t)start % HUGE_PAGE;
    /* Huge pages, because mprotect() takes time for each page. */
    madvise(memory.arena, ARENA_SIZE, MADV_HUGEPAGE);
}

static struct allocation *record(struct list *place, char *start, size_t size)
{
    struct allocation *allocation = simt_gpu_allocate(sizeof *allocation);
    *allocation = (struct allocation){.start = start, .size = size, .device = simt_gpu_device()};
    list_insert_before(place, &allocation->link);
    simt_gpu.counters.n_allocations++;
    simt_gpu.counters.n_live_allocations++;
    return allocation;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    SIMT_LOCK();
    SIMT_TRY(simt_gpu_check());
    SIMT_TRY(simt_stream_forbid_capture("cudaMalloc"));
    if (!size) {
        *devPtr = NULL;
        return cudaSuccess;
    }
    if (size > free_bytes())
        return simt_gpu_fail(cudaErrorMemoryAllocation);
    if (!memory.arena)
        reserve_arena();

    size_t span = RED_ZONE + ROUND_UP(size, ALIGNMENT) + RED_ZONE;
    char *gap = memory.arena;
    struct list *place = &memory.device;
    list_for_each (struct allocation, each, &memory.device, link) {
        if (gap + span <= each->start - RED_ZONE) {
            place = &each->link;
            break;
        }
        gap = red_zone_end(each);
    }
    size_t end = gap + span - memory.arena;
    if (end > ARENA_SIZE)
        return simt_gpu_fail(cudaErrorMemoryAllocation);

    memory.extent = MAX(memory.extent, ROUND_UP(end, HUGE_PAGE));
    memory.used += ROUND_UP(size, ALIGNMENT);
    *devPtr = record(place, gap + RED_ZONE, size)->start;
    protect(PROT_READ | PROT_WRITE);
    fill_with_nan(gap, gap + span);
    protect(PROT_NONE);
    IF_LINKED(__asan_poison_memory_region, gap, span);
    IF_LINKED(__asan_unpoison_memory_region, *devPtr, size);
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    SIMT_LOCK();
    SIMT_TRY(simt_gpu_check());
    SIMT_TRY(simt_stream_forbid_capture("cudaMallocHost"));
    size = MAX(size, 1);
    if (posix_memalign(ptr, ALIGNMENT, size))
        return simt_gpu_fail(cudaErrorMemoryAllocation);
    memset(*ptr, SIMT_NAN_BYTE, size);
    record(&memory.pinned, *ptr, size);
    simt_gpu.counters.pinned_bytes += (int64_t)size;
    return cudaSuccess;
}

/* Waits for the device first, as the real calls do. It frees even after a sticky error. */
static cudaError_t release(struct list *allocations, void *start, const char *call)
{
    SIMT_LOCK();
    SIMT_TRY(simt_stream_forbid_capture(call));
    if (!start)
        return simt_gpu_check();
    struct allocation *allocation = find(allocations, start, 0);
    if (!allocation || allocation->start != start)
        return simt_gpu_refuse(cudaErrorInvalidValue, "%s: %p is not its to free", call, start);

    simt_stream_run_all();
    if (allocations == &memory.pinned) {
        free(start);
        simt_gpu.counters.pinned_bytes -= (int64_t)allocation->size;
    } else {
        memory.used -= ROUND_UP(allocation->size, ALIGNMENT);
        IF_LINKED(__asan_poison_memory_region, start, allocation->size);
    }
    list_remove(&allocation->link);
    free(allocation);
    simt_gpu.counters.n_live_allocations--;
    return simt_gpu_check();
}

cudaError_t cudaFree(void *devPtr)
{
    return release(&memory.device, devPtr, "cudaFree");
}

cudaError_t cudaFreeHost(void *ptr)
{
    return release(&memory.pinned, ptr, "cudaFreeHost");
}

struct copy {
    void *to;
    const void *from; /* or NULL to copy from `staged` */
    size_t size;
    char staged[];
};

static void run_copy(const void *arguments)
{
    const struct copy *copy = arguments;
    memcpy(copy->to, copy->from ? copy->from : copy->staged, copy->size);
}

static cudaError_t check_side(const void *start, size_t size, bool on_device, cudaStream_t stream)
{
    if (on_device)
        return simt_memory_check(start, size, simt_stream_device(stream), "cudaMemcpyAsync");
    if (!start || simt_memory_is_device(start))
        return simt_gpu_refuse(cudaErrorInvalidValue, "cudaMemcpyAsync: %p is not host memory",
                               start);
    if (find(&memory.pinned, start, size))
        return cudaSuccess;
    if (find(&memory.pinned, start, 0))
        return simt_gpu_refuse(cudaErrorInvalidValue,
                               "cudaMemcpyAsync: %zu bytes at %p overrun pinned memory", size,
                               start);
    if (simt_stream_is_capturing(stream))
        return simt_gpu_refuse(cudaErrorStreamCaptureUnsupported,
                               "cudaMemcpyAsync: a graph cannot stage pageable memory");
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    SIMT_LOCK();
    SIMT_TRY(simt_stream_check(stream));
    bool up = kind == cudaMemcpyHostToDevice, down = kind == cudaMemcpyDeviceToHost;
    if (!up && !down && kind != cudaMemcpyDeviceToDevice)
        return simt_gpu_refuse(cudaErrorInvalidMemcpyDirection, "copy kind %d is not emulated",
                               kind);
    if (!count)
        return cudaSuccess;
    SIMT_TRY(check_side(dst, count, !down, stream));
    SIMT_TRY(check_side(src, count, !up, stream));
    if ((uintptr_t)dst < (uintptr_t)src + count && (uintptr_t)src < (uintptr_t)dst + count)
        simt_gpu_abort("cudaMemcpyAsync: the source and the destination overlap");

    bool staged = up && !find(&memory.pinned, src, count);
    enum simt_work_kind work = up ? SIMT_UPLOAD : down ? SIMT_DOWNLOAD : SIMT_OTHER;
    struct copy *copy =
        simt_stream_add(stream, work, run_copy, sizeof *copy + (staged ? count : 0));
    *copy = (struct copy){.to = dst, .from = staged ? NULL : src, .size = count};
    simt_gpu.counters.n_pageable_uploads += staged;
    if (staged)
        memcpy(copy->staged, src, count);
    return cudaSuccess;
}

struct fill {
    void *to;
    int byte;
    size_t size;
};

static void run_fill(const void *arguments)
{
    const struct fill *fill = arguments;
    memset(fill->to, fill->byte, fill->size);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    SIMT_LOCK();
    SIMT_TRY(simt_stream_check(stream));
    SIMT_TRY(simt_memory_check(devPtr, count, simt_stream_device(stream), "cudaMemsetAsync"));
    struct fill *fill = simt_stream_add(stream, SIMT_OTHER, run_fill, sizeof *fill);
    *fill = (struct fill){.to = devPtr, .byte = value, .size = count};
    return cudaSuccess;
}
