/* What the kernels share: access to activations, and reductions in a fixed order. */
#pragma once

#include <math.h>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/ptx.cuh"

#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")
#define UNROLL_NEVER _Pragma("unroll 1")
#define UNROLL_LOADS _Pragma("unroll 8")
#else
#define UNROLL
#define UNROLL_NEVER
#define UNROLL_LOADS
#endif

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

static inline unsigned blocks_for(size_t n, int per_block)
{
    return (unsigned)((n + per_block - 1) / per_block);
}

DEVICE int lane_id()
{
    return (int)(threadIdx.x % WARP);
}

DEVICE int warp_id()
{
    return (int)(threadIdx.x / WARP);
}

/* Loads 1, 2 or 4 words with one instruction. They must be aligned to their total size. */
DEVICE void load_words(const void *from, int n, uint32_t *to)
{
    if (n == 4) {
        uint4 words = *static_cast<const uint4 *>(from);
        to[0] = words.x, to[1] = words.y, to[2] = words.z, to[3] = words.w;
    } else if (n == 2) {
        uint2 words = *static_cast<const uint2 *>(from);
        to[0] = words.x, to[1] = words.y;
    } else {
        to[0] = *static_cast<const uint32_t *>(from);
    }
}

DEVICE float half_to_float(uint32_t half, bool f16)
{
    return f16 ? f16_to_float((uint16_t)half) : __uint_as_float(half << 16);
}

/* Converts to f16. A value beyond the range saturates, and NaN stays NaN. */
DEVICE uint16_t f16_saturated(float value)
{
    return f16_from_float(fabsf(value) > F16_MAX ? copysignf(F16_MAX, value) : value);
}

DEVICE uint32_t pack_f16(float low, float high)
{
    return f16_from_float(low) | (uint32_t)f16_from_float(high) << 16;
}

/* Writes the float forms alone. */
DEVICE void store_value(const destination &out, int row, int column, float value)
{
    if (out.floats.data)
        out.floats.data[(size_t)row * out.floats.stride + column] = value;
    if (out.halves.data)
        out.halves.data[(size_t)row * out.halves.stride + column] =
            out.halves.f16 ? f16_saturated(value) : bf16_from_float(value);
}

DEVICE float load_value(const float_rows &in, int row, int column)
{
    /* Adding -0 changes no bit, where adding 0 would turn -0 into 0. */
    return in.data[(size_t)row * in.stride + column] + (in.bias ? in.bias[column] : -0.0F);
}

/*
 * A block-stride loop: calls visit(i, load(i)) for this thread's part of i < n. It issues several
 * loads before it uses one, because a lone block has too few warps to hide their latency, and the
 * compiler cannot move a load above a store that may alias it.
 */
constexpr int LOADS_AHEAD = 8;

template <typename Load, typename Visit> DEVICE void for_strided(int n, Load load, Visit visit)
{
    int stride = (int)blockDim.x;
    for (int first = (int)threadIdx.x; first < n; first += LOADS_AHEAD * stride) {
        float values[LOADS_AHEAD];
        UNROLL
        for (int k = 0; k < LOADS_AHEAD; k++)
            values[k] = first + k * stride < n ? load(first + k * stride) : 0;
        UNROLL
        for (int k = 0; k < LOADS_AHEAD; k++)
            if (first + k * stride < n)
                visit(first + k * stride, values[k]);
    }
}

struct Add {
    template <typename T> DEVICE T of(T a, T b)
    {
        return a + b;
    }
};

struct Max {
    template <typename T> DEVICE T of(T a, T b)
    {
        return a > b ? a : b;
    }
};

/* A butterfly reduction over each group of WIDTH lanes. Every lane gets the result. */
template <typename Op, int WIDTH = WARP, typename T> DEVICE T warp_reduce(T value)
{
    UNROLL
    for (int distance = WIDTH / 2; distance > 0; distance /= 2)
        value = Op::of(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* Every thread of the block must call this, and gets the result. */
template <typename Op, typename T> DEVICE T block_reduce(T value)
{
    __shared__ T per_warp[WARP];
    value = warp_reduce<Op>(value);
    __syncthreads(); /* An earlier call may still be reading. */
    if (lane_id() == 0)
        per_warp[warp_id()] = value;
    __syncthreads();
    value = per_warp[0];
    for (int i = 1; i < (int)blockDim.x / WARP; i++)
        value = Op::of(value, per_warp[i]);
    return value;
}
