/*
 * How attention's work is cut up, for the kernels and for the host code that plans their launches.
 *
 * A segment is a range of keys that gets a softmax of its own. Segments lie at absolute positions,
 * so they are part of the arithmetic: moving one changes the bits of a reply.
 *
 * A segment is the least that a block can take, which favours short ones. But each costs a partial
 * result to store and to merge serially, which favours few. So both their length and their number
 * grow as the square root of the context:
 *
 *   positions below    2k    8k   32k   128k   512k
 *   segment length    128   256   512   1024   2048
 *   segments so far    16    40    88    184    376
 */
#pragma once

#include "kernels/formats/format.h"

enum {
    SEGMENT_KEYS_MIN = 128,
    SEGMENT_GROWTH_START = 2048,
    DECODE_QUERIES = 16,       /* in a block of the decode kernel: the rows of one mma */
    PREFILL_VALUES = 64 * 128, /* queries times channels that fit in a block's registers */
    PARTIAL_TAIL = 8, /* floats after a partial's accumulators: the max, the sum and alignment */
};

/* The length of the segment that holds `position`. The segment starts at a multiple of that. */
HOST_DEVICE int segment_length(int position)
{
    int length = SEGMENT_KEYS_MIN;
    for (int rest = position / SEGMENT_GROWTH_START; rest > 0; rest /= 4)
        length *= 2;
    return length;
}

/* The first position of the next segment. */
HOST_DEVICE int segment_end(int position)
{
    return (position | (segment_length(position) - 1)) + 1;
}

/* A head is padded with zeros to 64, 128, 256 or 512 values. */
static inline int padded_head_dim(int dim)
{
    int padded = 64;
    while (padded < dim)
        padded *= 2;
    return padded;
}

/* The queries in a block of the prefill kernel. */
static inline int prefill_queries(int padded_dim)
{
    return PREFILL_VALUES / (padded_dim < 128 ? 128 : padded_dim);
}
