/*
 * The nibble formats: GGUF's q2_k, q3_k, IQ and FP4 formats, reduced to one form so that they can
 * share kernels.
 *
 * A weight's code has at most four bits, and picks one of its format's 16 levels, which are signed
 * bytes. An octet is the codes of eight neighbouring weights, as the nibbles of a word, lowest
 * first. Most formats store all of a code's bits. The codebook formats store at most its sign bit,
 * and take the rest from a codebook: an index picks an entry, which has the codes of 4 or 8
 * weights.
 *
 * The functions here read any part of a block, as ggml lays it out. nvfp4 alone differs: its block
 * is half of one of ggml's, with two scales and then 16 bytes of codes.
 */
#pragma once

#include "kernels/formats/quant.h"

#define EACH_NIBBLE 0x11111111U

enum { OCTET = 8, SIGN_BIT = 3 };

/* Expands CASE for each nibble format. */
/* clang-format off */
#define NIBBLE_FORMATS(CASE)                                                                  \
    CASE(Q2_K) CASE(Q3_K) CASE(IQ4_NL) CASE(MXFP4) CASE(NVFP4) CASE(IQ4_XS) CASE(IQ3_S)       \
    CASE(IQ3_XXS) CASE(IQ2_S) CASE(IQ2_XS) CASE(IQ2_XXS) CASE(IQ1_M) CASE(IQ1_S)
/* clang-format on */

/* Byte i of `low` is the level of code i, and byte i of `high` that of code 8 + i. */
struct levels {
    uint64_t low, high;
    int max; /* the largest magnitude */
};

HOST_DEVICE struct levels format_levels(enum format format)
{
#define BYTE(value, i) ((uint64_t)(uint8_t)(value) << 8 * (i))
#define EIGHT(a, b, c, d, e, f, g, h)                                                           \
    (BYTE(a, 0) | BYTE(b, 1) | BYTE(c, 2) | BYTE(d, 3) | BYTE(e, 4) | BYTE(f, 5) | BYTE(g, 6) | \
     BYTE(h, 7))
#define SIGNED(a, b, c, d, e, f, g, h) \
    EIGHT(a, b, c, d, e, f, g, h), EIGHT(-(a), -(b), -(c), -(d), -(e), -(f), -(g), -(h))
#define RETURN(...)                           \
    {                                         \
        struct levels levels = {__VA_ARGS__}; \
        return levels;                        \
    }
    switch (format) {
    case FORMAT_Q2_K:
        RETURN(EIGHT(0, 1, 2, 3, 0, 0, 0, 0), 0, 3)
    case FORMAT_Q3_K:
        RETURN(EIGHT(-4, -3, -2, -1, 0, 1, 2, 3), 0, 4)
    case FORMAT_IQ4_NL:
    case FORMAT_IQ4_XS:
        RETURN(EIGHT(-127, -104, -83, -65, -49, -35, -22, -10),
               EIGHT(1, 13, 25, 38, 53, 69, 89, 113), 127)
    case FORMAT_MXFP4:
    case FORMAT_NVFP4: /* E2M1, doubled */
        RETURN(SIGNED(0, 1, 2, 3, 4, 6, 8, 12), 12)
    case FORMAT_IQ3_S:
        RETURN(SIGNED(1, 3, 5, 7, 9, 11, 13, 15), 15)
    case FORMAT_IQ3_XXS:
        RETURN(SIGNED(2, 6, 10, 14, 18, 22, 26, 31), 31)
    case FORMAT_IQ1_M:
    case FORMAT_IQ1_S: /* -1, 0 and 1, plus or minus an eighth, in eighths */
        RETURN(EIGHT(-7, 1, 9, 0, 0, 0, 0, 0), EIGHT(-9, -1, 7, 0, 0, 0, 0, 0), 9)
    default:
        RETURN(SIGNED(8, 25, 43, 0, 0, 0, 0, 0), 43)
    }
#undef RETURN
#undef SIGNED
#undef EIGHT
#undef BYTE
}

/* The integer that a code stands for, in any quantised format. */
HOST_DEVICE int quant_level(enum format format, unsigned code)
{
    if (!format_is_nibble(format))
        return (int)code - format_shape(format).zero;
    struct levels levels = format_levels(format);
    return (int8_t)((code < 8 ? levels.low : levels.high) >> code % 8 * 8);
}

/*
 * All the codebooks, end to end. An entry is an octet, or the lower half of one. The IQ1 formats
 * have each of ggml's entries twice: as it is, and then with its sign bits set.
 */
enum { CODEBOOK_ENTRIES = 512 + 256 + 1024 + 512 + 256 + 4096 };
extern const uint32_t codebooks[CODEBOOK_ENTRIES];

struct codebook {
    int width;     /* weights in an entry, or 0 for a format without a codebook */
    int high_bits; /* of an index, above its low byte */
    int first;     /* in `codebooks` */
};

