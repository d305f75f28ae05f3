#include "kernels/formats/kv.h"

#include "common/base/macros.h"

/* Magnitudes are compared as integers, so that a NaN wins. */
static float absolute_max(const float *values, int n)
{
    uint32_t amax = 0;
    for (int i = 0; i < n; i++)
        amax = MAX(amax, f32_to_bits(fabsf(values[i])));
    return f32_from_bits(amax);
}

/*
 * Searches for an nvfp4 block's scale. The obvious scale maps the block's largest magnitude to
 * E2M1_MAX, but E2M1's steps are so uneven that another often fits better. So this tries
 * consecutive E4M3 codes, from just under the obvious one, and returns the first with the least
 * squared error.
 *
 * The inner loops run across the candidates, so that they vectorise without reordering a sum.
 */
static uint8_t choose_block_scale(const float *values)
{
    int first = MAX(minifloat_encode(E4M3, absolute_max(values, KV_BLOCK) / E2M1_MAX) - 1, 1);
    float scales[KV_N_CANDIDATES], inverses[KV_N_CANDIDATES], errors[KV_N_CANDIDATES] = {0};
    for (int t = 0; t < KV_N_CANDIDATES; t++)
        scales[t] = minifloat_decode(E4M3, first + t);
    for (int t = 0; t < KV_N_CANDIDATES; t++)
        inverses[t] = 1 / scales[t];
    for (int i = 0; i < KV_BLOCK; i++) {
        float value = fabsf(values[i]);
        for (int t = 0; t < KV_N_CANDIDATES; t++) {
            float error = value - scales[t] * minifloat_round(E2M1, value * inverses[t]);
            errors[t] += error * error;
        }
    }
    int best = 0;
    for (int t = 1; t < KV_N_CANDIDATES; t++)
        best = errors[t] < errors[best] ? t : best;
    return first + best;
}

/* Encodes KV_BLOCK values. Returns the block's scale, which only nvfp4 has. */
static uint8_t encode_block(enum kv_type type, const float *restrict values,
                            uint8_t *restrict codes)
{
    if (type == KV_Q8) {
        /* Adding 1.5 * 2^23 rounds, ties to even, and leaves the integer in the low bits. */
        for (int i = 0; i < KV_BLOCK; i++)
            codes[i] = (uint8_t)f32_to_bits(values[i] + 0x1.8p23F);
        return 0;
    }
    if (type == KV_FP8) {
        for (int i = 0; i < KV_BLOCK; i++)
            codes[i] = minifloat_encode(E4M3, values[i]);
        return 0;
    }
    uint8_t scale = choose_block_scale(values), nibbles[KV_BLOCK];
    float inverse = 1 / minifloat_decode(E4M3, scale);
    for (int i = 0; i < KV_BLOCK; i++)
        nibbles[i] = minifloat_encode(E2M1, values[i] * inverse);
    for (int i = 0; i < KV_BLOCK / 2; i++)
        codes[i] = nibbles[2 * i] | nibbles[2 * i + 1] << 4;
    return scale;
}

void kv_encode(enum kv_type type, const float *values, int dim, uint8_t *bytes)
{
    static const float limits[] = {
        [KV_Q8] = KV_Q8_AMAX, [KV_FP8] = KV_FP8_AMAX, [KV_NVFP4] = KV_NVFP4_AMAX};
    if (type == KV_F16) {
        for (int i = 0; i < dim; i++)
            memcpy(bytes + 2 * i, &(uint16_t){f16_saturate(values[i])}, 2);
        return;
    }

    /* The scale is rounded up to bf16, so that no scaled value exceeds the type's limit. */
    float exact = absolute_max(values, dim) / limits[type];
    uint16_t scale = (isfinite(exact) ? f32_to_bits(exact) + 0xffff : f32_to_bits(NAN)) >> 16;
    memset(bytes, 0, kv_head_bytes(type, dim));
    memcpy(bytes, &scale, sizeof scale);
    if (!isfinite(exact))
        return;

    float inverse = q8_inverse(bf16_to_f32(scale));
    for (int start = 0; start < dim; start += KV_BLOCK) {
        int n = MIN(KV_BLOCK, dim - start);
        float block[KV_BLOCK] = {0};
        uint8_t codes[KV_BLOCK];
        memcpy(block, values + start, n * sizeof *block);
        for (int i = 0; i < KV_BLOCK; i++)
            block[i] *= inverse;
        uint8_t block_scale = encode_block(type, block, codes);
        if (type == KV_NVFP4)
            bytes[KV_SCALE_BYTES + start / KV_BLOCK] = block_scale;
        memcpy(bytes + kv_scale_bytes(type, dim) + kv_code_bytes(type, start), codes,
               kv_code_bytes(type, n));
    }
}

void kv_decode(enum kv_type type, const uint8_t *bytes, int dim, float *values)
{
    const uint8_t *codes = bytes + kv_scale_bytes(type, dim);
    float scale = bf16_to_f32(bytes[0] | bytes[1] << 8);
    for (int i = 0; i < dim; i++) {
        switch (type) {
        case KV_F16:
            values[i] = f16_to_f32(codes[2 * i] | codes[2 * i + 1] << 8);
            break;
        case KV_Q8:
            values[i] = scale * (float)(int8_t)codes[i];
            break;
        case KV_FP8:
            values[i] = scale * minifloat_decode(E4M3, codes[i]);
            break;
        case KV_NVFP4:
            values[i] = scale * (minifloat_decode(E4M3, bytes[KV_SCALE_BYTES + i / KV_BLOCK]) *
                                 minifloat_decode(E2M1, codes[i / 2] >> i % 2 * 4 & 15));
            break;
        }
    }
}

void kv_rotate(float *values, int dim)
{
    int run = dim & -dim;
    for (int step = 1; step < run; step *= 2) {
        for (float *low = values; low < values + dim; low += 2 * step) {
            for (int i = 0; i < step; i++) {
                float a = low[i], b = low[step + i];
                low[i] = a + b;
                low[step + i] = a - b;
            }
        }
    }
    float factor = 1 / sqrtf((float)run);
    for (int i = 0; i < dim; i++)
        values[i] *= factor;
}

void kv_encode_key(enum kv_type type, const float *key, const float *centre, int dim,
                   uint8_t *bytes)
{
    float rotated[KV_HEAD_DIM_MAX] = {0};
    if (type != KV_F16) {
        for (int i = 0; i < dim; i++)
            rotated[i] = key[i] - centre[i];
        kv_rotate(rotated, dim);
        key = rotated;
    }
    kv_encode(type, key, dim, bytes);
}
