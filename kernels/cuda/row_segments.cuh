/* For kernels in which a warp computes one segment (formats/dot.h) of one row. */
#pragma once

#include "kernels/cuda/input_tile.cuh"

/*
 * A whole warp writes up to a segment of a row, in every form of `out`. values[i] is of column
 * first + i * WARP + lane, and counts only before `end`. For 8-bit forms, `first` starts a segment.
 */
DEVICE void store_segment(const destination &out, int row, int first, int end, float *values)
{
    UNROLL
    for (int i = 0; i < SEGMENT_VALUES; i++) {
        int column = first + i * WARP + lane_id();
        if (column < end)
            store_value(out, row, column, values[i]);
        else
            values[i] = 0;
    }
    if (out.q8_1.data)
        quantise_segment<Q8_BLOCK>(out.q8_1, row, first / SEGMENT_COLUMNS, values);
    if (out.q8_k.data)
        quantise_segment<QUANT_BLOCK_MAX>(out.q8_k, row, first / SEGMENT_COLUMNS, values);
}

/* The column of value `i`. Beyond `end` it repeats the last, so that loads need no branch. */
DEVICE int segment_column(int first, int end, int i)
{
    return min(first + i * WARP + lane_id(), end - 1);
}

/* Launches a warp for each segment of each row, with a grid of (row, segments). */
template <typename Kernel, typename... Arguments>
static cudaError_t launch_on_segments(Kernel kernel, int n_rows, int width, cudaStream_t stream,
                                      Arguments... arguments)
{
    constexpr int WARPS_MAX = 4;
    int n_warps = min((int)blocks_for(width, SEGMENT_COLUMNS), WARPS_MAX);
    return launch(kernel, dim3(n_rows, blocks_for(width, n_warps * SEGMENT_COLUMNS)),
                  n_warps * WARP, 0, stream, arguments...);
}

/* The first column of this warp's segment, in such a launch. */
DEVICE int segment_start()
{
    return (int)(blockIdx.y * blockDim.x / WARP + warp_id()) * SEGMENT_COLUMNS;
}
