/* PTX's instructions on bit fields and bytes. */
#include "common/base/macros.h"
#include "tests/ptx/runtime.h"

uint32_t ptx_popc(unsigned width, uint64_t a)
{
    return __builtin_popcountll(a);
}

/* The position of the highest set bit, or -1. */
uint32_t ptx_bfind(unsigned width, uint64_t a)
{
    return a ? 63 - __builtin_clzll(a) : -1;
}

uint32_t ptx_clz(unsigned width, uint64_t a)
{
    return width - 1 - ptx_bfind(width, a);
}

uint64_t ptx_brev(unsigned width, uint64_t a)
{
    uint64_t reversed = 0;
    for (unsigned i = 0; i < width; i++)
        reversed = reversed << 1 | (a >> i & 1);
    return reversed;
}

static uint64_t low_bits(unsigned n)
{
    return n < 64 ? (1ULL << n) - 1 : UINT64_MAX;
}

/* A field that passes the top of the register ends there, and takes its sign from the top bit. */
uint64_t ptx_bfe(unsigned width, bool is_signed, uint64_t a, unsigned start, unsigned length)
{
    if (length == 0)
        return 0;
    unsigned end = MIN(start + length, width);
    uint64_t sign = is_signed ? -(a >> (end - 1) & 1) : 0;
    if (start >= width)
        return sign;
    uint64_t field = low_bits(end - start);
    return (a >> start & field) | (sign & ~field);
}

uint64_t ptx_bfi(uint64_t field, uint64_t base, unsigned start, unsigned length)
{
    if (start >= 64)
        return base;
    uint64_t mask = low_bits(length) << start;
    return (base & ~mask) | (field << start & mask);
}

/* Each nibble selects one of eight bytes, or only that byte's sign if its top bit is set. */
uint32_t ptx_prmt(uint32_t low, uint32_t high, uint32_t selectors)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        uint32_t byte = bytes >> 8 * (selectors & 7) & 0xff;
        result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

/* Bit 4a + 2b + c of the truth table is the result for those three input bits. */
uint32_t ptx_lop3(uint32_t a, uint32_t b, uint32_t c, unsigned table)
{
    uint32_t result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

uint32_t ptx_dp4a(enum ptx_byte a_type, enum ptx_byte b_type, uint32_t a, uint32_t b, uint32_t c)
{
    for (int i = 0; i < 4; i++)
        c += ptx_byte_at(a_type, a, i) * ptx_byte_at(b_type, b, i);
    return c;
}
