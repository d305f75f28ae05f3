/*
 * Floats of 8 and 4 bits: E4M3 and E2M1 of the Open Compute Project. Conversion rounds to nearest,
 * ties to even, and saturates. NaN is never encoded or decoded. Nothing here branches, so that
 * loops over these functions vectorise.
 */
#pragma once

#include "common/base/macros.h"
#include "kernels/formats/format.h"

struct minifloat {
    int n_bits, n_mantissa_bits;
    float least_normal, max;
};

#define E4M3_MAX 448.0F
#define E2M1_MAX 6.0F
#define E4M3 ((struct minifloat){8, 3, 0x1p-6F, E4M3_MAX})
#define E2M1 ((struct minifloat){4, 1, 1, E2M1_MAX})

HOST_DEVICE float minifloat_clamp(struct minifloat format, float value)
{
    int32_t bits = (int32_t)f32_to_bits(fabsf(value)), max = (int32_t)f32_to_bits(format.max);
    return f32_from_bits(MIN(bits, max));
}

/* A power of two whose f32 ulp is the format's ulp at `magnitude`. Adding it does the rounding. */
HOST_DEVICE float minifloat_rounder(struct minifloat format, float magnitude)
{
    int32_t power = (int32_t)f32_to_bits(magnitude) & 0x7f800000;
    int32_t least = (int32_t)f32_to_bits(format.least_normal);
    return f32_from_bits(MAX(power, least) + ((23 - format.n_mantissa_bits) << 23));
}

/* Rounds |value| to the format. */
HOST_DEVICE float minifloat_round(struct minifloat format, float value)
{
    float magnitude = minifloat_clamp(format, value),
          rounder = minifloat_rounder(format, magnitude);
    return magnitude + rounder - rounder;
}

HOST_DEVICE uint8_t minifloat_encode(struct minifloat format, float value)
{
    float magnitude = minifloat_clamp(format, value),
          rounder = minifloat_rounder(format, magnitude);
    uint32_t n_steps = f32_to_bits(magnitude + rounder) - f32_to_bits(rounder);
    uint32_t n_octaves = (f32_to_bits(rounder) - f32_to_bits(minifloat_rounder(format, 0))) >> 23;
    return f32_to_bits(value) >> 31 << (format.n_bits - 1) |
           ((n_octaves << format.n_mantissa_bits) + n_steps);
}

HOST_DEVICE float minifloat_decode(struct minifloat format, uint8_t code)
{
    int sign = code >> (format.n_bits - 1), rest = code - (sign << (format.n_bits - 1));
    int n_octaves = MAX(rest >> format.n_mantissa_bits, 1) - 1;
    int n_steps = rest - (n_octaves << format.n_mantissa_bits);
    uint32_t step = f32_to_bits(format.least_normal / (float)(1 << format.n_mantissa_bits));
    return (float)n_steps * f32_from_bits((uint32_t)sign << 31 | (step + (n_octaves << 23)));
}
