/* Loops along one row of floats, of any length. */
#pragma once

#include "kernels/formats/activation.h"

static void rows_add(const float *a, const float *b, int n, float *out)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, n - i,
                      vf_load_some(a + i, n - i, 0) + vf_load_some(b + i, n - i, 0));
}

static void rows_mul(const float *a, const float *b, int n, float *out)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, n - i,
                      vf_load_some(a + i, n - i, 0) * vf_load_some(b + i, n - i, 0));
}

static void rows_activate(enum activation activation, const float *in, int n, float *out)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, n - i, vf_activate(activation, vf_load_some(in + i, n - i, 0)));
}

static void rows_softcap(const float *in, float cap, int n, float *out)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, n - i, vf_softcap(vf_load_some(in + i, n - i, 0), cap));
}

static void rows_subtract_mean(const float *in, int n, float *out)
{
    vf sums = {0};
    for (int i = 0; i < n; i += LANES)
        sums += vf_load_some(in + i, n - i, 0);
    float mean = vf_reduce_add(sums) / (float)n;
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, n - i, vf_load_some(in + i, n - i, 0) - mean);
}

static void rows_norm(const float *in, const float *weight, int n, float divisor, float epsilon,
                      float *out)
{
    vf squares = {0};
    for (int i = 0; i < n; i += LANES) {
        vf x = vf_load_some(in + i, n - i, 0);
        squares = vf_fma(x, x, squares);
    }
    float factor = 1 / sqrtf(vf_reduce_add(squares) / divisor + epsilon);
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

static void rows_add_scaled(const float *in, float factor, int n, float *out)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, n - i,
                      vf_fma(vf_load_some(in + i, n - i, 0), vf_splat(factor),
                             vf_load_some(out + i, n - i, 0)));
}

static void rows_gate(const struct op_attributes *attributes, const float *gate, const float *up,
                      int n, float *out)
{
    const struct op_attributes a = *attributes;
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, n - i,
                      vf_gate(a.activation, a.cap, a.factor, vf_load_some(gate + i, n - i, 0),
                              vf_load_some(up + i, n - i, 0)));
}

static float rows_max(const float *in, int n)
{
    vf max = vf_splat(in[0]);
    vi suspect = {0};
    for (int i = 0; i < n; i += LANES) {
        vf x = vf_load_some(in + i, n - i, in[0]);
        max = vf_max(max, x);
        suspect |= (vi)(x * 0) & INT32_MAX; /* Zero, unless x is infinite or NaN. */
    }
    return vi_reduce_max(suspect) ? NAN : vf_reduce_max(max);
}

INLINE float exponentiate(const float *in, float max, float factor, int n, float *out)
{
    vf sum = {0};
    for (int i = 0; i < n; i += LANES) {
        vf weight = vf_exp((vf_load_some(in + i, n - i, -INFINITY) - max) * factor);
        vf_store_some(out + i, n - i, weight);
        sum += weight;
    }
    return vf_reduce_add(sum);
}

static float rows_exponentiate(const float *in, float max, float factor, int n, float *out)
{
    return exponentiate(in, max, factor, n, out);
}

static int rows_find(const float *in, int start, int n, float threshold)
{
    int i = start;
    while (i + LANES <= n && !vf_any_at_least(vf_load(in + i), threshold))
        i += LANES;
    while (i < n && in[i] < threshold)
        i++;
    return i;
}
