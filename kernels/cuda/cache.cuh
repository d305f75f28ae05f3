/*
 * The KV cache on the GPU: its layout, quantising into it with the bits that formats/kv.h defines,
 * and dequantising from it.
 *
 * A page is [layer][kv head][keys, values] of slabs. A slab holds one head's keys, or values, for
 * PAGE_TOKENS tokens, as three arrays, which keeps each of them aligned:
 *
 *   codes          [token][padded_dim]
 *   scales         [token], except in f16
 *   block scales   [token][padded_dim / KV_BLOCK], only in nvfp4
 */
#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/formats/kv.h"

/* `block_tables` is as in struct row_info. */
DEVICE const int32_t *block_table_of(const heads &h, const int32_t *words, int block_tables)
{
    return words + words[block_tables + h.cache_group];
}

/* The slab of keys that holds `position`. The slab of values follows it. */
DEVICE uint8_t *slab_at(const heads &h, const int32_t *block_table, int kv_head, int position)
{
    return h.cache + block_table[(unsigned)position / PAGE_TOKENS] * h.page_bytes +
           kv_head * 2 * h.slab_bytes;
}

/* One token's entries in a slab. */
struct Slot {
    uint8_t *codes;
    uint16_t *scale;
    uint8_t *block_scales;
};

DEVICE Slot slot_at(uint8_t *slab, kv_type type, int padded_dim, int token)
{
    int code_bytes = (int)kv_code_bytes(type, padded_dim);
    uint8_t *scales = slab + PAGE_TOKENS * code_bytes;
    return {slab + token * code_bytes, reinterpret_cast<uint16_t *>(scales) + token,
            scales + PAGE_TOKENS * KV_SCALE_BYTES + token * (padded_dim / KV_BLOCK)};
}

/* kv_rotate(), by a warp, on a head in shared memory. */
DEVICE void rotate(float *head, int dim)
{
    int run = dim & -dim;
    for (int step = 1; step < run; step *= 2) {
        for (int pair = lane_id(); pair < dim / 2; pair += WARP) {
            float *low = head + 2 * pair - (pair & (step - 1)), a = low[0], b = low[step];
            low[0] = a + b;
            low[step] = a - b;
        }
        __syncwarp();
    }
    float factor = 1 / sqrtf((float)run);
    for (int i = lane_id(); i < dim; i += WARP)
        head[i] *= factor;
    __syncwarp();
}

/*
 * Encodes nvfp4 blocks, by a warp. Each block has eight lanes. Each of those tries one candidate
 * scale, as in kv.c's choose_block_scale(), and then writes one byte of codes.
 */
DEVICE void encode_blocks(const float *head, int padded_dim, bool finite, const Slot &slot)
{
    static_assert(KV_N_CANDIDATES == KV_BLOCK / 2);
    for (int byte = lane_id(); byte < padded_dim / 2; byte += WARP) {
        const float *block = head + byte / KV_N_CANDIDATES * KV_BLOCK;
        float amax = warp_reduce<Max, KV_N_CANDIDATES>(
            fmaxf(fabsf(head[2 * byte]), fabsf(head[2 * byte + 1])));
        int code = max(minifloat_encode(E4M3, amax / E2M1_MAX) - 1, 1) + byte % KV_N_CANDIDATES;
        float scale = minifloat_decode(E4M3, code), inverse = 1 / scale, squares = 0;
        for (int i = 0; i < KV_BLOCK; i++) {
            float error = fabsf(block[i]) - scale * minifloat_round(E2M1, block[i] * inverse);
            squares += __fmul_rn(error, error); /* not an FMA, so that it matches kv.c */
        }
        uint64_t rank = (uint64_t)__float_as_uint(squares) << 8 | code;
        uint8_t best = (uint8_t)~warp_reduce<Max, KV_N_CANDIDATES>(~rank);
        inverse = 1 / minifloat_decode(E4M3, best);
        slot.codes[byte] = minifloat_encode(E2M1, head[2 * byte] * inverse) |
                           minifloat_encode(E2M1, head[2 * byte + 1] * inverse) << 4;
        if (byte % KV_N_CANDIDATES == 0)
            slot.block_scales[byte / KV_N_CANDIDATES] = finite ? best : 0;
    }
}

