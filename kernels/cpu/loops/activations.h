/* exp and the activation functions, on vectors. NaN stays NaN in all of them. */
#pragma once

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

    static const float taylor[] = {1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 1 / 2.0F, 1, 1};
    vf series = vf_splat(1 / 720.0F);
    UNROLL
    for (size_t i = 0; i < ARRAY_SIZE(taylor); i++)
        series = vf_fma(series, r, vf_splat(taylor[i]));
    vf power = (vf)(((vu)shifted + 127) << 23);
    return vf_select(x < -80, vf_splat(0), series * power);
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

INLINE vf vf_tanh(vf x)
{
    return vf_times_sigmoid(vf_splat(2), 2 * x) - 1;
}

/* The normal distribution's CDF, by Abramowitz and Stegun's formula 7.1.26 for erf. */
INLINE vf vf_normal_cdf(vf x)
{
    static const float coefficients[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
    vf t = 1 / (1 + 0.3275911F * (float)M_SQRT1_2 * vf_abs(x)), series = vf_splat(1.061405429F);
    UNROLL
    for (size_t i = 0; i < ARRAY_SIZE(coefficients); i++)
        series = vf_fma(series, t, vf_splat(coefficients[i]));
    vf tail = 0.5F * series * t * vf_exp(-0.5F * x * x);
    return vf_select(x < 0, tail, 1 - tail);
}

INLINE vf vf_activate(enum activation activation, vf x)
{
    switch (activation) {
    case ACTIVATION_SILU:
        return vf_silu(x);
    case ACTIVATION_GELU:
        return x * vf_normal_cdf(x);
    case ACTIVATION_GELU_TANH: /* (1 + tanh(y)) / 2 is sigmoid(2 y). */
        return vf_times_sigmoid(x, (float)(M_2_SQRTPI * M_SQRT2) * (x + 0.044715F * x * x * x));
    case ACTIVATION_RELU:
        return vf_select(x < 0, vf_splat(0), x);
    case ACTIVATION_RELU_SQUARED:
        return vf_select(x < 0, vf_splat(0), x * x);
    case ACTIVATION_SIGMOID:
        break;
    }
    return vf_times_sigmoid(vf_splat(1), x);
}
