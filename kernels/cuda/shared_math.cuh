/* The arithmetic that the GPU shares with the CPU, bit for bit. A `vf` here is one float. */
#pragma once

#include "kernels/cuda/common.cuh"

#define INLINE DEVICE

typedef float vf;
typedef uint32_t vu;

INLINE vf vf_splat(float value)
{
    return value;
}

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return fmaf(a, b, c);
}

INLINE vf vf_abs(vf value)
{
    return fabsf(value);
}

INLINE vf vf_select(bool condition, vf yes, vf no)
{
    return condition ? yes : no;
}

INLINE vu vf_to_bits(vf value)
{
    return __float_as_uint(value);
}

INLINE vf vf_from_bits(vu bits)
{
    return __uint_as_float(bits);
}

#include "kernels/formats/activation.h"
#include "kernels/formats/dot.h"
