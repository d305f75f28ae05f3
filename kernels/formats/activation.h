/*
 * exp and the activation functions, written once so that `cpu` and `cuda` give the same bits. NaN
 * stays NaN in all of them.
 *
 * The including file defines `vf`, which is a SIMD vector of floats on the CPU and one float on the
 * GPU, its unsigned twin `vu`, INLINE, and the vf_ primitives used here. Every operation is IEEE
 * 754's, rounded to nearest. No product feeds a sum except through vf_fma(), or where the product
 * is exact, so a compiler that contracts multiply-adds, as nvcc does, changes nothing.
 */
#pragma once

#include "kernels/formats/format.h"

/* One step of Horner's rule. */
INLINE vf vf_horner(vf series, vf x, float coefficient)
{
    return vf_fma(series, x, vf_splat(coefficient));
}

/*
 * exp, with a relative error of about 2e-7. It is exactly 1 at 0, and exactly 0 below -80, which
 * keeps subnormals out of sums.
 */
INLINE vf vf_exp(vf x)
{
    x = vf_select(x > 88, vf_splat(88), x);
    /* x = n ln 2 + r. Adding 1.5 * 2^23 rounds n, and leaves it in the low bits. */
    vf shifted = vf_fma(x, vf_splat((float)M_LOG2E), vf_splat(0x1.8p23F));
    vf n = shifted - 0x1.8p23F;
    vf r = vf_fma(n, vf_splat(-0x1.62e4p-1F), x);
    r = vf_fma(n, vf_splat(-0x1.7f7d1cp-20F), r);

    vf taylor = vf_horner(vf_splat(1 / 720.0F), r, 1 / 120.0F);
    taylor = vf_horner(vf_horner(taylor, r, 1 / 24.0F), r, 1 / 6.0F);
    taylor = vf_horner(vf_horner(vf_horner(taylor, r, 1 / 2.0F), r, 1), r, 1);
    vf power_of_two = vf_from_bits((vf_to_bits(shifted) + 127) << 23);
    return vf_select(x < -80, vf_splat(0), taylor * power_of_two);
}

/* x * sigmoid(y) */
INLINE vf vf_times_sigmoid(vf x, vf y)
{
    return x / (1 + vf_exp(-y));
}

INLINE vf vf_silu(vf x)
{
    return vf_times_sigmoid(x, x);
}

/* cap * tanh(x / cap) */
INLINE vf vf_softcap(vf x, float cap)
{
    return cap * (vf_times_sigmoid(vf_splat(2), 2 * (x / cap)) - 1);
}

/* The normal distribution's CDF, by Abramowitz and Stegun's formula 7.1.26 for erf. */
INLINE vf vf_normal_cdf(vf x)
{
    vf t = 1 / vf_horner(vf_splat(0.3275911F * (float)M_SQRT1_2), vf_abs(x), 1);
    vf series = vf_horner(vf_horner(vf_splat(1.061405429F), t, -1.453152027F), t, 1.421413741F);
    series = 0.5F * vf_horner(vf_horner(series, t, -0.284496736F), t, 0.254829592F) * t;
    vf gaussian = vf_exp(-0.5F * x * x);
    return vf_select(x < 0, series * gaussian, vf_horner(-series, gaussian, 1));
}

INLINE vf vf_activate(enum activation activation, vf x)
{
    switch (activation) {
    case ACTIVATION_SILU:
        return vf_silu(x);
    case ACTIVATION_GELU:
        return x * vf_normal_cdf(x);
    case ACTIVATION_GELU_TANH: /* (1 + tanh(y)) / 2 is sigmoid(2 y). */
        return vf_times_sigmoid(x, (float)(M_2_SQRTPI * M_SQRT2) * vf_fma(0.044715F * x * x, x, x));
    case ACTIVATION_RELU:
        return vf_select(x < 0, vf_splat(0), x);
    case ACTIVATION_RELU_SQUARED:
        return vf_select(x < 0, vf_splat(0), x * x);
    case ACTIVATION_SIGMOID:
        break;
    }
    return vf_times_sigmoid(vf_splat(1), x);
}

/* An expert's activation(gate) * up; or, if `cap` is not 0, gpt-oss's clamped SwiGLU with `alpha`.
 */
INLINE vf vf_gate(enum activation activation, float cap, float alpha, vf gate, vf up)
{
    if (cap == 0)
        return vf_activate(activation, gate) * up;
    gate = vf_select(gate > cap, vf_splat(cap), gate);
    up = vf_select(up > cap, vf_splat(cap), vf_select(up < -cap, vf_splat(-cap), up));
    return vf_times_sigmoid(gate, alpha * gate) * (up + 1);
}
