#include "kernels/formats/format.h"

#include "common/base/macros.h"

uint16_t f16_from_f32(float value)
{
    uint32_t sign = f32_to_bits(value) >> 16 & 0x8000, bits = f32_to_bits(value) & 0x7fffffff;
    if (bits >= f32_to_bits(0x1p16F))
        return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    /* A subnormal result: adding 0.5 makes the hardware round to a multiple of 2^-24. */
    if (bits < f32_to_bits(0x1p-14F))
        return sign | (f32_to_bits(f32_from_bits(bits) + 0.5F) - f32_to_bits(0.5F));
    bits += 0xfff + (bits >> 13 & 1);
    return sign | (bits - (112U << 23)) >> 13;
}

float q8_quantise(const float *values, int n, int8_t *out)
{
    uint32_t amax = 0; /* Magnitudes are compared as integers, so that a NaN wins. */
    for (int i = 0; i < n; i++)
        amax = MAX(amax, f32_to_bits(fabsf(values[i])));
    float scale = f32_from_bits(amax) / 127;
    for (int i = 0; i < MAX(n, Q8_BLOCK); i++)
        out[i] = (int8_t)(i < n && isfinite(scale) ? roundf(values[i] * q8_inverse(scale)) : 0);
    return scale;
}
