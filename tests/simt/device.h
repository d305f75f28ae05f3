/*
 * CUDA's device intrinsics and the functions of kernels/cuda/ptx.cuh, for a C++ compiler that
 * includes this file before a kernel's source.
 *
 * Whatever touches a kernel's memory is here and not in the library, so that sanitizers see it.
 */
#pragma once

#include <cuda_runtime.h>
#include <math.h>
#include <string.h>
#include <type_traits>

#include "tests/simt/kernel.h"

#undef __global__
#undef __shared__
#undef __launch_bounds__
#define __global__
#define __launch_bounds__(...)
/* One block runs at a time, so static shared memory starts with what the last block left. */
#define __shared__ static
/* Other threads write through the same pointers while this one is in a barrier. */
#define __restrict__
#define DEVICE static inline
#define MEMBER inline

/* As a default argument, this gives the caller's file and line. */
static inline simt_site simt_here(const char *file = __builtin_FILE(), int line = __builtin_LINE())
{
    return {file, line};
}

#define SIMT_SITE simt_site site = simt_here()

template <typename To, typename From> DEVICE To simt_bits(From from)
{
    To to = 0;
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

/* Converts the arguments to the parameters' types, and keeps them by value. */
template <typename... Parameters>
static auto simt_bind(void (*kernel)(Parameters...), std::decay_t<Parameters>... arguments)
{
    return [=] { kernel(arguments...); };
}

template <typename... Parameters, typename... Arguments>
static cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, int n_threads,
                          size_t shared_bytes, cudaStream_t stream, Arguments... arguments)
{
    auto closure = simt_bind(kernel, arguments...);
    using Closure = decltype(closure);
    static_assert(std::is_trivially_copyable_v<Closure> && alignof(Closure) <= 16);
    auto call = [](const void *copy) { (*static_cast<const Closure *>(copy))(); };
    simt_launch description = {(const void *)kernel, call, grid, n_threads, shared_bytes};
    simt_launch_queue(&description, &closure, sizeof closure, stream);
    return cudaGetLastError();
}

template <typename... Parameters>
static cudaError_t allow_shared(void (*kernel)(Parameters...), size_t shared_bytes)
{
    return simt_launch_allow_shared((const void *)kernel, shared_bytes);
}

DEVICE void *dynamic_shared()
{
    return simt_block_shared();
}

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)(uintptr_t)pointer;
}

DEVICE void __syncthreads(SIMT_SITE)
{
    simt_block_barrier(site);
}

DEVICE void __syncwarp(unsigned mask = UINT32_MAX, SIMT_SITE)
{
    simt_warp_barrier(mask, site);
}

/* Lanes are numbered within groups of `width`. */
template <typename T>
DEVICE T __shfl_sync(unsigned mask, T value, int source, int width = SIMT_WARP_SIZE, SIMT_SITE)
{
    static_assert(sizeof value == 4 || sizeof value == 8);
    unsigned lane = (threadIdx.x % SIMT_WARP_SIZE & -width) | (source & (width - 1));
    return simt_bits<T>(simt_warp_shuffle(mask, simt_bits<uint64_t>(value), lane, site));
}

template <typename T>
DEVICE T __shfl_xor_sync(unsigned mask, T value, int bits, int width = SIMT_WARP_SIZE, SIMT_SITE)
{
    /* An earlier group can be read, but not a later one. */
    int lane = threadIdx.x % SIMT_WARP_SIZE, source = lane ^ bits;
    return __shfl_sync(mask, value, source > (lane | (width - 1)) ? lane : source, SIMT_WARP_SIZE,
                       site);
}

template <typename T>
DEVICE T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = SIMT_WARP_SIZE, SIMT_SITE)
{
    unsigned lane = threadIdx.x % width;
    return __shfl_sync(mask, value, lane < by ? lane : lane - by, width, site);
}

DEVICE unsigned __ballot_sync(unsigned mask, bool vote, SIMT_SITE)
{
    return simt_warp_ballot(mask, vote, site);
}

DEVICE int __reduce_add_sync(unsigned mask, int value, SIMT_SITE)
{
    return (int)simt_warp_reduce(mask, value, SIMT_ADD, site);
}

DEVICE unsigned __reduce_max_sync(unsigned mask, unsigned value, SIMT_SITE)
{
    return simt_warp_reduce(mask, value, SIMT_MAX, site);
}

DEVICE int __popc(unsigned bits)
{
    return __builtin_popcount(bits);
}

template <typename T> DEVICE T atomicAdd(T *address, std::decay_t<T> value)
{
    return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

/* The destination is undefined from now until the wait, so it holds NaN. */
DEVICE void cp_async_16(void *shared, const void *global, bool valid)
{
    simt_async_check_shared(shared, "cp.async");
    if (valid)
        simt_async_check_global(global);
    simt_async_start(shared, valid ? *static_cast<const uint4 *>(global) : uint4{});
    *static_cast<uint4 *>(shared) = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX};
}

DEVICE void cp_async_commit()
{
    simt_async_commit();
}

template <int N> DEVICE void cp_async_wait()
{
    while (const simt_copy *copy = simt_async_take(N))
        *static_cast<uint4 *>(copy->to) = copy->bytes;
}

