/* The inner loop of mma and of cuBLAS, in vectors so that it is quick at any optimisation level. */
#pragma once

typedef float simt_floats __attribute__((vector_size(16), aligned(4), may_alias));

/* `n` is a multiple of 8. */
static inline float simt_dot(const float *a, const float *b, int n)
{
    simt_floats even = {0}, odd = {0};
    for (int i = 0; i < n; i += 8) {
        even += *(const simt_floats *)&a[i] * *(const simt_floats *)&b[i];
        odd += *(const simt_floats *)&a[i + 4] * *(const simt_floats *)&b[i + 4];
    }
    even += odd;
    return (even[0] + even[1]) + (even[2] + even[3]);
}
