/*
 * PTX's .approx instructions, whose bits differ between GPUs.
 *
 * Each result is the true value plus an error within the bound that NVIDIA documents. The error is
 * a hash of the true value, so equal inputs give equal results as they do on a GPU, but no test can
 * pass by relying on the host's libm. The special cases that the ISA lists are exact.
 */
#include <math.h>
#include <string.h>

#include "common/base/random.h"
#include "tests/ptx/runtime.h"

/* The spacing of f32 values around `value`. */
static double ulp(double value)
{
    int exponent;
    frexp(value, &exponent);
    return ldexp(1, exponent < -125 ? -149 : exponent - 24);
}

/* `bound` is the largest absolute error, of which the final rounding may use half an ulp. */
static uint64_t perturb(int form, double value, double bound)
{
    if (!isfinite(value) || value == 0)
        return ptx_encode(form, value);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    double error = (2 * random_unit_at(0, bits) - 1) * fmax(bound - ulp(value) / 2, 0);
    return ptx_encode(form, copysign(fmax(fabs(value) + error, 0), value));
}

static uint64_t within_ulps(int form, double value, int n_ulps)
{
    /* Far below the smallest subnormal, every implementation gives zero. */
    return perturb(form, value, fabs(value) < 0x1p-151 ? 0 : n_ulps * ulp(value));
}

uint64_t ptx_ex2_approx(int form, uint64_t a)
{
    double x = ptx_decode(form, a);
    return within_ulps(form, exp2(x), x == 0 ? 0 : 2);
}

/* The bound is absolute near 1, and relative elsewhere. */
uint64_t ptx_lg2_approx(int form, uint64_t a)
{
    double y = log2(ptx_decode(form, a));
    return perturb(form, y, 0x1p-22 * fmax(fabs(y), 1));
}

uint64_t ptx_rcp_approx(int form, uint64_t a)
{
    return within_ulps(form, 1 / ptx_decode(form, a), 1);
}

uint64_t ptx_rsqrt_approx(int form, uint64_t a)
{
    double y = 1 / sqrt(ptx_decode(form, a));
    return perturb(form, y, exp2(-22.9) * y);
}

uint64_t ptx_sqrt_approx(int form, uint64_t a)
{
    double y = sqrt(ptx_decode(form, a));
    return perturb(form, y, 0x1p-23 * y);
}

uint64_t ptx_tanh_approx(int form, uint64_t a)
{
    double x = ptx_decode(form, a), y = tanh(x);
    return perturb(form, y, isinf(x) ? 0 : 0x1p-11 * fabs(y));
}

/* This multiplies by the reciprocal, which is zero for a divisor beyond 2^126. */
uint64_t ptx_div_approx(int form, uint64_t a, uint64_t b)
{
    double x = ptx_decode(form, a), y = ptx_decode(form, b);
    return within_ulps(form, fabs(y) > 0x1p126 ? x * copysign(0, y) : x / y, 2);
}
