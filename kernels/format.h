/* Number formats and tensors. The scalar code here defines the bits that every back end gives. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* For what CUDA kernels call too. */
#ifdef __CUDACC__
#define ANYWHERE static inline __host__ __device__
#else
#define ANYWHERE static inline
#endif

enum format { FORMAT_F32, FORMAT_F16, FORMAT_BF16, FORMAT_Q8_0 };

/* How the cache stores keys and values: see kv.h. */
enum kv_type { KV_F16, KV_Q8, KV_FP8, KV_NVFP4 };
#define KV_TYPE_NAMES "f16", "q8", "fp8", "nvfp4"

/* q8_0: blocks of 32 signed bytes with a scale. A row's last block is padded with zeros. */
enum { Q8_BLOCK = 32 };

#define F16_MAX 65504.0F

/* Row-major, in a float format, at any alignment. A vector is one row. */
struct tensor {
    const void *data;
    enum format format;
    int n_rows, n_columns;
    bool mapped; /* from a file, so its memory can be given back */
};

ANYWHERE float f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

ANYWHERE uint32_t f32_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

ANYWHERE float bf16_to_f32(uint16_t half)
{
    return f32_from_bits((uint32_t)half << 16);
}

static inline float f16_to_f32(uint16_t half)
{
    /* The product corrects the exponent's bias, and normalises subnormals on the way. */
    uint32_t bits = f32_to_bits(f32_from_bits((uint32_t)(half & 0x7fff) << 13) * 0x1p112F);
    if ((half & 0x7c00) == 0x7c00)
        bits |= 0x7f800000;
    return f32_from_bits(bits | (uint32_t)(half & 0x8000) << 16);
}

/* Rounds to nearest, ties to even. */
uint16_t f16_from_f32(float value);

/* As the KV cache stores a value: beyond the range it saturates, and NaN stays NaN. */
static inline uint16_t f16_saturate(float value)
{
    return f16_from_f32(fabsf(value) > F16_MAX ? copysignf(F16_MAX, value) : value);
}

/* The size of one value of a float format. */
static inline size_t format_size(enum format format)
{
    return format == FORMAT_F32 ? 4 : 2;
}

/*
 * Quantises up to Q8_BLOCK values and returns their scale, which is not finite if one of them is
 * not. Weights then round the scale to f16; activations keep it as it is.
 */
float q8_quantise(const float *values, int n, int8_t out[Q8_BLOCK]);

/* What a block's values are multiplied by before rounding. */
ANYWHERE float q8_inverse(float scale)
{
    return scale > 1e-37F ? 1 / scale : 0;
}

static inline const void *tensor_row(const struct tensor *tensor, int row)
{
    return (const char *)tensor->data +
           (size_t)row * tensor->n_columns * format_size(tensor->format);
}

void tensor_read_row(const struct tensor *tensor, int row, float *out);

/* Says that these rows will not be read soon, so that they stop counting as resident. */
void tensor_release_rows(const struct tensor *tensor, int first, int n);
