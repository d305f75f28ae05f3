/* A bitset in 32-bit words. Bit 0 is the lowest bit of the first word. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { BITS_PER_WORD = 32 };

static inline int bits_n_words(int n_bits)
{
    return (n_bits + BITS_PER_WORD - 1) / BITS_PER_WORD;
}

static inline bool bits_has(const uint32_t *bits, uint32_t index)
{
    return bits[index / BITS_PER_WORD] >> index % BITS_PER_WORD & 1;
}

static inline void bits_add(uint32_t *bits, uint32_t index)
{
    bits[index / BITS_PER_WORD] |= 1U << index % BITS_PER_WORD;
}

static inline void bits_remove(uint32_t *bits, uint32_t index)
{
    bits[index / BITS_PER_WORD] &= ~(1U << index % BITS_PER_WORD);
}
