/*
 * The layout of a panel's block of weights of four to six bits. It is as large as in the file.
 *
 * A word is four neighbouring codes of a row, a byte each, and a plane is a word for each row. A
 * period is the fewest words that fill whole planes. Its first words lie in the low bits of a plane
 * each, so that a mask reads them; the others are strung through the bits left on top.
 *
 * The codes' planes are in the panel, and the block's header is apart, in the matrix's `headers`:
 *
 *   f16 scale[PANEL_ROWS], and min[PANEL_ROWS] if the format has one
 *   the planes of the groups' scales: for q6_k, signed bytes; else scales then mins, as codes
 *
 * So there are two even streams. In one, the headers throw the processor's prefetchers off, which
 * costs a lone sequence a third of its speed.
 */
#pragma once

typedef uint32_t plane[PANEL_ROWS];

enum { GROUP_BITS = 6, GROUP_WORDS = 4, MINS_WORD = 2 };

#define EACH_BYTE 0x01010101U

INLINE int period_words(int bits)
{
    return 8 / (bits & -bits);
}

INLINE int planes_of(int bits, int n_words)
{
    return n_words * bits / 8;
}

/* The part of a word that a plane holds: plane >> shift & mask. */
struct piece {
    int shift;
    uint32_t mask;
};

/* Both are numbered within their period. */
INLINE struct piece piece_of(int bits, int word, int at)
{
    int n_planes = planes_of(bits, period_words(bits)), spare = 8 - bits;
    if (word < n_planes)
        return (struct piece){0, word == at ? ((1U << bits) - 1) * EACH_BYTE : 0};
    int start = at * spare - (word - n_planes) * bits; /* the word's bit that is lowest on top */
    int low = MAX(start, 0), high = MIN(start + spare, bits);
    if (low >= high)
        return (struct piece){0, 0};
    return (struct piece){bits - start, ((1U << high) - (1U << low)) * EACH_BYTE};
}

INLINE void store_words(int bits, const void *codes, int n_words, plane *planes, int slot)
{
    const int period = period_words(bits), n_planes = planes_of(bits, period);
    for (int first = 0; first < n_words; first += period, planes += n_planes) {
        uint32_t words[8];
        memcpy(words, (const char *)codes + first * sizeof *words, period * sizeof *words);
        UNROLL
        for (int at = 0; at < n_planes; at++) {
            uint32_t value = 0;
            UNROLL
            for (int word = 0; word < period; word++)
                value |= (words[word] & piece_of(bits, word, at).mask)
                         << piece_of(bits, word, at).shift;
            planes[at][slot] = value;
        }
    }
}

/* A word of each of LANES rows, from `slot` on. */
INLINE vi load_word(int bits, const plane *planes, int word, int slot)
{
    const int period = period_words(bits), n_planes = planes_of(bits, period);
    vu codes = {0};
    UNROLL
    for (int at = 0; at < n_planes; at++) {
        struct piece piece = piece_of(bits, word % period, at);
        if (piece.mask)
            codes |= (vu)vf_load(&planes[word / period * n_planes + at][slot]) >> piece.shift &
                     piece.mask;
    }
    return (vi)codes;
}

struct codes_block {
    char *header;
    plane *codes;
};

INLINE int block_planes(enum format format)
{
    return planes_of(format_shape(format).bits, format_shape(format).block / 4);
}

INLINE size_t header_bytes(enum format format)
{
    return (size_t)PANEL_ROWS * matrix_header_bytes(format);
}

INLINE struct codes_block first_block(const struct matrix *matrix, int panel)
{
    return (struct codes_block){matrix->headers + panel * matrix->panel_header_bytes,
                                (plane *)(matrix->panels + panel * matrix->panel_bytes)};
}

INLINE struct codes_block next_block(enum format format, struct codes_block block)
{
    return (struct codes_block){block.header + header_bytes(format),
                                block.codes + block_planes(format)};
}

INLINE plane *group_planes(enum format format, struct codes_block block)
{
    return (plane *)((uint16_t *)block.header + PANEL_ROWS * (1 + format_shape(format).has_min));
}

/* Loading off the boundary brings the wanted byte to an end of each lane. */
INLINE vi load_group_scale(enum format format, struct codes_block block, unsigned group, int slot)
{
    const char *bytes = (const char *)&group_planes(format, block)[group / 4][slot] + group % 4;
    if (format == FORMAT_Q6_K)
        return (vi)vf_load(bytes - 3) >> 24;
    return (vi)vf_load(bytes) & ((1 << GROUP_BITS) - 1);
}

INLINE void codes_store(enum format format, const struct quant_block *in, struct codes_block block,
                        int slot)
{
    struct block_shape shape = format_shape(format);
    uint16_t *halves = (uint16_t *)block.header;
    halves[slot] = in->scale;
    if (shape.has_min)
        halves[PANEL_ROWS + slot] = in->min;
    if (format == FORMAT_Q6_K) {
        for (int word = 0; word < GROUP_WORDS; word++)
            memcpy(&group_planes(format, block)[word][slot], in->scales + 4 * word, 4);
    } else if (shape.block > shape.group) {
        uint32_t words[GROUP_WORDS];
        memcpy(words, in->scales, sizeof words / 2);
        memcpy(words + MINS_WORD, in->mins, sizeof words / 2);
        store_words(GROUP_BITS, words, GROUP_WORDS, group_planes(format, block), slot);
    }
    store_words(shape.bits, in->codes, shape.block / 4, block.codes, slot);
}

static void load_words(int bits, const plane *planes, int first, int n_words, int slot, void *codes)
{
    for (int i = 0; i < n_words; i++) {
        int32_t word = load_word(bits, planes, first + i, slot / LANES * LANES)[slot % LANES];
        memcpy((char *)codes + i * sizeof word, &word, sizeof word);
    }
}

static void codes_load(enum format format, struct codes_block block, int slot,
                       struct quant_block *out)
{
    struct block_shape shape = format_shape(format);
    const uint16_t *halves = (uint16_t *)block.header;
    *out = (struct quant_block){.scales = {1}, .mins = {1}, .scale = halves[slot]};
    if (shape.has_min)
        out->min = halves[PANEL_ROWS + slot];
    if (format == FORMAT_Q6_K) {
        load_words(8, group_planes(format, block), 0, GROUP_WORDS, slot, out->scales);
    } else if (shape.block > shape.group) {
        load_words(GROUP_BITS, group_planes(format, block), 0, MINS_WORD, slot, out->scales);
        load_words(GROUP_BITS, group_planes(format, block), MINS_WORD, MINS_WORD, slot, out->mins);
    }
    load_words(shape.bits, block.codes, 0, shape.block / 4, slot, out->codes);
}

/* Expands to a case for each format that is laid out so. */
#define CODES_FORMATS(CASE) CASE(Q4_0) CASE(Q5_0) CASE(Q5_1) CASE(Q4_K) CASE(Q5_K) CASE(Q6_K)
