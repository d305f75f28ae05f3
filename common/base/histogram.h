/* A histogram with power-of-two buckets. A zeroed struct is empty. */
#pragma once

#include <stdint.h>

enum { HISTOGRAM_BUCKETS = 18 };

/* Bucket i counts values in (2^(i-1), 2^i] units. Bucket 0 starts at 0; the last is unbounded. */
struct histogram {
    uint64_t counts[HISTOGRAM_BUCKETS + 1];
    double sum; /* in units */
};

static inline void histogram_add(struct histogram *histogram, double units)
{
    int i = 0;
    while (i < HISTOGRAM_BUCKETS && units > 1 << i)
        i++;
    histogram->counts[i]++;
    histogram->sum += units;
}