DEVICE void simt_ldmatrix(uint32_t out[4], const void *row, bool transposed, simt_site site)
{
    simt_async_check_shared(row, "ldmatrix");
    uint4 tiles = simt_warp_load_matrices(*static_cast<const uint4 *>(row), transposed, site);
    out[0] = tiles.x, out[1] = tiles.y, out[2] = tiles.z, out[3] = tiles.w;
}

DEVICE void ldmatrix_x4(uint32_t out[4], const void *row, SIMT_SITE)
{
    simt_ldmatrix(out, row, false, site);
}

DEVICE void ldmatrix_x4_trans(uint32_t out[4], const void *row, SIMT_SITE)
{
    simt_ldmatrix(out, row, true, site);
}

DEVICE void simt_mma(float c[4], const uint32_t a[4], uint2 b, bool bf16, simt_site site)
{
    float4 d = simt_warp_mma({c[0], c[1], c[2], c[3]}, {a[0], a[1], a[2], a[3]}, b, bf16, site);
    c[0] = d.x, c[1] = d.y, c[2] = d.z, c[3] = d.w;
}

DEVICE void mma_16x8x16(float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, SIMT_SITE)
{
    simt_mma(c, a, {b0, b1}, false, site);
}

DEVICE void mma_16x8x16_bf16(float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, SIMT_SITE)
{
    simt_mma(c, a, {b0, b1}, true, site);
}

DEVICE void mma_16x8x32_s8(int c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, SIMT_SITE)
{
    int4 d = simt_warp_mma_s8({c[0], c[1], c[2], c[3]}, {a[0], a[1], a[2], a[3]}, {b0, b1}, site);
    c[0] = d.x, c[1] = d.y, c[2] = d.z, c[3] = d.w;
}

/* Its operands are laid out as the first 16 columns of the wider instruction's. */
DEVICE void mma_16x8x16_s8(int c[4], uint32_t a0, uint32_t a1, uint32_t b, SIMT_SITE)
{
    const uint32_t a[4] = {a0, a1, 0, 0};
    mma_16x8x32_s8(c, a, b, 0, site);
}

template <typename T> DEVICE T __ldcs(const T *address)
{
    return *address;
}

/* Each nibble of the selector picks a byte, of which 0 to 3 are `low`'s. */
DEVICE unsigned __byte_perm(unsigned low, unsigned high, unsigned selector)
{
    auto byte = [&](int i) {
        unsigned pick = selector >> 4 * i;
        return ((pick & 4 ? high : low) >> pick % 4 * 8 & 255) << 8 * i;
    };
    return byte(0) | byte(1) | byte(2) | byte(3);
}

DEVICE float __uint_as_float(unsigned bits)
{
    return simt_bits<float>(bits);
}

DEVICE unsigned __float_as_uint(float value)
{
    return simt_bits<unsigned>(value);
}

DEVICE float __fmul_rn(float a, float b)
{
    return a * b;
}

DEVICE float __fadd_rn(float a, float b)
{
    return a + b;
}

DEVICE float exp2_approx(float x)
{
    return x < -126 ? 0 : exp2f(x);
}

/* Macros, since the C library may declare both names. */
#define __expf(x) expf(x)
#define rsqrtf(x) (1 / sqrtf(x))

template <typename A, typename B, typename T = decltype(A() + B())> DEVICE T min(A a, B b)
{
    if constexpr (std::is_floating_point_v<T>)
        return fmin((T)a, (T)b);
    else
        return (T)a < (T)b ? a : b;
}

template <typename A, typename B, typename T = decltype(A() + B())> DEVICE T max(A a, B b)
{
    if constexpr (std::is_floating_point_v<T>)
        return fmax((T)a, (T)b);
    else
        return (T)a > (T)b ? a : b;
}

DEVICE float f16_to_float(uint16_t half)
{
    uint32_t magnitude = half & 0x7fff, bits;
    if (magnitude < 0x400)
        bits = __float_as_uint((float)magnitude * 0x1p-24F);
    else
        bits = (magnitude << 13) + ((magnitude < 0x7c00 ? 127 - 15 : 255 - 31) << 23);
    return __uint_as_float(bits | (uint32_t)(half & 0x8000) << 16);
}

/* Drops `n` bits, rounding to nearest, ties to even. */
DEVICE uint32_t simt_round_off(uint32_t bits, int n)
{
    return (bits + (1U << (n - 1)) - 1 + (bits >> n & 1)) >> n;
}

DEVICE uint16_t f16_from_float(float value)
{
    if (isnan(value))
        return 0x7fff;
    uint32_t sign = __float_as_uint(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (magnitude < 0x1p-14F)
        return sign | (uint32_t)rintf(magnitude * 0x1p24F);
    return sign | min(simt_round_off(__float_as_uint(magnitude) - ((127 - 15) << 23), 13), 0x7c00U);
}

/* Unlike the hardware this rounds twice, unless the sum is exact in f32, as it is when c is 0. */
DEVICE uint32_t fma_f16x2(uint32_t a, uint32_t b, uint32_t c)
{
    auto half = [&](int shift) -> uint32_t {
        return f16_from_float(f16_to_float(a >> shift) * f16_to_float(b >> shift) +
                              f16_to_float(c >> shift));
    };
    return half(0) | half(16) << 16;
}

DEVICE uint16_t bf16_from_float(float value)
{
    return isnan(value) ? 0x7fff : simt_round_off(__float_as_uint(value), 16);
}
