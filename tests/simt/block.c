/*
 * The scheduler of one block's threads.
 *
 * In a round, each live lane of one warp runs until it returns, or has to wait for its warp or its
 * block. A warp runs round after round until it reaches __syncthreads(), and only then does the
 * next warp start. That is the most lopsided legal schedule, and so the likeliest to expose a
 * missing barrier.
 */
#include "tests/simt/block.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/random.h"
#include "tests/simt/async.h"
#include "tests/simt/fibre.h"
#include "tests/simt/gpu.h"
#include "tests/simt/sanitizer.h"

enum { MAX_WARPS = SIMT_MAX_THREADS / SIMT_WARP_SIZE, SHARED_AREA = 128 << 10 };

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

static struct {
    struct simt_fibre host, threads[SIMT_MAX_THREADS];
    int n_fibres;
    char *shared_end;
    uint64_t n_draws;

    const struct simt_launch *launch;
    const void *closure;
    char *shared;

    int n_warps;
    uint32_t live[MAX_WARPS];
    uint8_t warp_order[MAX_WARPS], lane_order[SIMT_WARP_SIZE];
    int warp_position, lane_position;

    /* The call that this round's lanes wait at, and the block's barrier. Line 0 means none yet. */
    struct simt_site round_site, barrier_site;
    bool warp_sync;
    uint32_t arrived, synced;
    unsigned turn, barrier_turn;
} block;

/*
 * Addresses on which TSan is told of happens-before edges. Barriers alternate between two, so that
 * a thread which runs ahead does not publish its writes from after the barrier.
 */
static struct {
    uint64_t start, end, barrier[2], warp_sync[MAX_WARPS][2];
} edges;

void simt_block_abort(const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    simt_gpu_abort("%s, in thread %u of block (%u, %u, %u)", cause, threadIdx.x, blockIdx.x,
                   blockIdx.y, blockIdx.z);
}

static uint64_t draw(uint64_t bound)
{
    return random_at(simt_gpu.settings.seed, block.n_draws++) % bound;
}

static void arrange(uint8_t *order, int n)
{
    for (int i = 0; i < n; i++) {
        order[i] = simt_gpu.settings.order == SIMT_REVERSE ? n - 1 - i : i;
        if (simt_gpu.settings.order == SIMT_SHUFFLED) {
            uint64_t other = draw(i + 1);
            order[i] = order[other];
            order[other] = i;
        }
    }
}

static void restart_schedule(void)
{
    arrange(block.warp_order, block.n_warps);
    arrange(block.lane_order, SIMT_WARP_SIZE);
    block.warp_position = block.lane_position = 0;
}

/* Returns whether any thread is left. */
static bool end_round(void)
{
    block.lane_position = block.round_site.line = 0;
    if (block.warp_sync) {
        block.warp_sync = false;
        block.synced = block.arrived;
        block.arrived = 0;
        block.turn ^= 1;
        return true;
    }
    if (++block.warp_position < block.n_warps)
        return true;
    if (!block.barrier_site.line)
        return false;
    block.barrier_site.line = 0;
    block.barrier_turn ^= 1;
    restart_schedule();
    return true;
}

static struct simt_fibre *choose_next(void)
{
    do {
        unsigned warp = block.warp_order[block.warp_position];
        while (block.lane_position < SIMT_WARP_SIZE) {
            unsigned lane = block.lane_order[block.lane_position++];
            if (block.live[warp] >> lane & 1) {
                threadIdx.x = warp * SIMT_WARP_SIZE + lane;
                return &block.threads[threadIdx.x];
            }
        }
    } while (end_round());
    return &block.host;
}

static void wait_at(void *edge)
{
    struct simt_fibre *self = &block.threads[threadIdx.x];
    IF_LINKED(__tsan_release, edge);
    simt_fibre_switch(self, choose_next());
    IF_LINKED(__tsan_acquire, edge);
}

