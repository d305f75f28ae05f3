/*
 * How the cache stores one head's key, or value, for one token. The scalar code here and in kv.c
 * defines the bits; docs/kv-types.md gives the reasons.
 *
 *   type    bytes, in order                                    value i
 *   f16     halves                                             half i
 *   q8      scale; a signed byte for each value                scale * byte i
 *   fp8     scale; an E4M3 for each value                      scale * E4M3 i
 *   nvfp4   scale; an E4M3 for each KV_BLOCK values; an E2M1   scale * E4M3 i / 16 * E2M1 i
 *           for each value, even ones in the low four bits
 *
 * The scale is a little-endian bf16. If a value is not finite, it is NaN and all else is zero. No
 * E4M3 is ever NaN, and what the scale multiplies is exact in f16.
 *
 * Except in f16, a key has its centre subtracted and is then rotated before it is encoded, and a
 * query is rotated. Neither changes what exact attention gives. Values are encoded as they are.
 */
#pragma once

#include "kernels/formats/minifloat.h"

enum {
    KV_HEAD_DIM_MAX = 256,
    KV_BLOCK = 16,
    KV_SCALE_BYTES = 2,
    KV_HEAD_BYTES_MAX = 2 * KV_HEAD_DIM_MAX,
    KV_N_TRIALS = 8, /* scales that are tried for a block */
};

/* The magnitude that a head's largest value is scaled to. */
#define KV_Q8_PEAK 127.0F
#define KV_FP8_PEAK E4M3_MAX
#define KV_NVFP4_PEAK (E2M1_MAX * E4M3_MAX / 2) /* leaves room for the larger trials */

/* The bytes of scales, which come first. */
static inline size_t kv_scale_bytes(enum kv_type type, int head_dim)
{
    size_t n_blocks = type == KV_NVFP4 ? (head_dim + KV_BLOCK - 1) / KV_BLOCK : 0;
    return type == KV_F16 ? 0 : KV_SCALE_BYTES + n_blocks;
}

/* The bytes that hold `n` values, apart from scales. */
ANYWHERE size_t kv_code_bytes(enum kv_type type, size_t n)
{
    return type == KV_F16 ? 2 * n : type == KV_NVFP4 ? n / 2 : n;
}

/* Of one head's key, or value, for one token. `head_dim` is even. */
static inline size_t kv_head_bytes(enum kv_type type, int head_dim)
{
    return kv_scale_bytes(type, head_dim) + kv_code_bytes(type, head_dim);
}

void kv_encode(enum kv_type type, const float *values, int dim, uint8_t *bytes);
void kv_decode(enum kv_type type, const uint8_t *bytes, int dim, float *values);

/*
 * The orthonormal Walsh-Hadamard transform, of each run of `dim & -dim` values: the largest power
 * of two that divides `dim`. It spreads an outlier over its run, and keeps dot products.
 */
void kv_rotate(float *values, int dim);

/* Centres, rotates and encodes a key, as its type wants. `centre` is its head's. */
void kv_encode_key(enum kv_type type, const float *key, const float *centre, int dim,
                   uint8_t *bytes);
