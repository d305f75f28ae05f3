/*
 * The SIMD primitives (loops/all.h) in AVX2, with FMA and F16C.
 *
 * vpmaddubsw would saturate on q8_0's codes unless signs were moved between its operands for each
 * row. So those weights are instead widened to 16 bits, once for a whole tile, and multiplied with
 * 16-bit activations by vpmaddwd.
 */
#include <immintrin.h>

#define LOOPS loops_avx2
#define ISA "avx2"
#define LANES 8
enum { FLOAT_ROWS = 6, Q8_ROWS = 5, LOWBIT_ROWS = 4, ATTEND_VECTORS = 2 };
enum { Q8_OFFSET = 0, Q8_PRESCALED = 1, PARTIAL_BITS = 16 };

#include "kernels/cpu/loops/vector.h"

typedef int16_t q8_element;

INLINE vi vi_load_q8(const uint8_t *bytes)
{
    return (vi)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)bytes));
}

INLINE vi vi_dot(vi sum, vi weights, const q8_element *values, int word)
{
    sum += (vi)_mm256_madd_epi16((__m256i)weights, (__m256i)vi_splat(values + 2 * word));
    /* Otherwise the compiler regroups a block's additions, and runs out of registers. */
    __asm__("" : "+x"(sum));
    return sum;
}

INLINE vi vi_dot_codes(vi partial, vi codes, const int8_t *values, int word)
{
    __m256i pairs = _mm256_maddubs_epi16((__m256i)codes, (__m256i)vi_splat(values + 4 * word));
    partial = (vi)_mm256_add_epi16((__m256i)partial, pairs);
    __asm__("" : "+x"(partial));
    return partial;
}

/* vpmaddubsw needs one operand unsigned, so the activations' signs move to the levels. */
INLINE vi vi_dot_levels(vi partial, vi levels, const int8_t *values, int word)
{
    __m256i x = (__m256i)vi_splat(values + 4 * word);
    __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(x), _mm256_sign_epi8((__m256i)levels, x));
    return (vi)((ushorts)partial + (ushorts)pairs);
}

INLINE vi vi_look_up(vu_table table, vu codes)
{
    __m256i twice = {(int64_t)table[0], (int64_t)table[1], (int64_t)table[0], (int64_t)table[1]};
    return (vi)_mm256_shuffle_epi8(twice, (__m256i)codes);
}

INLINE vu vu_gather(const uint32_t *table, vu indices)
{
    return (vu)_mm256_i32gather_epi32((const int *)table, (__m256i)indices, sizeof *table);
}

INLINE vi vi_add_scaled(vi sum, vi partial, vi scale)
{
    vu twice = ((vu)scale & 0xffff) | (vu)scale << 16;
    return sum + (vi)_mm256_madd_epi16((__m256i)partial, (__m256i)twice);
}

INLINE vi vi_load_bytes(const uint8_t *bytes)
{
    return (vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)bytes));
}

INLINE vi vi_load_nibbles(const uint8_t *bytes)
{
    return vi_splat(bytes) >> (vi){0, 4, 8, 12, 16, 20, 24, 28};
}

/*
 * A table lookup gives the magnitude. XOR with the code, shifted to the top, sets the sign; the
 * table is XORed beforehand with the three other bits, so that those cancel.
 */
INLINE vf vf_from_e2m1(vi codes)
{
    vu table = (vu)(vf){0, 0.5F, 1, 1.5F, 2, 3, 4, 6} ^ (vu) { 0, 1, 2, 3, 4, 5, 6, 7 } << 28;
    return (vf)((vu)_mm256_permutevar8x32_epi32((__m256i)table, (__m256i)codes) ^ (vu)codes << 28);
}

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vf vf_max(vf a, vf b)
{
    return _mm256_max_ps(a, b);
}

INLINE vf vf_from_f16(vh halves)
{
    return _mm256_cvtph_ps((__m128i)halves);
}

INLINE vh vf_to_f16(vf value)
{
    return (vh)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}

/* Each lane's partner in a reduction: 4, 2 or 1 lanes away. */
INLINE vf partner(vf value, int distance)
{
    if (distance == 4)
        return _mm256_permute2f128_ps(value, value, 1);
    return distance == 2 ? _mm256_permute_ps(value, 0x4e) : _mm256_permute_ps(value, 0xb1);
}

INLINE float vf_reduce_add(vf value)
{
    UNROLL
    for (int distance = 4; distance > 0; distance /= 2)
        value += partner(value, distance);
    return value[0];
}

INLINE float vf_reduce_max(vf value)
{
    UNROLL
    for (int distance = 4; distance > 0; distance /= 2)
        value = vf_max(value, partner(value, distance));
    return value[0];
}

INLINE int32_t vi_reduce_add(vi value)
{
    UNROLL
    for (int distance = 4; distance > 0; distance /= 2)
        value += (vi)partner((vf)value, distance);
    return value[0];
}

INLINE int32_t vi_reduce_max(vi value)
{
    UNROLL
    for (int distance = 4; distance > 0; distance /= 2)
        value = (vi)_mm256_max_epi32((__m256i)value, (__m256i)partner((vf)value, distance));
    return value[0];
}

INLINE bool vf_any_at_least(vf value, float threshold)
{
    return _mm256_movemask_ps((vf)(value >= threshold));
}

#include "kernels/cpu/loops/all.h"
