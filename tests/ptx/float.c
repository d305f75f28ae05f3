/*
 * PTX's exactly rounded floating-point instructions, in every rounding mode.
 *
 * An operation on f32, f16 or bf16 is computed in double, and ptx_encode() then rounds it. Rounding
 * twice does no harm. A product is exact in double. A quotient or a root cannot land on a boundary
 * of the narrow type unless it is exact, because double has over twice the precision. A sum is
 * rounded to odd (Boldo and Melquiond), which keeps in its last bit whether anything was lost.
 *
 * Plain f32 with round to nearest is most of the work, and uses the host's own instructions.
 */
#include <math.h>
#include <string.h>

#include "common/base/macros.h"
#include "tests/ptx/runtime.h"

enum { F64_FRACTION_BITS = 52, F64_BIAS = 1023, F32_NAN = 0x7fffffff };

static const struct format {
    int exponent_bits, fraction_bits;
} formats[] = {[PTX_F32] = {8, 23}, [PTX_F16] = {5, 10}, [PTX_BF16] = {8, 7}};

#define BIT_CAST(type, value)              \
    ({                                     \
        __typeof__(value) from_ = (value); \
        type to_;                          \
        memcpy(&to_, &from_, sizeof to_);  \
        to_;                               \
    })

static float f32(uint32_t bits)
{
    return BIT_CAST(float, bits);
}

/* A GPU gives one NaN, whose sign is clear, where a CPU would keep a source's sign and payload. */
static uint32_t f32_bits(float value)
{
    return isnan(value) ? F32_NAN : BIT_CAST(uint32_t, value);
}

static double decode_f16(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 0   ? fraction * 0x1p-24
                       : exponent < 31 ? (1024 + fraction) * 0x1p-25 * (1 << exponent)
                       : fraction      ? NAN
                                       : INFINITY;
    return copysign(magnitude, (int16_t)bits);
}

double ptx_decode(int form, uint64_t bits)
{
    switch (form & PTX_TYPE_MASK) {
    case PTX_F64:
        return BIT_CAST(double, bits);
    case PTX_F16:
        return decode_f16(bits);
    case PTX_BF16:
        return f32(bits << 16);
    default:
        return form & PTX_FTZ && fabsf(f32(bits)) < 0x1p-126F ? copysign(0, f32(bits)) : f32(bits);
    }
}

/* Rounds a number's magnitude to the bits of a narrow format. */
static uint64_t encode_magnitude(int form, struct format format, double value)
{
    uint64_t bits = BIT_CAST(uint64_t, fabs(value)), one = 1ULL << F64_FRACTION_BITS;
    uint64_t significand = bits < one ? bits : one | (bits & (one - 1));
    int min_exponent = 2 - (1 << (format.exponent_bits - 1));
    int above_min = (int)(bits >> F64_FRACTION_BITS) - F64_BIAS - min_exponent;

    /* A subnormal result keeps fewer bits. */
    int n_dropped = MIN(F64_FRACTION_BITS - format.fraction_bits - MIN(above_min, 0), 63);
    uint64_t kept = significand >> n_dropped, dropped = significand - (kept << n_dropped);
    bool is_nearest = (form & PTX_ROUNDING_MASK) == PTX_RN;
    bool is_outward = (form & PTX_ROUNDING_MASK) == (signbit(value) ? PTX_RM : PTX_RP);
    kept += is_nearest ? dropped + (kept & 1) > 1ULL << (n_dropped - 1) : is_outward && dropped;

    /* The leading bit of `kept` adds one to the exponent field, and a carry adds another. */
    uint64_t result = ((uint64_t)MAX(above_min, 0) << format.fraction_bits) + kept;
    uint64_t infinity = ((1ULL << format.exponent_bits) - 1) << format.fraction_bits;
    if (result >= infinity) {
        bool overflows = isinf(value) || is_nearest || is_outward;
        return overflows && !(form & PTX_SATFINITE) ? infinity : infinity - 1;
    }
    return form & PTX_FTZ && result >> format.fraction_bits == 0 ? 0 : result;
}

uint64_t ptx_encode(int form, double value)
{
    if (form == PTX_F32)
        return f32_bits((float)value);
    if (form & PTX_SAT)
        value = value > 0 ? fmin(value, 1) : 0;
    if (form & PTX_RELU && value <= 0)
        value = 0;
    if ((form & PTX_TYPE_MASK) == PTX_F64)
        return BIT_CAST(uint64_t, value);

    struct format format = formats[form & PTX_TYPE_MASK];
    uint64_t sign = 1ULL << (format.exponent_bits + format.fraction_bits);
    if (isnan(value))
        return sign - 1;
    return (signbit(value) ? sign : 0) | encode_magnitude(form, format, value);
}

