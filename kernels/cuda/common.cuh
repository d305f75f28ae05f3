/* What the kernels share: 16-bit numbers, and reductions in a fixed order. */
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
    return (int)threadIdx.x % WARP;
}

DEVICE int warp_id()
{
    return (int)threadIdx.x / WARP;
}

DEVICE float widen(uint32_t half, bool f16)
{
    return f16 ? f16_to_float((uint16_t)half) : __uint_as_float(half << 16);
}

/* Beyond the range it saturates, and NaN stays NaN. */
DEVICE uint16_t f16_saturated(float value)
{
    return f16_from_float(fabsf(value) > F16_MAX ? copysignf(F16_MAX, value) : value);
}

DEVICE uint32_t pack_f16(float low, float high)
{
    return f16_from_float(low) | (uint32_t)f16_from_float(high) << 16;
}

DEVICE void put(const destination &out, int row, int column, float value)
{
    if (out.floats.data)
        out.floats.data[(size_t)row * out.floats.stride + column] = value;
    if (out.halves.data)
        out.halves.data[(size_t)row * out.halves.stride + column] =
            out.halves.f16 ? f16_saturated(value) : bf16_from_float(value);
}

DEVICE float get(const float_rows &in, int row, int column)
{
    return in.data[(size_t)row * in.stride + column] + (in.bias ? in.bias[column] : 0);
}

/*
 * Calls visit(i, load(i)) for this thread's share of i < n. It starts several loads before it uses
 * one: a lone block has too few warps to hide their latency, and no compiler moves a load over a
 * store.
 */
constexpr int LOADS_AHEAD = 8;

template <typename Load, typename Visit> DEVICE void for_share(int n, Load load, Visit visit)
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

struct Larger {
    template <typename T> DEVICE T of(T a, T b)
    {
        return a > b ? a : b;
    }
};

/* Over each run of WIDTH lanes. All of them get the result. */
template <typename Op, int WIDTH = WARP, typename T> DEVICE T warp_reduce(T value)
{
    UNROLL
    for (int distance = WIDTH / 2; distance > 0; distance /= 2)
        value = Op::of(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

template <typename Op, typename T> DEVICE T block_reduce(T value)
{
    __shared__ T of_warps[WARP];
    value = warp_reduce<Op>(value);
    __syncthreads(); /* An earlier call may still be reading. */
    if (lane_id() == 0)
        of_warps[warp_id()] = value;
    __syncthreads();
    value = of_warps[0];
    for (int i = 1; i < (int)blockDim.x / WARP; i++)
        value = Op::of(value, of_warps[i]);
    return value;
}
