#include "kernels/format.h"

#include "base/machine.h"

uint16_t f16_from_f32(float value)
{
    uint32_t sign = f32_to_bits(value) >> 16 & 0x8000, bits = f32_to_bits(value) & 0x7fffffff;
    if (bits >= f32_to_bits(0x1p16F))
        return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    /* A subnormal: adding 0.5 makes the hardware round at its last place, 2^-24. */
    if (bits < f32_to_bits(0x1p-14F))
        return sign | (f32_to_bits(f32_from_bits(bits) + 0.5F) - f32_to_bits(0.5F));
    bits += 0xfff + (bits >> 13 & 1);
    return sign | (bits - (112U << 23)) >> 13;
}

float q8_quantise(const float *values, int n, int8_t out[Q8_BLOCK])
{
    uint32_t peak = 0; /* Compared as integers, NaN is the largest. */
    for (int i = 0; i < n; i++)
        peak = MAX(peak, f32_to_bits(fabsf(values[i])));
    float scale = f32_from_bits(peak) / 127;
    for (int i = 0; i < Q8_BLOCK; i++)
        out[i] = (int8_t)(i < n && isfinite(scale) ? roundf(values[i] * q8_inverse(scale)) : 0);
    return scale;
}

void tensor_read_row(const struct tensor *tensor, int row, float *out)
{
    const char *bytes = tensor_row(tensor, row);
    if (tensor->format == FORMAT_F32) {
        memcpy(out, bytes, tensor->n_columns * sizeof *out);
        return;
    }
    for (int i = 0; i < tensor->n_columns; i++) {
        uint16_t half;
        memcpy(&half, bytes + i * sizeof half, sizeof half);
        out[i] = tensor->format == FORMAT_F16 ? f16_to_f32(half) : bf16_to_f32(half);
    }
}

void tensor_release_rows(const struct tensor *tensor, int first, int n)
{
    if (tensor->mapped && n > 0)
        machine_release(tensor_row(tensor, first),
                        (size_t)n * tensor->n_columns * format_size(tensor->format));
}
