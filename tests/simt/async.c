/* cp.async: a queue for each thread, from which a copy lands at the last moment that is legal. */
#include "tests/simt/async.h"

#include "tests/simt/block.h"
#include "tests/simt/memory.h"
#include "tests/simt/simt.h"

enum { MAX_IN_FLIGHT = 256 };

static struct queue {
    unsigned n_started, n_taken, n_groups;
} queues[SIMT_MAX_THREADS];

static struct simt_copy copies[MAX_IN_FLIGHT][SIMT_MAX_THREADS];

static struct counted {
    uintptr_t start;
    size_t n;
    int *counts;
} counted;

void simt_count_reads(const void *start, size_t n, int *counts)
{
    counted = (struct counted){(uintptr_t)start, n, counts};
}

void simt_async_check_shared(const void *address, const char *instruction)
{
    if ((uintptr_t)address % sizeof(uint4))
        simt_block_abort("misaligned shared address %p in %s", address, instruction);
    if (simt_memory_is_device(address))
        simt_block_abort("%s needs shared memory, and %p is global", instruction, address);
}

void simt_async_check_global(const void *address)
{
    if ((uintptr_t)address % sizeof(uint4))
        simt_block_abort("misaligned global address %p in cp.async", address);
    if (!simt_memory_is_device(address))
        simt_block_abort("cp.async needs global memory, and %p is not", address);
    size_t index = ((uintptr_t)address - counted.start) / sizeof(uint4);
    if (index < counted.n)
        counted.counts[index]++;
}

void simt_async_start(void *to, uint4 bytes)
{
    struct queue *queue = &queues[threadIdx.x];
    if (queue->n_started - queue->n_taken == MAX_IN_FLIGHT)
        simt_block_abort("over %d cp.async copies in flight", MAX_IN_FLIGHT);
    copies[queue->n_started++ % MAX_IN_FLIGHT][threadIdx.x] =
        (struct simt_copy){.bytes = bytes, .to = to, .group = queue->n_groups};
}

void simt_async_commit(void)
{
    queues[threadIdx.x].n_groups++;
}

const struct simt_copy *simt_async_take(unsigned n_groups)
{
    struct queue *queue = &queues[threadIdx.x];
    const struct simt_copy *oldest = &copies[queue->n_taken % MAX_IN_FLIGHT][threadIdx.x];
    if (queue->n_taken == queue->n_started || oldest->group + n_groups >= queue->n_groups)
        return NULL;
    queue->n_taken++;
    return oldest;
}

void simt_async_forget(void)
{
    queues[threadIdx.x] = (struct queue){0};
}
