/*
 * Stores to and loads from one head's part of a page, as struct head_view lays it out.
 *
 * The loads leave out the scale of a token's whole key or value, which attention applies to the
 * token's score or weight instead. A `type` parameter repeats head->type, as a compile-time
 * constant.
 */
#pragma once

#include "kernels/cpu/loops/rows.h"

INLINE uint8_t *page_of(const struct head_view *head, int position)
{
    return head->base + head->block_table[position / PAGE_TOKENS] * head->page_stride;
}

INLINE uint8_t *keys_of(const struct head_view *head, enum kv_type type, int position)
{
    return page_of(head, position) + position % PAGE_TOKENS * (type == KV_F16 ? 2 : 1);
}

INLINE uint8_t *values_of(const struct head_view *head, int position)
{
    return page_of(head, position) + head->values + position % PAGE_TOKENS * head->value_bytes;
}

/* `scales` is the head's key_scales or value_scales. */
INLINE uint8_t *scales_of(const struct head_view *head, int scales, int position)
{
    return page_of(head, position) + scales + position % PAGE_TOKENS;
}

INLINE vh saturate(const float *values, int n)
{
    vf x = vf_load_some(values, n, 0);
    return vf_to_f16(vf_select(vf_abs(x) > F16_MAX, vf_signed(F16_MAX, x), x));
}

static void store_halves(const struct head_view *head, int position, const float *key,
                         const float *value)
{
    uint16_t *keys = (uint16_t *)keys_of(head, KV_F16, position);
    uint16_t *values = (uint16_t *)values_of(head, position);
    for (int i = 0; i < head->dim; i += LANES) {
        int n = head->dim - i;
        vh halves = saturate(value + i, n);
        memcpy(values + i, &halves, sizeof halves);
        halves = saturate(key + i, n);
        for (int lane = 0; lane < MIN(n, LANES); lane++)
            keys[(i + lane) * PAGE_TOKENS] = halves[lane];
    }
}

INLINE void store_column(uint8_t *column, const uint8_t *bytes, size_t n)
{
    for (size_t i = 0; i < n; i++)
        column[i * PAGE_TOKENS] = bytes[i];
}

static void page_store(const struct head_view *head, int position, const float *key,
                       const float *centre, const float *value)
{
    if (head->type == KV_F16) {
        store_halves(head, position, key, value);
        return;
    }
    uint8_t bytes[KV_HEAD_BYTES_MAX];
    size_t n_scales = kv_scale_bytes(head->type, head->dim);
    kv_encode_key(head->type, key, centre, head->dim, bytes);
    store_column(scales_of(head, head->key_scales, position), bytes, n_scales);
    store_column(keys_of(head, head->type, position), bytes + n_scales, head->value_bytes);
    kv_encode(head->type, value, head->dim, bytes);
    store_column(scales_of(head, head->value_scales, position), bytes, n_scales);
    memcpy(values_of(head, position), bytes + n_scales, head->value_bytes);
}

/* Multiplying by 2^120 corrects the exponent's bias, and normalises subnormals too. */
INLINE vf load_e4m3(const uint8_t *bytes)
{
    return (vf)((vu)vi_load_bytes(bytes) << 20 & 0x87f00000) * 0x1p120F;
}

/* Decodes LANES neighbouring codes; in nvfp4, without their block's scale. */
INLINE vf load_codes(enum kv_type type, const uint8_t *codes)
{
    switch (type) {
    case KV_Q8:
        return __builtin_convertvector(vi_load_bytes(codes), vf);
    case KV_FP8:
        return load_e4m3(codes);
    case KV_NVFP4:
        return vf_from_e2m1(vi_load_nibbles(codes));
    default:
        return vf_from_f16(vh_load(codes));
    }
}

/* Element `even + odd` of the keys at LANES positions, where `odd` is 0 or 1. */
INLINE vf load_keys(enum kv_type type, const uint8_t *keys, int even, int odd)
{
    keys += kv_code_bytes(type, even) * PAGE_TOKENS;
    if (type == KV_NVFP4)
        return vf_from_e2m1(vi_load_bytes(keys) >> 4 * odd);
    return load_codes(type, keys + kv_code_bytes(type, odd * PAGE_TOKENS));
}

/* The scales of LANES positions. */
INLINE vf load_scales(const uint8_t *scales)
{
    vu low = (vu)vi_load_bytes(scales) & 0xff, high = (vu)vi_load_bytes(scales + PAGE_TOKENS);
    return (vf)(high << 24 | low << 16);
}

/* In nvfp4, for LANES positions, the scales of the block that holds element `i`. */
INLINE vf load_block_scales(const uint8_t *scales, int i)
{
    return load_e4m3(scales + (KV_SCALE_BYTES + i / KV_BLOCK) * PAGE_TOKENS);
}
