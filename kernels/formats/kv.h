/*
 * How the KV cache stores one head's key, or value, for one token. The scalar code here and in kv.c
 * defines the bits; docs/kv-types.md gives the reasons. A code is what is stored for one element.
 *
 *   type    bytes, in order                                    element i
 *   f16     an f16 for each element                            f16[i]
 *   q8      scale; a signed byte for each element              scale * byte[i]
 *   fp8     scale; an E4M3 for each element                    scale * E4M3[i]
 *   nvfp4   scale; an E4M3 for each KV_BLOCK elements; an      scale * E4M3[i / 16] * E2M1[i]
 *           E2M1 for each element, even ones in the low nibble
 *
 * The scale is a little-endian bf16. If any element is not finite, the scale is NaN and every other
 * byte is zero. No E4M3 is ever NaN, and the factor that the scale multiplies is exact in f16.
 *
 * Except in f16, a key has a constant subtracted (program_key_centre()) and goes through
 * kv_rotate() before it is encoded, and a query goes through kv_rotate() too. Both steps tame
 * outliers, and neither changes the result of exact attention. Values are encoded as they are.
 */
#pragma once

#include "kernels/formats/minifloat.h"

enum {
    KV_HEAD_DIM_MAX = 512,
    KV_BLOCK = 16,
    KV_SCALE_BYTES = 2,
    KV_HEAD_BYTES_MAX = 2 * KV_HEAD_DIM_MAX,
    KV_N_CANDIDATES = 8, /* scales that are tried for an nvfp4 block */
};

/* The magnitude that a head's largest value is scaled to. */
#define KV_Q8_AMAX 127.0F
#define KV_FP8_AMAX E4M3_MAX
#define KV_NVFP4_AMAX (E2M1_MAX * E4M3_MAX / 2) /* leaves room for the larger candidates */

/* The size of a head's scales, which come before its codes. */
static inline size_t kv_scale_bytes(enum kv_type type, int head_dim)
{
    size_t n_blocks = type == KV_NVFP4 ? (head_dim + KV_BLOCK - 1) / KV_BLOCK : 0;
    return type == KV_F16 ? 0 : KV_SCALE_BYTES + n_blocks;
}

/* The size of `n` codes. */
HOST_DEVICE size_t kv_code_bytes(enum kv_type type, size_t n)
{
    return type == KV_F16 ? 2 * n : type == KV_NVFP4 ? n / 2 : n;
}

/* The size of one head's key, or value, for one token. `head_dim` is even. */
static inline size_t kv_head_bytes(enum kv_type type, int head_dim)
{
    return kv_scale_bytes(type, head_dim) + kv_code_bytes(type, head_dim);
}

void kv_encode(enum kv_type type, const float *values, int dim, uint8_t *bytes);
void kv_decode(enum kv_type type, const uint8_t *bytes, int dim, float *values);

/*
 * The orthonormal fast Walsh-Hadamard transform, in place, on groups of `dim & -dim` elements: the
 * largest power of two that divides `dim`. It keeps dot products, and spreads an outlier over its
 * group, so that one channel does not decide the scale.
 */
void kv_rotate(float *values, int dim);

/* Encodes a key; except in f16, after subtracting centre[dim] and rotating. */
void kv_encode_key(enum kv_type type, const float *key, const float *centre, int dim,
                   uint8_t *bytes);
