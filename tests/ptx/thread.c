/*
 * A thread's view of the machine: its coordinates, the state spaces, and its cp.async queue.
 *
 * Shared and local memory start as NaN in every block. A generic address is a host pointer.
 */
#include "tests/ptx/thread.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tests/simt/gpu.h"
#include "tests/simt/memory.h"

enum { MAX_LOCAL_BYTES = 1024, MAX_COPIES = 256, MAX_COPY_BYTES = 16 };

static const char *const space_names[] = {
    [PTX_SHARED] = "shared", [PTX_LOCAL] = "local",   [PTX_PARAM] = "param",
    [PTX_CONST] = "const",   [PTX_GLOBAL] = "global", [PTX_GENERIC] = "generic"};

static struct {
    const struct ptx_kernel *kernel;
    const char *starts[PTX_N_WINDOWS];
    uint32_t sizes[PTX_N_WINDOWS];
    unsigned n_started; /* threads */
    _Alignas(16) char shared[SIMT_MAX_SHARED];
    _Alignas(16) char local[SIMT_MAX_THREADS][MAX_LOCAL_BYTES];
} block;

/* For each thread, a ring of the copies that it has started and not yet waited for. */
static struct queue {
    unsigned n_started, n_done, n_groups;
} queues[SIMT_MAX_THREADS];

static struct copy {
    char bytes[MAX_COPY_BYTES];
    void *to;
    unsigned size, group;
} copies[MAX_COPIES][SIMT_MAX_THREADS];

static void start_block(const struct ptx_kernel *kernel, const void *parameters,
                        uint32_t dynamic_bytes)
{
    block.kernel = kernel;
    block.starts[PTX_SHARED] = block.shared;
    block.starts[PTX_PARAM] = parameters;
    block.starts[PTX_CONST] = (const char *)kernel->constants;
    memcpy(block.sizes, kernel->sizes, sizeof block.sizes);
    block.sizes[PTX_SHARED] += dynamic_bytes;
    if (block.sizes[PTX_SHARED] > sizeof block.shared || block.sizes[PTX_LOCAL] > MAX_LOCAL_BYTES)
        simt_block_abort("a kernel of %s has too much shared or local memory", kernel->file);
    memset(block.shared, SIMT_NAN_BYTE, block.sizes[PTX_SHARED]);
}

void ptx_thread_run(const struct ptx_kernel *kernel, const void *parameters, uint32_t dynamic_bytes)
{
    /* The emulator starts all of one block's threads before any of the next block's. */
    if (block.n_started == 0)
        start_block(kernel, parameters, dynamic_bytes);
    block.n_started = (block.n_started + 1) % blockDim.x;

    if (block.sizes[PTX_LOCAL])
        memset(block.local[threadIdx.x], SIMT_NAN_BYTE, block.sizes[PTX_LOCAL]);
    queues[threadIdx.x] = (struct queue){0};
    kernel->run_thread();
}

struct simt_site ptx_thread_site(int line)
{
    return (struct simt_site){block.kernel->file, line};
}

void ptx_thread_abort(int line, const char *format, ...)
{
    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    simt_block_abort("%s:%d: %s", block.kernel->file, line, cause);
}

void ptx_trap(int line)
{
    ptx_thread_abort(line, "trap");
}

uint32_t ptx_coordinate(enum ptx_coordinate which, int axis)
{
#define ON_AXIS(vector) (axis == 0 ? (vector).x : axis == 1 ? (vector).y : (vector).z)
    switch (which) {
    case PTX_TID:
        return ON_AXIS(threadIdx);
    case PTX_NTID:
        return ON_AXIS(blockDim);
    case PTX_CTAID:
        return ON_AXIS(blockIdx);
    default:
        return ON_AXIS(gridDim);
    }
}

static uintptr_t start_of(enum ptx_space space)
{
    if (space >= PTX_GLOBAL)
        return 0;
    return (uintptr_t)(space == PTX_LOCAL ? block.local[threadIdx.x] : block.starts[space]);
}

uint64_t ptx_to_generic(enum ptx_space space, uint64_t address)
{
    return address + start_of(space);
}

uint64_t ptx_from_generic(enum ptx_space space, uint64_t address)
{
    return address - start_of(space);
}

/* The window that holds a generic address, or else PTX_GLOBAL. */
static enum ptx_space space_of(uint64_t address)
{
    enum ptx_space space = 0;
    while (space < PTX_GLOBAL && ptx_from_generic(space, address) >= block.sizes[space])
        space++;
    return space;
}

static inline void *locate(enum ptx_space space, uint64_t address, unsigned size, bool writes,
                           int line)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a register holds a pointer as an integer.
    void *pointer = (void *)(uintptr_t)ptx_to_generic(space, address);
    if (space >= PTX_GLOBAL && !simt_memory_is_device(pointer)) {
        /* A kernel's read-only global variables are kept with its constants. */
        enum ptx_space window = space_of(address);
        if (window == PTX_GLOBAL || (space == PTX_GLOBAL && window != PTX_CONST))
            ptx_thread_abort(line, "%p is not device memory", pointer);
        space = window;
        address = ptx_from_generic(window, address);
    }
    if (address & (size - 1))
        ptx_thread_abort(line, "misaligned %s address %#" PRIx64 " for %u bytes",
                         space_names[space], address, size);
    if (space < PTX_GLOBAL &&
        (address >= block.sizes[space] || address + size > block.sizes[space]))
        ptx_thread_abort(line, "address %#" PRIx64 " is beyond the %u bytes of %s memory", address,
                         block.sizes[space], space_names[space]);
    if (writes && (space == PTX_PARAM || space == PTX_CONST))
        ptx_thread_abort(line, "%s memory is read-only", space_names[space]);
    return pointer;
}

const void *ptx_read(enum ptx_space space, uint64_t address, unsigned size, int line)
{
    return locate(space, address, size, false, line);
}

void *ptx_write(enum ptx_space space, uint64_t address, unsigned size, int line)
{
    return locate(space, address, size, true, line);
}

/* A copy lands at the last moment that is legal, and its destination holds NaN until then. */
void ptx_copy_start(uint32_t to, uint64_t from, unsigned size, unsigned n_read, int line)
{
    struct queue *queue = &queues[threadIdx.x];
    if (n_read > size)
        ptx_thread_abort(line, "cp.async reads %u of %u bytes", n_read, size);
    if (queue->n_started - queue->n_done == MAX_COPIES)
        ptx_thread_abort(line, "over %d cp.async copies in flight", MAX_COPIES);

    struct copy *copy = &copies[queue->n_started++ % MAX_COPIES][threadIdx.x];
    *copy = (struct copy){
        .to = ptx_write(PTX_SHARED, to, size, line), .size = size, .group = queue->n_groups};
    if (n_read) {
        const void *source = ptx_read(PTX_GLOBAL, from, size, line);
        if (size == MAX_COPY_BYTES)
            simt_async_check_global(source); /* It counts the read, for simt_count_reads(). */
        memcpy(copy->bytes, source, n_read);
    }
    memset(copy->to, SIMT_NAN_BYTE, size);
}

void ptx_copy_commit(void)
{
    queues[threadIdx.x].n_groups++;
}

void ptx_copy_wait(unsigned n_groups)
{
    struct queue *queue = &queues[threadIdx.x];
    for (; queue->n_done < queue->n_started; queue->n_done++) {
        const struct copy *copy = &copies[queue->n_done % MAX_COPIES][threadIdx.x];
        if (copy->group + n_groups >= queue->n_groups)
            break;
        memcpy(copy->to, copy->bytes, copy->size);
    }
}
