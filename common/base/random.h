/*
 * Counter-based random numbers (SplitMix64): each is a pure function of a seed and an index, so
 * draws do not depend on the order in which they are made.
 */
#pragma once

#include <stdint.h>

static inline uint64_t random_mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

static inline uint64_t random_at(uint64_t seed, uint64_t index)
{
    return random_mix(random_mix(seed) + (index + 1) * 0x9e3779b97f4a7c15);
}

/* Uniform in [0, 1). */
static inline double random_unit_at(uint64_t seed, uint64_t index)
{
    return (double)(random_at(seed, index) >> 11) * 0x1p-53;
}
