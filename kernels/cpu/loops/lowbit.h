/*
 * The panel layout of low-bit weights, which have codes of four to six bits. A block takes as many
 * bytes as in the file, but its bits are rearranged so that shifts and masks unpack whole vectors.
 *
 * A word is four neighbouring codes of one row, unpacked to a byte each: one lane's operand in a
 * dot product. A plane is 32 stored bits for each row of the panel. A period is the fewest words
 * that fill a whole number of planes: 2 words in 1 plane at four bits, 8 in 5 at five, and 4 in 3
 * at six. The first words of a period each take the low bits of one plane's bytes, where a mask
 * extracts them. The other words are cut into bit fields, which fill the spare top bits.
 *
 * The planes of codes are in the matrix's `panels`. Each block's header is in its `headers`:
 *
 *   f16 scale[PANEL_ROWS], then min[PANEL_ROWS] if the format has one
 *   planes of the groups' scales: signed bytes in q6_k; otherwise 6-bit scales, then mins
 *
 * That gives two streams with regular strides. Headers between the codes would defeat the hardware
 * prefetchers, which costs a lone sequence a third of its speed.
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

/* The bits of a word that one plane holds: plane >> shift & mask. */
struct bit_field {
    int shift;
    uint32_t mask;
};

/* The field of word `word` in plane `at`, both numbered within their period. It may be empty. */
INLINE struct bit_field field_of(int bits, int word, int at)
{
    int n_planes = planes_of(bits, period_words(bits)), spare = 8 - bits;
    if (word < n_planes)
        return (struct bit_field){0, word == at ? ((1U << bits) - 1) * EACH_BYTE : 0};
    /* Which bit of the word would be the lowest of this plane's spare bits. */
    int start = at * spare - (word - n_planes) * bits;
    int low = MAX(start, 0), high = MIN(start + spare, bits);
    if (low >= high)
        return (struct bit_field){0, 0};
    return (struct bit_field){bits - start, ((1U << high) - (1U << low)) * EACH_BYTE};
}

INLINE void store_words(int bits, const void *codes, int n_words, plane *planes, int panel_row)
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
                value |= (words[word] & field_of(bits, word, at).mask)
                         << field_of(bits, word, at).shift;
            planes[at][panel_row] = value;
        }
    }
}

/* Unpacks one word for each of LANES rows, from `panel_row` on. */
INLINE vi load_word(int bits, const plane *planes, int word, int panel_row)
{
    const int period = period_words(bits), n_planes = planes_of(bits, period);
    vu codes = {0};
    UNROLL
    for (int at = 0; at < n_planes; at++) {
        struct bit_field field = field_of(bits, word % period, at);
        if (field.mask)
            codes |= (vu)vf_load(&planes[word / period * n_planes + at][panel_row]) >> field.shift &
                     field.mask;
    }
    return (vi)codes;
}

struct lowbit_block {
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

INLINE struct lowbit_block first_block(const struct matrix *matrix, int panel)
{
    return (struct lowbit_block){matrix->headers + panel * matrix->panel_header_bytes,
                                 (plane *)(matrix->panels + panel * matrix->panel_bytes)};
}

INLINE struct lowbit_block next_block(enum format format, struct lowbit_block block)
{
    return (struct lowbit_block){block.header + header_bytes(format),
                                 block.codes + block_planes(format)};
}

INLINE plane *group_planes(enum format format, struct lowbit_block block)
{
    return (plane *)((uint16_t *)block.header + PANEL_ROWS * (1 + format_shape(format).has_min));
}

/* An unaligned load brings the wanted byte to the top or the bottom of each lane. */
INLINE vi load_group_scale(enum format format, struct lowbit_block block, unsigned group,
                           int panel_row)
{
    const char *bytes =
        (const char *)&group_planes(format, block)[group / 4][panel_row] + group % 4;
    if (format == FORMAT_Q6_K)
        return (vi)vf_load(bytes - 3) >> 24;
    return (vi)vf_load(bytes) & ((1 << GROUP_BITS) - 1);
}

INLINE void lowbit_store(enum format format, const struct quant_block *in,
                         struct lowbit_block block, int panel_row)
{
    struct block_shape shape = format_shape(format);
    uint16_t *halves = (uint16_t *)block.header;
    halves[panel_row] = in->scale;
    if (shape.has_min)
        halves[PANEL_ROWS + panel_row] = in->min;
    if (format == FORMAT_Q6_K) {
        for (int word = 0; word < GROUP_WORDS; word++)
            memcpy(&group_planes(format, block)[word][panel_row], in->scales + 4 * word, 4);
    } else if (shape.block > shape.group) {
        uint32_t words[GROUP_WORDS];
        memcpy(words, in->scales, sizeof words / 2);
        memcpy(words + MINS_WORD, in->mins, sizeof words / 2);
        store_words(GROUP_BITS, words, GROUP_WORDS, group_planes(format, block), panel_row);
    }
    store_words(shape.bits, in->codes, shape.block / 4, block.codes, panel_row);
}

static void load_words(int bits, const plane *planes, int first, int n_words, int panel_row,
                       void *codes)
{
    for (int i = 0; i < n_words; i++) {
        int32_t word =
            load_word(bits, planes, first + i, panel_row / LANES * LANES)[panel_row % LANES];
        memcpy((char *)codes + i * sizeof word, &word, sizeof word);
    }
}

static void lowbit_load(enum format format, struct lowbit_block block, int panel_row,
                        struct quant_block *out)
{
    struct block_shape shape = format_shape(format);
    const uint16_t *halves = (uint16_t *)block.header;
    *out =
        (struct quant_block){.scales = {1}, .mins = {1}, .scale = halves[panel_row], .factor = 1};
    if (shape.has_min)
        out->min = halves[PANEL_ROWS + panel_row];
    if (format == FORMAT_Q6_K) {
        load_words(8, group_planes(format, block), 0, GROUP_WORDS, panel_row, out->scales);
    } else if (shape.block > shape.group) {
        load_words(GROUP_BITS, group_planes(format, block), 0, MINS_WORD, panel_row, out->scales);
        load_words(GROUP_BITS, group_planes(format, block), MINS_WORD, MINS_WORD, panel_row,
                   out->mins);
    }
    load_words(shape.bits, block.codes, 0, shape.block / 4, panel_row, out->codes);
}

/* Expands CASE for each low-bit format. */
#define LOWBIT_FORMATS(CASE) \
    CASE(Q4_0) CASE(Q4_1) CASE(Q5_0) CASE(Q5_1) CASE(Q4_K) CASE(Q5_K) CASE(Q6_K)
