/* Barriers, shuffles, votes and reductions, on the emulator's scheduler. */
#include "tests/ptx/thread.h"

void ptx_block_barrier(int line)
{
    simt_block_barrier(ptx_thread_site(line));
}

void ptx_warp_barrier(uint32_t mask, int line)
{
    simt_warp_barrier(mask, ptx_thread_site(line));
}

/* The low bits of `control` bound the source lane, and bits 8 to 12 mask the lane's segment. */
uint32_t ptx_shuffle(enum ptx_shuffle mode, uint32_t value, uint32_t offset, uint32_t control,
                     uint32_t mask, bool *in_range, int line)
{
    int lane = ptx_thread_lane(), by = offset & 31, segment = control >> 8 & 31;
    int bound = (lane & segment) | (control & 31 & ~segment);
    const int sources[] = {[PTX_UP] = lane - by,
                           [PTX_DOWN] = lane + by,
                           [PTX_BFLY] = lane ^ by,
                           [PTX_IDX] = (lane & segment) | (by & ~segment)};
    *in_range = mode == PTX_UP ? sources[mode] >= bound : sources[mode] <= bound;
    return simt_warp_shuffle(mask, value, *in_range ? sources[mode] : lane, ptx_thread_site(line));
}

uint32_t ptx_ballot(bool vote, uint32_t mask, int line)
{
    return simt_warp_ballot(mask, vote, ptx_thread_site(line));
}

int64_t ptx_reduce(enum ptx_reduction operation, int64_t value, uint32_t mask, int line)
{
    if (ptx_ballot(true, mask, line) != UINT32_MAX)
        ptx_thread_abort(line, "redux is emulated only for all 32 lanes");
    for (unsigned distance = 1; distance < SIMT_WARP_SIZE; distance *= 2) {
        int64_t other =
            simt_warp_shuffle(mask, value, ptx_thread_lane() ^ distance, ptx_thread_site(line));
        value = operation == PTX_ADD   ? value + other
                : operation == PTX_MIN ? MIN(value, other)
                                       : MAX(value, other);
    }
    return value;
}