static void agree(struct simt_site *agreed, struct simt_site site)
{
    if (agreed->line && agreed->line != site.line)
        simt_block_abort("divergent barrier: waiting at %s:%d while others wait at %s:%d",
                         site.file, site.line, agreed->file, agreed->line);
    *agreed = site;
}

void simt_block_barrier(struct simt_site site)
{
    agree(&block.round_site, site);
    agree(&block.barrier_site, site);
    wait_at(&edges.barrier[block.barrier_turn]);
}

unsigned simt_block_turn(void)
{
    return block.turn;
}

uint32_t simt_block_sync_warp(struct simt_site site)
{
    agree(&block.round_site, site);
    block.warp_sync = true;
    block.arrived |= 1U << threadIdx.x % SIMT_WARP_SIZE;
    wait_at(&edges.warp_sync[threadIdx.x / SIMT_WARP_SIZE][block.turn]);
    return block.synced;
}

void *simt_block_shared(void)
{
    return block.shared;
}

static void thread_main(void)
{
    unsigned index = threadIdx.x;
    simt_fibre_arrive(&block.threads[index]);
    for (;;) {
        IF_LINKED(__tsan_acquire, &edges.start);
        block.launch->call(block.closure);
        simt_async_forget();
        block.live[index / SIMT_WARP_SIZE] &= ~(1U << index % SIMT_WARP_SIZE);
        /* A thread that has returned counts as having arrived at every later barrier. */
        IF_LINKED(__tsan_release, &edges.barrier[block.barrier_turn]);
        IF_LINKED(__tsan_release, &edges.end);
        simt_fibre_switch(&block.threads[index], choose_next());
    }
}

static void run_block(void)
{
    for (int warp = 0; warp < block.n_warps; warp++) {
        int n_lanes = MIN(block.launch->n_threads - warp * SIMT_WARP_SIZE, SIMT_WARP_SIZE);
        block.live[warp] = UINT32_MAX >> (SIMT_WARP_SIZE - n_lanes);
    }
    memset(block.shared, SIMT_NAN_BYTE, block.launch->shared_bytes);
    restart_schedule();
    IF_LINKED(__tsan_release, &edges.start);
    simt_fibre_switch(&block.host, choose_next());
    IF_LINKED(__tsan_acquire, &edges.end);
}

/* Dynamic shared memory ends where unmapped memory begins, so that any build sees an overrun. */
static void place_shared(size_t size)
{
    if (!block.shared_end) {
        char *area = mmap(NULL, 2 * SHARED_AREA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (area == MAP_FAILED || mprotect(area, SHARED_AREA, PROT_READ | PROT_WRITE) < 0)
            simt_gpu_abort("no memory for shared memory");
        block.shared_end = area + SHARED_AREA;
    }
    block.shared = block.shared_end - ROUND_UP(size, sizeof(uint4));
    IF_LINKED(__asan_poison_memory_region, block.shared_end - SHARED_AREA, SHARED_AREA);
    IF_LINKED(__asan_unpoison_memory_region, block.shared, size);
}

void simt_block_run_all(const struct simt_launch *launch, const void *closure)
{
    while (block.n_fibres < launch->n_threads)
        simt_fibre_create(&block.threads[block.n_fibres++], thread_main);
    simt_fibre_adopt(&block.host);
    place_shared(launch->shared_bytes);
    block.launch = launch;
    block.closure = closure;
    block.n_warps = DIV_UP(launch->n_threads, SIMT_WARP_SIZE);
    block.n_draws = 0; /* a launch's order depends on the seed alone */
    blockDim = (dim3){launch->n_threads, 1, 1};
    gridDim = launch->grid;

    enum simt_order order = simt_gpu.settings.order;
    uint64_t n = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
    uint64_t first = order == SIMT_SHUFFLED ? draw(n) : 0;
    for (uint64_t i = 0; i < n; i++) {
        uint64_t at = order == SIMT_REVERSE ? n - 1 - i : (first + i) % n;
        blockIdx = (uint3){at % gridDim.x, at / gridDim.x % gridDim.y, at / gridDim.x / gridDim.y};
        run_block();
    }
}
