/* The SIMD primitives (loops/all.h) in NEON, with the dot product extension (SDOT by element). */
#include <arm_neon.h>

#define LOOPS loops_neon
#define ISA "neon"
#define LANES 4
enum { FLOAT_ROWS = 10, Q8_ROWS = 5, LOWBIT_ROWS = 5, ATTEND_VECTORS = 4 };
enum { Q8_OFFSET = 0, Q8_PRESCALED = 0, PARTIAL_BITS = 32 };

#include "kernels/cpu/loops/vector.h"

typedef int8_t q8_element;

INLINE vi vi_load_q8(const uint8_t *bytes)
{
    return (vi)vld1q_u8(bytes);
}

INLINE vi vi_dot(vi sum, vi weights, const q8_element *values, int word)
{
    int8x16_t four_words = vld1q_s8(values + word / 4 * 16);
    switch (word % 4) {
    case 0:
        return vdotq_laneq_s32(sum, (int8x16_t)weights, four_words, 0);
    case 1:
        return vdotq_laneq_s32(sum, (int8x16_t)weights, four_words, 1);
    case 2:
        return vdotq_laneq_s32(sum, (int8x16_t)weights, four_words, 2);
    default:
        return vdotq_laneq_s32(sum, (int8x16_t)weights, four_words, 3);
    }
}

INLINE vi vi_dot_codes(vi partial, vi codes, const int8_t *values, int word)
{
    return vi_dot(partial, codes, values, word);
}

INLINE vi vi_dot_levels(vi partial, vi levels, const int8_t *values, int word)
{
    return vi_dot(partial, levels, values, word);
}

INLINE vi vi_look_up(vu_table table, vu codes)
{
    return (vi)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)codes);
}

INLINE vu vu_gather(const uint32_t *table, vu indices)
{
    return (vu){table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}

INLINE vi vi_add_scaled(vi sum, vi partial, vi scale)
{
    return sum + partial * scale;
}

INLINE vi vi_load_bytes(const uint8_t *bytes)
{
    return (vi)((vu)vi_splat(bytes) << (vu){24, 16, 8, 0}) >> 24;
}

INLINE vi vi_load_nibbles(const uint8_t *bytes)
{
    return vi_splat(bytes) >> (vi){0, 4, 8, 12};
}

/* Two table lookups give the upper two bytes of each float. Indices out of range zero the rest. */
INLINE vf vf_from_e2m1(vi codes)
{
    const uint8x16x2_t table = {{
        {0, 0, 0x80, 0xc0, 0, 0x40, 0x80, 0xc0, 0, 0, 0x80, 0xc0, 0, 0x40, 0x80, 0xc0},
        {0, 0x3f, 0x3f, 0x3f, 0x40, 0x40, 0x40, 0x40, 0x80, 0xbf, 0xbf, 0xbf, 0xc0, 0xc0, 0xc0,
         0xc0},
    }};
    return (vf)vqtbl2q_u8(table, (uint8x16_t)(((vu)codes & 15) * 0x01010000 + 0x1000ffff));
}

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return vfmaq_f32(c, a, b);
}

INLINE vf vf_max(vf a, vf b)
{
    return vmaxq_f32(a, b);
}

INLINE vf vf_from_f16(vh halves)
{
    return vcvt_f32_f16((float16x4_t)halves);
}

INLINE vh vf_to_f16(vf value)
{
    return (vh)vcvt_f16_f32(value);
}

INLINE float vf_reduce_add(vf value)
{
    return vaddvq_f32(value);
}

INLINE float vf_reduce_max(vf value)
{
    return vmaxvq_f32(value);
}

INLINE int32_t vi_reduce_add(vi value)
{
    return vaddvq_s32(value);
}

INLINE int32_t vi_reduce_max(vi value)
{
    return vmaxvq_s32(value);
}

INLINE bool vf_any_at_least(vf value, float threshold)
{
    return vmaxvq_u32((uint32x4_t)(value >= threshold));
}

#include "kernels/cpu/loops/all.h"