/* Encodes a + b with one rounding. */
static uint64_t encode_sum(int form, double a, double b)
{
    double sum = a + b;
    if ((form & PTX_TYPE_MASK) == PTX_F64 || !isfinite(sum))
        return ptx_encode(form, sum);
    if (sum == 0 && (form & PTX_ROUNDING_MASK) == PTX_RM)
        return ptx_encode(form, -(-a - b)); /* In this mode alone, x - x is -0. */

    double b_part = sum - a, error = (a - (sum - b_part)) + (b - b_part); /* Knuth's TwoSum */
    if (error != 0 && BIT_CAST(uint64_t, sum) % 2 == 0)
        sum = nextafter(sum, copysign(INFINITY, error));
    return ptx_encode(form, sum);
}

uint64_t ptx_add(int form, uint64_t a, uint64_t b)
{
    if (form == PTX_F32)
        return f32_bits(f32(a) + f32(b));
    return encode_sum(form, ptx_decode(form, a), ptx_decode(form, b));
}

uint64_t ptx_sub(int form, uint64_t a, uint64_t b)
{
    if (form == PTX_F32)
        return f32_bits(f32(a) - f32(b));
    return encode_sum(form, ptx_decode(form, a), -ptx_decode(form, b));
}

uint64_t ptx_mul(int form, uint64_t a, uint64_t b)
{
    if (form == PTX_F32)
        return f32_bits(f32(a) * f32(b));
    return ptx_encode(form, ptx_decode(form, a) * ptx_decode(form, b));
}

uint64_t ptx_fma(int form, uint64_t a, uint64_t b, uint64_t c)
{
    if (form == PTX_F32)
        return f32_bits(fmaf(f32(a), f32(b), f32(c)));
    double x = ptx_decode(form, a), y = ptx_decode(form, b), z = ptx_decode(form, c);
    return form == PTX_F64 ? ptx_encode(form, fma(x, y, z)) : encode_sum(form, x * y, z);
}

uint64_t ptx_div(int form, uint64_t a, uint64_t b)
{
    return ptx_encode(form, ptx_decode(form, a) / ptx_decode(form, b));
}

uint64_t ptx_rcp(int form, uint64_t a)
{
    return ptx_encode(form, 1 / ptx_decode(form, a));
}

uint64_t ptx_sqrt(int form, uint64_t a)
{
    return ptx_encode(form, sqrt(ptx_decode(form, a)));
}

uint64_t ptx_abs(int form, uint64_t a)
{
    return form == PTX_F32 ? f32_bits(fabsf(f32(a))) : ptx_encode(form, fabs(ptx_decode(form, a)));
}

uint64_t ptx_neg(int form, uint64_t a)
{
    return ptx_encode(form, -ptx_decode(form, a));
}

/* +0 is greater than -0. */
static double maximum(int form, double a, double b)
{
    if (isnan(a) || isnan(b))
        return form & PTX_NAN ? NAN : fmax(a, b);
    return a > b || (a == b && signbit(b)) ? a : b;
}

uint64_t ptx_min(int form, uint64_t a, uint64_t b)
{
    return ptx_encode(form, -maximum(form, -ptx_decode(form, a), -ptx_decode(form, b)));
}

uint64_t ptx_max(int form, uint64_t a, uint64_t b)
{
    return ptx_encode(form, maximum(form, ptx_decode(form, a), ptx_decode(form, b)));
}

enum ptx_outcome ptx_compare(int form, uint64_t a, uint64_t b)
{
    double x = ptx_decode(form, a), y = ptx_decode(form, b);
    return x < y ? PTX_LESS : x > y ? PTX_GREATER : x == y ? PTX_EQUAL : PTX_UNORDERED;
}

uint64_t ptx_convert(int to, int from, uint64_t a)
{
    return ptx_encode(to, ptx_decode(from, a));
}

static double integral(int form, uint64_t a)
{
    switch (form & PTX_ROUNDING_MASK) {
    case PTX_RZ:
        return trunc(ptx_decode(form, a));
    case PTX_RM:
        return floor(ptx_decode(form, a));
    case PTX_RP:
        return ceil(ptx_decode(form, a));
    default:
        return rint(ptx_decode(form, a));
    }
}

uint64_t ptx_round(int form, uint64_t a)
{
    return ptx_encode(form, integral(form, a));
}

/* Saturates. NaN gives zero, or only the top bit if either type has 64 bits. */
uint64_t ptx_to_integer(int form, int width, bool is_signed, uint64_t a)
{
    double value = integral(form, a);
    if (isnan(value))
        return width == 64 || (form & PTX_TYPE_MASK) == PTX_F64 ? 1ULL << (width - 1) : 0;
    double limit = ldexp(1, width - is_signed);
    if (value >= limit)
        return UINT64_MAX >> (64 - width + is_signed);
    return is_signed ? (uint64_t)(int64_t)fmax(value, -limit) : (uint64_t)fmax(value, 0);
}

/* A 64-bit integer may not fit in a double, but each of its halves does. */
uint64_t ptx_from_signed(int form, int64_t a)
{
    return encode_sum(form, (double)(a >> 32) * 0x1p32, (uint32_t)a);
}

uint64_t ptx_from_unsigned(int form, uint64_t a)
{
    return encode_sum(form, (double)(a >> 32) * 0x1p32, (uint32_t)a);
}
