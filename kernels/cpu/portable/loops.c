/* The SIMD primitives (loops/all.h) in GNU C vectors, for any little-endian processor. */
#define LOOPS loops_portable
#define ISA "portable"
#define LANES 4
enum { FLOAT_ROWS = 4, Q8_ROWS = 3, LOWBIT_ROWS = 3, ATTEND_VECTORS = 2 };
enum { Q8_OFFSET = 0, Q8_PRESCALED = 0, PARTIAL_BITS = 16 };

#include "kernels/cpu/loops/vector.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights are read as they are stored");

typedef int16_t q8_element;

INLINE vi vi_load_q8(const uint8_t *bytes)
{
    int8_t narrow __attribute__((vector_size(2 * LANES)));
    memcpy(&narrow, bytes, sizeof narrow);
    return (vi) __builtin_convertvector(narrow, shorts);
}

/* The sum of two products fits in 16 bits, so it is made in the upper half of each lane. */
INLINE vi vi_dot(vi sum, vi weights, const q8_element *values, int word)
{
    vu products = (vu)((shorts)weights * (shorts)vi_splat(values + 2 * word));
    return sum + ((vi)(products + (products << 16)) >> 16);
}

/* `even` is the even bytes of `codes`, widened. */
INLINE vi dot_bytes(vi partial, shorts even, vi codes, const int8_t *values, int word)
{
    shorts pairs = (shorts)vi_splat(values + 4 * word);
    even *= (shorts)((ushorts)pairs << 8) >> 8;
    return (vi)((ushorts)partial + (ushorts)(even + ((shorts)codes >> 8) * (pairs >> 8)));
}

INLINE vi vi_dot_codes(vi partial, vi codes, const int8_t *values, int word)
{
    return dot_bytes(partial, (shorts)codes & 0xff, codes, values, word);
}

INLINE vi vi_dot_levels(vi partial, vi levels, const int8_t *values, int word)
{
    return dot_bytes(partial, (shorts)((ushorts)levels << 8) >> 8, levels, values, word);
}

/* Not inlined: without a byte shuffle, as in SSE2, this is some fifty instructions. */
static __attribute__((noinline)) vi vi_look_up(vu_table table, vu codes)
{
    typedef uint8_t bytes __attribute__((vector_size(16)));
    bytes entries = (bytes)table, indices = (bytes)codes, out;
    UNROLL
    for (int i = 0; i < 16; i++)
        out[i] = entries[indices[i]];
    return (vi)out;
}

INLINE vu vu_gather(const uint32_t *table, vu indices)
{
    return (vu){table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}

INLINE vi vi_add_scaled(vi sum, vi partial, vi scale)
{
    return sum + (((vi)((vu)partial << 16) >> 16) + (partial >> 16)) * scale;
}

/* Shifts by multiplying, since SSE2 cannot shift each lane by a count of its own. */
INLINE vu shift_halves(const uint8_t *bytes, ushorts powers)
{
    return (vu)((ushorts)vi_splat(bytes) * powers);
}

INLINE vi vi_load_bytes(const uint8_t *bytes)
{
    vu shifted = shift_halves(bytes, (ushorts){256, 0, 1, 0, 0, 256, 0, 1});
    return (vi)(shifted | shifted << 16) >> 24;
}

INLINE vi vi_load_nibbles(const uint8_t *bytes)
{
    return (vi)shift_halves(bytes, (ushorts){4096, 0, 256, 0, 16, 0, 1, 0}) >> 12;
}

/* Decoded as normal numbers, the two subnormal codes give 0.5 and 0.75; 0 and 0.5 are right. */
INLINE vf vf_from_e2m1(vi codes)
{
    vf normal = (vf)(((codes & 7) << 22) + (126 << 23));
    vf magnitude = normal + (vf)((vi)(normal - 1) & (normal < 1));
    return (vf)((vu)magnitude | (vu)(codes & 8) << 28);
}

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return a * b + c;
}

INLINE vf vf_max(vf a, vf b)
{
    return vf_select(a > b, a, b);
}

/* f16_to_f32, a vector at a time. */
INLINE vf vf_from_f16(vh halves)
{
    vu wide = __builtin_convertvector(halves, vu);
    vu bits = (vu)((vf)((wide & 0x7fff) << 13) * 0x1p112F);
    bits |= (vu)((wide & 0x7c00) == 0x7c00) & 0x7f800000;
    return (vf)(bits | (wide & 0x8000) << 16);
}

INLINE vh vf_to_f16(vf value)
{
    return (vh){f16_from_f32(value[0]), f16_from_f32(value[1]), f16_from_f32(value[2]),
                f16_from_f32(value[3])};
}

INLINE float vf_reduce_add(vf value)
{
    return (value[0] + value[2]) + (value[1] + value[3]);
}

INLINE float vf_reduce_max(vf value)
{
    return MAX(MAX(value[0], value[1]), MAX(value[2], value[3]));
}

INLINE int32_t vi_reduce_add(vi value)
{
    return value[0] + value[1] + value[2] + value[3];
}

INLINE int32_t vi_reduce_max(vi value)
{
    return MAX(MAX(value[0], value[1]), MAX(value[2], value[3]));
}

INLINE bool vf_any_at_least(vf value, float threshold)
{
    return vf_reduce_max(value) >= threshold;
}

#include "kernels/cpu/loops/all.h"