/* kv_encode() for a quantised type, by a warp. It overwrites the head in shared memory. */
DEVICE void encode(float *head, int padded_dim, kv_type type, const Slot &slot)
{
    uint32_t amax = 0;
    for (int i = lane_id(); i < padded_dim; i += WARP)
        amax = max(amax, __float_as_uint(fabsf(head[i])));
    float exact = __uint_as_float(warp_reduce<Max>(amax)) / (type == KV_Q8    ? KV_Q8_AMAX
                                                             : type == KV_FP8 ? KV_FP8_AMAX
                                                                              : KV_NVFP4_AMAX);
    bool finite = exact < INFINITY;
    uint16_t scale = (finite ? __float_as_uint(exact) + 0xffff : __float_as_uint(NAN)) >> 16;
    if (lane_id() == 0)
        *slot.scale = scale;

    float inverse = q8_inverse(bf16_to_f32(scale));
    for (int i = lane_id(); i < padded_dim; i += WARP) {
        float value = head[i] = finite ? head[i] * inverse : 0;
        if (type != KV_NVFP4)
            slot.codes[i] =
                type == KV_Q8 ? (uint8_t)(int)rintf(value) : minifloat_encode(E4M3, value);
    }
    __syncwarp();
    if (type == KV_NVFP4)
        encode_blocks(head, padded_dim, finite, slot);
}

/*
 * Returns codes 2 i and 2 i + 1 as a pair of f16, divided by unit_of(type), and so at most 2 in
 * magnitude. It needs no conversion instruction: the codes' bits are moved into the fields of an
 * f16, and one FMA corrects the bias or the exponent.
 */
DEVICE uint32_t dequantise_pair(const uint32_t *words, int i, kv_type type)
{
    constexpr uint32_t BOTH = 0x10001, F16_1024 = 0x6400, F16_4096 = 0x6c00, F16_1_64TH = 0x2400,
                       F16_MINUS_18 = 0xcc80;
    if (type == KV_NVFP4) {
        uint32_t codes = (words[i / 4] >> i % 4 * 8 & 0xff) * 0x1001;
        return fma_f16x2((codes & 8 * BOTH) << 12 | (codes & 7 * BOTH) << 9, F16_4096 * BOTH, 0);
    }
    uint32_t two = words[i / 2] >> i % 2 * 16, codes = (two & 0xff) | (two & 0xff00) << 8;
    if (type == KV_FP8)
        return (codes & 0x80 * BOTH) << 8 | (codes & 0x7f * BOTH) << 7;
    return fma_f16x2(codes ^ (F16_1024 | 0x80) * BOTH, F16_1_64TH * BOTH, F16_MINUS_18 * BOTH);
}

DEVICE float unit_of(kv_type type)
{
    return type == KV_Q8 ? 64 : type == KV_FP8 ? 256 : 4;
}

/*
 * Dequantises KV_BLOCK elements of a head to f16. Whatever the bytes, the result is finite, except
 * that a key keeps its NaN. A value must not: 0 * NaN would reach rows that are masked from it.
 */
template <kv_type TYPE>
DEVICE void dequantise_block(const Slot &slot, int block, bool is_key, uint4 *out)
{
    float scale = bf16_to_f32(*slot.scale) * unit_of(TYPE);
    uint4 codes = {};
    if (TYPE == KV_NVFP4) {
        scale *= minifloat_decode(E4M3, slot.block_scales[block]);
        uint2 half = reinterpret_cast<const uint2 *>(slot.codes)[block];
        codes.x = half.x, codes.y = half.y;
    } else {
        codes = reinterpret_cast<const uint4 *>(slot.codes)[block];
    }
    scale = is_key && isnan(scale) ? scale : fminf(fabsf(scale), F16_MAX / 2);

    const uint32_t words[] = {codes.x, codes.y, codes.z, codes.w};
    uint32_t scales = pack_f16(scale, scale), pairs[KV_BLOCK / 2];
    UNROLL
    for (int i = 0; i < KV_BLOCK / 2; i++)
        pairs[i] = fma_f16x2(dequantise_pair(words, i, TYPE), scales, 0);
    out[0] = uint4{pairs[0], pairs[1], pairs[2], pairs[3]};
    out[1] = uint4{pairs[4], pairs[5], pairs[6], pairs[7]};
}
