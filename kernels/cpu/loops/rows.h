/* Loops along one row of floats, of any length. */
#pragma once

/* Good to about 2e-7. Exactly 1 at 0, and exactly 0 below -80, which keeps subnormals out of sums.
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

INLINE vf vf_gate(vf gate, vf value)
{
    return gate / (1 + vf_exp(-gate)) * value;
}

static void rows_gate(const float *gates, const float *values, int n, float *out)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(
            out + i, n - i,
            vf_gate(vf_load_some(gates + i, n - i, 0), vf_load_some(values + i, n - i, 0)));
}

static void rows_norm(const float *in, const float *weight, int n, float epsilon, float *out)
{
    vf squares = {0};
    for (int i = 0; i < n; i += LANES) {
        vf x = vf_load_some(in + i, n - i, 0);
        squares = vf_fma(x, x, squares);
    }
    float factor = 1 / sqrtf(vf_sum(squares) / (float)n + epsilon);
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, n - i,
                      vf_load_some(in + i, n - i, 0) * factor * vf_load_some(weight + i, n - i, 0));
}

static void rows_rope(const float *in, const float *table, int dim, float *out)
{
    int half = dim / 2;
    for (int i = 0; i < half; i += LANES) {
        int n = half - i;
        vf x = vf_load_some(in + i, n, 0), y = vf_load_some(in + half + i, n, 0);
        vf cosine = vf_load_some(table + i, n, 0), sine = vf_load_some(table + half + i, n, 0);
        vf_store_some(out + i, n, x * cosine - y * sine);
        vf_store_some(out + half + i, n, y * cosine + x * sine);
    }
}

static void rows_scale(const float *in, float factor, int n, float *out)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, n - i, vf_load_some(in + i, n - i, 0) * factor);
}

static float rows_peak(const float *in, int n)
{
    vf peak = vf_splat(in[0]);
    vi suspect = {0};
    for (int i = 0; i < n; i += LANES) {
        vf x = vf_load_some(in + i, n - i, in[0]);
        peak = vf_max(peak, x);
        suspect |= (vi)(x * 0) & INT32_MAX; /* Zero, unless x is infinite or NaN. */
    }
    return vi_peak(suspect) ? NAN : vf_peak(peak);
}

INLINE float exponentiate(const float *in, float peak, float factor, int n, float *out)
{
    vf sum = {0};
    for (int i = 0; i < n; i += LANES) {
        vf weight = vf_exp((vf_load_some(in + i, n - i, -INFINITY) - peak) * factor);
        vf_store_some(out + i, n - i, weight);
        sum += weight;
    }
    return vf_sum(sum);
}

static float rows_exponentiate(const float *in, float peak, float factor, int n, float *out)
{
    return exponentiate(in, peak, factor, n, out);
}

static int rows_find(const float *in, int start, int n, float floor)
{
    int i = start;
    while (i + LANES <= n && !vf_any_from(vf_load(in + i), floor))
        i += LANES;
    while (i < n && in[i] < floor)
        i++;
    return i;
}