HOST_DEVICE struct codebook format_codebook(enum format format)
{
#define CODEBOOK(format, ...)                     \
    case FORMAT_##format: {                       \
        struct codebook codebook = {__VA_ARGS__}; \
        return codebook;                          \
    }
    switch (format) {
    default:
        CODEBOOK(F32, 0, 0, 0)
        CODEBOOK(IQ3_S, 4, 1, 0)
        CODEBOOK(IQ3_XXS, 4, 0, 512)
        CODEBOOK(IQ2_S, 8, 2, 768)
        CODEBOOK(IQ2_XS, 8, 1, 1792)
        CODEBOOK(IQ2_XXS, 8, 0, 2304)
    case FORMAT_IQ1_M:
        CODEBOOK(IQ1_S, 8, 4, 2560)
    }
#undef CODEBOOK
}

/* The bits in which back ends keep a group's scale or min, in a block of 256: 4, or 8 signed. */
HOST_DEVICE int format_group_bits(enum format format)
{
    return format == FORMAT_Q2_K || format_codebook(format).width ? 4 : 8;
}

/* A codebook format's group scales are odd numbers, which are stored without their lowest bit. */
HOST_DEVICE int quant_group_scale(enum format format, int stored)
{
    return format_codebook(format).width ? 2 * stored + 1 : stored;
}

/* What a block's f16 scale is multiplied by, so that the levels can be integers. */
HOST_DEVICE float format_unit(enum format format)
{
    return format >= FORMAT_IQ2_S ? 0.125F : format == FORMAT_IQ3_XXS ? 0.5F : 1;
}

/* An nvfp4 scale's bits, moved into an f16. Times NVFP4_FROM_F16, that suits the doubled levels. */
HOST_DEVICE uint16_t nvfp4_as_f16(unsigned e4m3)
{
    return (uint16_t)((e4m3 & 0x7f) << 7);
}

#define NVFP4_FROM_F16 128.0F

/* In a code with an odd number of stored bits, the one that is left over. */
HOST_DEVICE int format_lone_bit(enum format format)
{
    return format_codebook(format).width ? SIGN_BIT : 2;
}

/*
 * Back ends keep four octets in as many words as a code has stored bits. This adds octet `i`:
 *
 *   4 bits         a word for each octet
 *   2 bits         a word for each two octets, the second shifted up by two bits
 *   a lone bit     a last word, with octet i's in bit i of each nibble
 */
HOST_DEVICE void nibble_store_octet(enum format format, uint32_t words[4], int i, uint32_t octet)
{
    int bits = format_shape(format).bits;
    uint32_t lone = (octet >> format_lone_bit(format) & EACH_NIBBLE) << i;
    for (int word = 0; word < 4; word++)
        words[word] |= bits == 4 && word == i         ? octet
                       : bits & 2 && word == i / 2    ? (octet & 3 * EACH_NIBBLE) << i % 2 * 2
                       : bits & 1 && word == bits - 1 ? lone
                                                      : 0;
}

/* A little-endian number of `n` bytes, at any alignment. */
HOST_DEVICE uint64_t read_bytes(const uint8_t *bytes, size_t n)
{
    uint64_t value = 0;
    memcpy(&value, bytes, n);
    return value;
}

/* Item `i` of an array of `width`-bit items, which do not span bytes. */
HOST_DEVICE unsigned read_field(const uint8_t *bytes, unsigned width, unsigned i)
{
    return bytes[i * width / 8] >> i * width % 8 & ((1U << width) - 1);
}

/* An octet from a bit field of each of eight bytes. */
HOST_DEVICE uint32_t octet_of_bytes(const uint8_t *bytes, unsigned shift, unsigned width)
{
    uint64_t x = read_bytes(bytes, OCTET) >> shift & ((1U << width) - 1) * 0x0101010101010101;
    x = (x | x >> 4) & 0x00ff00ff00ff00ff;
    x = (x | x >> 8) & 0x0000ffff0000ffff;
    return (uint32_t)(x | x >> 16);
}

HOST_DEVICE uint32_t octet_of_signs(uint32_t signs)
{
    signs = (signs | signs << 12) & 0x000f000f;
    signs = (signs | signs << 6) & 0x03030303;
    return ((signs | signs << 3) & EACH_NIBBLE) << SIGN_BIT;
}

/* Seven signs from bit `shift` on. The eighth makes their parity even. */
HOST_DEVICE uint32_t octet_of_seven_signs(const uint8_t *bytes, size_t n_bytes, unsigned shift)
{
    uint32_t signs = read_bytes(bytes, n_bytes) >> shift & 127;
    return octet_of_signs(signs | (0x6996U >> (signs ^ signs >> 4) % 16 & 1) << 7);
}

