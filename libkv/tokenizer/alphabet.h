/*
 * The alphabet of byte-level vocabularies, which spell every byte as a visible character.
 *
 * A byte that is visible in Latin-1 stands for itself. The 68 others take U+0100 onwards, in order.
 */
#pragma once

#include <stdint.h>

enum { ALPHABET_END = 0x144 };

static inline int32_t alphabet_letter(unsigned char byte)
{
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + (byte - 0x7f);
    return byte == 0xad ? 0x143 : byte;
}

/* The byte that `code` stands for, or -1. */
static inline int alphabet_byte(int32_t code)
{
    if (code < 0 || code >= ALPHABET_END)
        return -1;
    if (code < 0x100)
        return alphabet_letter(code) == code ? code : -1;
    if (code <= 0x120)
        return code - 0x100;
    return code == 0x143 ? 0xad : code - 0x121 + 0x7f;
}
