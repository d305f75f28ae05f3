/* Number formats. The scalar code here defines the bits that every back end gives. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Marks a function that CUDA kernels call too. */
#ifdef __CUDACC__
#define HOST_DEVICE static inline __host__ __device__
#else
#define HOST_DEVICE static inline
#endif

/* Floats, then the quantised formats of quant.h. */
enum format {
    FORMAT_F32,
    FORMAT_F16,
    FORMAT_BF16,
    FORMAT_Q8_0,
    FORMAT_Q4_0,
    FORMAT_Q5_0,
    FORMAT_Q5_1,
    FORMAT_Q4_K,
    FORMAT_Q5_K,
    FORMAT_Q6_K,
    FORMAT_Q4_1,
    /* The formats of nibble.h. */
    FORMAT_Q2_K,
    FORMAT_Q3_K,
    FORMAT_IQ4_NL,
    FORMAT_MXFP4,
    FORMAT_NVFP4,
    FORMAT_IQ4_XS,
    FORMAT_IQ3_S,
    FORMAT_IQ3_XXS,
    FORMAT_IQ2_S,
    FORMAT_IQ2_XS,
    FORMAT_IQ2_XXS,
    FORMAT_IQ1_M,
    FORMAT_IQ1_S,
};
enum { N_FORMATS = FORMAT_IQ1_S + 1 };

/* --weights: the format that matrices are quantised to at load. See op_matrix_format(). */
enum weights { WEIGHTS_NATIVE, WEIGHTS_Q8_0, WEIGHTS_Q4_0 };
#define WEIGHTS_NAMES "native", "q8_0", "q4_0"

/* How the cache stores keys and values: see kv.h. */
enum kv_type { KV_F16, KV_Q8, KV_FP8, KV_NVFP4 };
#define KV_TYPE_NAMES "f16", "q8", "fp8", "nvfp4"

/* The functions of activation.h. */
enum activation {
    ACTIVATION_SILU,
    ACTIVATION_GELU,      /* exact, by erf */
    ACTIVATION_GELU_TANH, /* the tanh approximation */
    ACTIVATION_RELU,
    ACTIVATION_RELU_SQUARED,
    ACTIVATION_SIGMOID,
};
enum { N_ACTIVATIONS = ACTIVATION_SIGMOID + 1 };

/* q8_0: blocks of 32 signed bytes with a scale. A row's last block is padded with zeros. */
enum { Q8_BLOCK = 32 };

#define F16_MAX 65504.0F

HOST_DEVICE float f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

HOST_DEVICE uint32_t f32_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

HOST_DEVICE float bf16_to_f32(uint16_t half)
{
    return f32_from_bits((uint32_t)half << 16);
}

static inline float f16_to_f32(uint16_t half)
{
    /* Multiplying by 2^112 corrects the exponent's bias, and normalises subnormals too. */
    uint32_t bits = f32_to_bits(f32_from_bits((uint32_t)(half & 0x7fff) << 13) * 0x1p112F);
    if ((half & 0x7c00) == 0x7c00)
        bits |= 0x7f800000;
    return f32_from_bits(bits | (uint32_t)(half & 0x8000) << 16);
}

/* Rounds to nearest, ties to even. */
uint16_t f16_from_f32(float value);

/* Converts for the KV cache: a value beyond f16's range saturates, and NaN stays NaN. */
static inline uint16_t f16_saturate(float value)
{
    return f16_from_f32(fabsf(value) > F16_MAX ? copysignf(F16_MAX, value) : value);
}

HOST_DEVICE bool format_is_quantised(enum format format)
{
    return format >= FORMAT_Q8_0;
}

HOST_DEVICE bool format_is_nibble(enum format format)
{
    return format >= FORMAT_Q2_K;
}

/* The size of one value of a float format. */
static inline size_t format_size(enum format format)
{
    return format == FORMAT_F32 ? 4 : 2;
}

/*
 * Absmax quantisation of a block to int8. Pads `out` with zeros to at least Q8_BLOCK, and returns
 * the scale, which is not finite if any value is not. Weights then round the scale to f16;
 * activations keep it in f32.
 */
float q8_quantise(const float *values, int n, int8_t *out);

/* The reciprocal of a block's scale, or 0 where that would overflow. */
HOST_DEVICE float q8_inverse(float scale)
{
    return scale > 1e-37F ? 1 / scale : 0;
}