/* The stored bits of octet `i`. A codebook's entries supply the others. */
HOST_DEVICE uint32_t nibble_octet(enum format format, const uint8_t *block, unsigned i)
{
    unsigned run = i / 4, within = i % 4; /* in runs of 32 weights */
    switch (format) {
    case FORMAT_Q2_K:
        return octet_of_bytes(block + 16 + run / 4 * 32 + within * OCTET, run % 4 * 2, 2);
    case FORMAT_Q3_K:
        return octet_of_bytes(block + 32 + run / 4 * 32 + within * OCTET, run % 4 * 2, 2) |
               octet_of_bytes(block + within * OCTET, run, 1) << 2;
    case FORMAT_IQ4_NL:
        return octet_of_bytes(block + 2 + i % 2 * OCTET, i / 2 * 4, 4);
    case FORMAT_MXFP4:
        return octet_of_bytes(block + 1 + i % 2 * OCTET, i / 2 * 4, 4);
    case FORMAT_NVFP4:
        return octet_of_bytes(block + 2 + i / 2 * OCTET, i % 2 * 4, 4);
    case FORMAT_IQ4_XS:
        return octet_of_bytes(block + 8 + run * 16 + i % 2 * OCTET, within / 2 * 4, 4);
    case FORMAT_IQ3_S:
        return octet_of_signs(block[74 + i]);
    case FORMAT_IQ3_XXS:
        return octet_of_seven_signs(block + 66 + 4 * run, 4, 7 * within);
    case FORMAT_IQ2_S:
        return octet_of_signs(block[34 + i]);
    case FORMAT_IQ2_XS:
        return octet_of_seven_signs(block + 2 + 2 * i, 2, 9);
    case FORMAT_IQ2_XXS:
        return octet_of_seven_signs(block + 6 + 8 * run, 4, 7 * within);
    default:
        return 0;
    }
}

/* The index of the block's codebook entry `i`. */
HOST_DEVICE unsigned nibble_index(enum format format, const uint8_t *block, unsigned i)
{
    switch (format) {
    case FORMAT_IQ3_S:
        return block[2 + i] | read_field(block + 66, 1, i) << 8;
    case FORMAT_IQ3_XXS:
        return block[2 + i];
    case FORMAT_IQ2_S:
        return block[2 + i] | read_field(block + 66, 2, i) << 8;
    case FORMAT_IQ2_XS:
        return read_bytes(block + 2 + 2 * i, 2) & 511;
    case FORMAT_IQ2_XXS:
        return block[2 + i / 4 * 8 + i % 4];
    case FORMAT_IQ1_M: {
        unsigned high = read_field(block + 32, 4, i);
        return (block[i] | (high & 7) << 8) << 1 | high >> 3;
    }
    default: {
        unsigned high = (unsigned)read_bytes(block + 34 + i / 4 * 2, 2);
        return (block[2 + i] | (high >> i % 4 * 3 & 7) << 8) << 1 | high >> 15;
    }
    }
}

/* A group's scale, as it is stored. */
HOST_DEVICE int nibble_group_scale(enum format format, const uint8_t *block, unsigned group)
{
    switch (format) {
    case FORMAT_Q2_K:
        return block[group] & 15;
    case FORMAT_Q3_K:
        return (int)(read_field(block + 96 + group % 8, 4, group / 8) |
                     read_field(block + 104 + group % 4, 2, group / 4) << 4) -
               32;
    case FORMAT_IQ4_XS:
        return (int)(read_field(block + 4, 4, group) | read_field(block + 2, 2, group) << 4) - 32;
    case FORMAT_IQ3_S:
        return (int)read_field(block + 106, 4, group);
    case FORMAT_IQ3_XXS:
        return block[69 + 4 * group] >> 4;
    case FORMAT_IQ2_S:
        return (int)read_field(block + 74, 4, group);
    case FORMAT_IQ2_XS:
        return (int)read_field(block + 66, 4, group);
    case FORMAT_IQ2_XXS:
        return block[9 + 8 * group] >> 4;
    case FORMAT_IQ1_M:
        return (int)(read_bytes(block + 48 + group / 4 * 2, 2) >> group % 4 * 3 & 7);
    case FORMAT_IQ1_S:
        return block[35 + 2 * group] >> 4 & 7;
    default:
        return 1;
    }
}

/* q2_k alone has mins. */
HOST_DEVICE int nibble_group_min(const uint8_t *block, unsigned group)
{
    return block[group] >> 4;
}

HOST_DEVICE uint16_t nibble_min(const uint8_t *block)
{
    return (uint16_t)read_bytes(block + 82, 2);
}

/* The `scale` of struct quant_block. */
HOST_DEVICE uint16_t nibble_scale(enum format format, const uint8_t *block)
{
    switch (format) {
    case FORMAT_Q2_K:
        return (uint16_t)read_bytes(block + 80, 2);
    case FORMAT_Q3_K:
        return (uint16_t)read_bytes(block + 108, 2);
    case FORMAT_MXFP4: /* 2^(e - 128). The two smallest are subnormal. */
        return (uint16_t)(block[0] < 2 ? 0x20 << block[0] : (block[0] - 1) << 7);
    case FORMAT_NVFP4: /* ggml reads E4M3's NaN as 0. */
        return (uint16_t)((block[0] == 0x7f ? 0 : block[0]) | (block[1] == 0x7f ? 0 : block[1])
                                                                  << 8);
    case FORMAT_IQ1_M:
        return (uint16_t)(block[49] >> 4 | (block[51] & 0xf0) | block[53] >> 4 << 8 |
                          block[55] >> 4 << 12);
    default:
        return (uint16_t)read_bytes(block, 2);
    }
}
