/* What every cmocka program includes, and a seeded generator for property tests. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/base/random.h"

static inline uint32_t random_below(uint64_t *state, uint32_t bound)
{
    return (uint32_t)(random_at(0, (*state)++) % bound);
}

/* Uniform in [-1, 1). */
static inline float random_signed(uint64_t *state)
{
    return (float)random_below(state, 1 << 24) / (1 << 23) - 1;
}
