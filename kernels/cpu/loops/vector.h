/*
 * SIMD vectors of LANES elements, and the operations on them that GNU C can express portably: vf of
 * floats, vi of int32_t, vu of uint32_t, and vh of 16-bit floats.
 *
 * An instruction set's loops.c defines LANES, includes this file, and then defines the primitives
 * that all.h lists.
 */
#pragma once

#include "kernels/cpu/loops.h"

/* Inlined with constant tile sizes and unrolled, arrays of vectors become registers. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

enum { PANEL_ROWS = 2 * LANES };

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint16_t vh __attribute__((vector_size(2 * LANES)));

/* A vi as 16-bit integers. */
typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
typedef uint16_t ushorts __attribute__((vector_size(4 * LANES)));

/* 16 bytes, for vi_look_up. */
typedef uint64_t vu_table __attribute__((vector_size(16)));

INLINE vf vf_splat(float value)
{
    return value - (vf){0};
}

INLINE vi vi_splat(const void *bytes)
{
    int32_t value;
    memcpy(&value, bytes, sizeof value);
    return value + (vi){0};
}

INLINE vf vf_load(const void *bytes)
{
    vf value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

INLINE void vf_store(void *bytes, vf value)
{
    memcpy(bytes, &value, sizeof value);
}

INLINE vh vh_load(const void *bytes)
{
    vh value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

/* Loads at most `n` values, and fills any other lanes with `filler`. */
INLINE vf vf_load_some(const float *values, int n, float filler)
{
    if (__builtin_expect(n >= LANES, true))
        return vf_load(values);
    vf some = vf_splat(filler);
    for (int i = 0; i < n; i++)
        some[i] = values[i];
    return some;
}

INLINE void vf_store_some(float *values, int n, vf value)
{
    if (__builtin_expect(n >= LANES, true))
        vf_store(values, value);
    else
        for (int i = 0; i < n; i++)
            values[i] = value[i];
}

INLINE vu vf_to_bits(vf value)
{
    return (vu)value;
}

INLINE vf vf_from_bits(vu bits)
{
    return (vf)bits;
}

/* `mask` comes from a comparison. */
INLINE vf vf_select(vi mask, vf yes, vf no)
{
    return (vf)(((vi)yes & mask) | ((vi)no & ~mask));
}

INLINE vf vf_abs(vf value)
{
    return (vf)((vi)value & INT32_MAX);
}

/* `magnitude` with the sign of `value`. */
INLINE vf vf_signed(float magnitude, vf value)
{
    return (vf)((vi)vf_splat(magnitude) | ((vi)value & INT32_MIN));
}
