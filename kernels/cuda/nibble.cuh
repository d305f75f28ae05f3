/*
 * How a slice holds and decodes the nibble formats (formats/nibble.h).
 *
 * A lane's quads are paired into four octets, so that the codes of a quad are the selector of a
 * byte permute, which looks up their levels. The octets' stored bits fill as many of the lane's
 * words as a code has bits, as nibble_store_octet() lays them out.
 *
 * A codebook format's indices follow those words. The lanes that share entries share a record, with
 * an index for each of their quads: first all the records' low bytes, and then their high bits.
 */
#pragma once

#include "kernels/cuda/common.cuh"

static __device__ const uint32_t device_codebooks[CODEBOOK_ENTRIES] = {
#include "kernels/formats/codebooks.inc"
};

/* One lane's part of a slice's codes. */
struct LaneCodes {
    enum format format;
    uint8_t *slice;
    unsigned lane;

    /* Three words are stored as two and one, so that each load is aligned. */
    MEMBER uint32_t *word(unsigned i) const
    {
        unsigned bits = format_shape(format).bits;
        uint32_t *words = reinterpret_cast<uint32_t *>(slice);
        return bits != 3 ? words + lane * bits + i
                         : words + (i < 2 ? lane * 2 + i : 2 * WARP + lane);
    }

    MEMBER unsigned record_lanes() const
    {
        return format_codebook(format).width == OCTET ? 2 : 1;
    }

    MEMBER uint2 *low_bytes() const
    {
        return reinterpret_cast<uint2 *>(slice +
                                         format_shape(format).bits * WARP * sizeof(uint32_t)) +
               lane / record_lanes();
    }

    MEMBER uint8_t *high_bits() const
    {
        return slice + format_shape(format).bits * WARP * sizeof(uint32_t) +
               WARP / record_lanes() * sizeof(uint2) +
               lane / record_lanes() * format_codebook(format).high_bits;
    }
};

/* What a lane loads of a slice's codes. */
struct LoadedCodes {
    uint32_t words[4], high_bits;
    uint2 low_bytes;
};

DEVICE LoadedCodes load_codes(const LaneCodes &from)
{
    int bits = format_shape(from.format).bits, n_high = format_codebook(from.format).high_bits;
    LoadedCodes codes = {};
    if (bits > 0)
        load_words(from.word(0), bits == 3 ? 2 : bits, codes.words);
    if (bits == 3)
        codes.words[2] = *from.word(2);
    if (format_codebook(from.format).width)
        codes.low_bytes = *from.low_bytes();
    if (n_high > 0)
        codes.high_bits = n_high == 1   ? *from.high_bits()
                          : n_high == 2 ? *reinterpret_cast<uint16_t *>(from.high_bits())
                                        : *reinterpret_cast<uint32_t *>(from.high_bits());
    return codes;
}

DEVICE uint32_t stored_octet(enum format format, const uint32_t words[4], unsigned i)
{
    unsigned bits = format_shape(format).bits, lone = format_lone_bit(format);
    uint32_t pair[2] = {i < 2 ? words[0] : words[2], i < 2 ? words[1] : words[3]};
    if (bits == 4)
        return i % 2 ? pair[1] : pair[0];
    uint32_t two = (i < 2 ? words[0] : words[1]) >> i % 2 * 2 & 3 * EACH_NIBBLE;
    uint32_t one = bits == 3 ? words[2] : words[0];
    one = (i > lone ? one >> (i - lone) : one << (lone - i)) & EACH_NIBBLE << lone;
    return (bits & 2 ? two : 0) | (bits & 1 ? one : 0);
}

/* A lane's quad as signed bytes. */
DEVICE uint32_t nibble_quad(enum format format, const LoadedCodes &loaded, unsigned lane,
                            unsigned quad)
{
    uint32_t codes = stored_octet(format, loaded.words, quad / 2) >> quad % 2 * 16;
    codebook book = format_codebook(format);
    if (book.width) {
        unsigned low = (quad < 4 ? loaded.low_bytes.x : loaded.low_bytes.y) >> quad % 4 * 8 & 255;
        unsigned high = loaded.high_bits >> quad * book.high_bits & ((1U << book.high_bits) - 1);
        codes |= device_codebooks[book.first + (low | high << 8)] >>
                 (book.width == OCTET ? lane % 2 * 16 : 0);
    }
    /* A permute picks among eight bytes, so a code's top bit picks between two permutes. */
    levels table = format_levels(format);
    uint32_t low = __byte_perm((uint32_t)table.low, (uint32_t)(table.low >> 32), codes);
    if (!table.high)
        return low;
    uint32_t high = __byte_perm((uint32_t)table.high, (uint32_t)(table.high >> 32), codes);
    return __byte_perm(low, high, 0x3210 | (codes >> 1 & 0x4444));
}

/* quant_scale(), from a block's 16 bits. `half` is the half of an nvfp4 block. */
DEVICE float decode_scale(enum format format, uint16_t scale, unsigned half, float factor)
{
    if (format == FORMAT_NVFP4)
        return __fmul_rn(f16_to_float(nvfp4_as_f16(scale >> 8 * half)) * NVFP4_FROM_F16, factor);
    return format == FORMAT_MXFP4 ? bf16_to_f32(scale) : f16_to_float(scale) * format_unit(format);
}
