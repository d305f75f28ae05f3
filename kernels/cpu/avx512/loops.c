/*
 * The SIMD primitives (loops/all.h) in AVX-512 with VNNI. vpdpbusd multiplies unsigned bytes by
 * signed ones, so q8_0's weights are stored with Q8_OFFSET added.
 */
#include <immintrin.h>

#define LOOPS loops_avx512
#define ISA "avx512"
#define LANES 16
enum { FLOAT_ROWS = 12, Q8_ROWS = 6, LOWBIT_ROWS = 6, ATTEND_VECTORS = 4 };
enum { Q8_OFFSET = 128, Q8_PRESCALED = 0, PARTIAL_BITS = 32 };

#include "kernels/cpu/loops/vector.h"

typedef int8_t q8_element;

INLINE vi vi_load_q8(const uint8_t *bytes)
{
    return (vi)_mm512_loadu_si512(bytes);
}

INLINE vi vi_dot(vi sum, vi weights, const q8_element *values, int word)
{
    return (vi)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)weights,
                                   (__m512i)vi_splat(values + 4 * word));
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
    return (vi)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)table), (__m512i)codes);
}

INLINE vu vu_gather(const uint32_t *table, vu indices)
{
    return (vu)_mm512_i32gather_epi32((__m512i)indices, table, sizeof *table);
}

INLINE vi vi_add_scaled(vi sum, vi partial, vi scale)
{
    return sum + partial * scale;
}

INLINE vi vi_load_bytes(const uint8_t *bytes)
{
    return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)bytes));
}

INLINE vi vi_load_nibbles(const uint8_t *bytes)
{
    vi words =
        (vi)_mm512_mask_blend_epi32(0xff00, (__m512i)vi_splat(bytes), (__m512i)vi_splat(bytes + 4));
    return words >> (vi){0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28};
}

INLINE vf vf_from_e2m1(vi codes)
{
    vf table = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    return _mm512_permutexvar_ps((__m512i)codes, table);
}

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vf vf_max(vf a, vf b)
{
    return _mm512_max_ps(a, b);
}

INLINE vf vf_from_f16(vh halves)
{
    return _mm512_cvtph_ps((__m256i)halves);
}

INLINE vh vf_to_f16(vf value)
{
    return (vh)_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
}

INLINE float vf_reduce_add(vf value)
{
    return _mm512_reduce_add_ps(value);
}

INLINE float vf_reduce_max(vf value)
{
    return _mm512_reduce_max_ps(value);
}

INLINE int32_t vi_reduce_add(vi value)
{
    return _mm512_reduce_add_epi32((__m512i)value);
}

INLINE int32_t vi_reduce_max(vi value)
{
    return _mm512_reduce_max_epi32((__m512i)value);
}

INLINE bool vf_any_at_least(vf value, float threshold)
{
    return _mm512_cmp_ps_mask(value, vf_splat(threshold), _CMP_GE_OQ);
}

#include "kernels/cpu/loops/all.h"
