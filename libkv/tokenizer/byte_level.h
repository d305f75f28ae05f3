/*
 * GPT-2's byte-level alphabet (bytes_to_unicode), which writes every byte as a printable character.
 *
 * A byte that is printable in Latin-1 stands for itself. The other 68 bytes map to U+0100 onwards,
 * in order, so that a space becomes U+0120.
 */
#pragma once

#include <stdint.h>

/* One more than the alphabet's highest code point. */
enum { BYTE_LEVEL_END = 0x144 };

static inline int32_t byte_level_char(unsigned char byte)
{
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + (byte - 0x7f);
    return byte == 0xad ? 0x143 : byte;
}

/* The byte that `code` stands for, or -1. */
static inline int byte_level_byte(int32_t code)
{
    if (code < 0 || code >= BYTE_LEVEL_END)
        return -1;
    if (code < 0x100)
        return byte_level_char(code) == code ? code : -1;
    if (code <= 0x120)
        return code - 0x100;
    return code == 0x143 ? 0xad : code - 0x121 + 0x7f;
}
