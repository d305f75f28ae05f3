/* Counts of values in buckets that double. A zeroed struct is empty. */
#pragma once

#include <stdint.h>

enum { HISTOGRAM_BUCKETS = 18 };

/* Bucket i has values of up to 2^i units that no lower one has, and the last has the rest. */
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
