#include "kernels/cpu/nibble_panel.h"

/* One row's words in consecutive planes, which are `stride` words apart. */
struct row_words {
    uint32_t *first;
    size_t stride;
};

/* Sets item `i` of an array of `width`-bit items. */
static inline void put_field(struct row_words words, unsigned width, unsigned i, unsigned value)
{
    words.first[i * width / 32 * words.stride] |= (value & ((1U << width) - 1)) << i * width % 32;
}

static inline __attribute__((always_inline)) void pack_run(enum format format, const uint8_t *block,
                                                           unsigned run, struct row_words out)
{
    const struct nibble_layout layout = nibble_layout(format);
    const int bits = format_shape(format).bits;
    uint32_t words[4] = {0};
#pragma GCC unroll 4
    for (int i = 0; i < RUN_OCTETS; i++)
        nibble_store_octet(format, words, i, nibble_octet(format, block, run * RUN_OCTETS + i));
    for (int i = 0; i < layout.run_entries; i++)
        put_field((struct row_words){words + bits, 1}, 8, i,
                  nibble_index(format, block, run * layout.run_entries + i));
    for (int i = 0; i < layout.run_planes; i++)
        out.first[i * out.stride] = words[i];
}

static inline __attribute__((always_inline)) void
pack_header(enum format format, const uint8_t *block, char *header, size_t n_rows, int row)
{
#define PLANES(offset) ((struct row_words){(uint32_t *)(header + (offset)*n_rows) + row, n_rows})
    const struct nibble_layout layout = nibble_layout(format);
    const struct block_shape shape = format_shape(format);
    const int group_bits = format_group_bits(format), high_bits = format_codebook(format).high_bits;
    ((uint16_t *)header)[row] = nibble_scale(format, block);
    if (shape.has_min)
        ((uint16_t *)header)[n_rows + row] = nibble_min(block);
    for (int i = 0; shape.block == QUANT_BLOCK_MAX && i < shape.block / shape.group; i++) {
        put_field(PLANES(layout.group_scales), group_bits, i, nibble_group_scale(format, block, i));
        if (shape.has_min)
            put_field(PLANES(layout.group_mins), group_bits, i, nibble_group_min(block, i));
    }
    for (int i = 0; high_bits && i < shape.block / RUN_COLUMNS * layout.run_entries; i++)
        put_field(PLANES(layout.high_bits), high_bits, i, nibble_index(format, block, i) >> 8);
#undef PLANES
}

static inline __attribute__((always_inline)) void pack_blocks(enum format format,
                                                              const uint8_t *block, int n_columns,
                                                              struct row_words codes, char *header,
                                                              int row)
{
    const struct nibble_layout layout = nibble_layout(format);
    const struct block_shape shape = format_shape(format);
    for (; n_columns > 0; n_columns -= shape.block, block += shape.block_bytes) {
        pack_header(format, block, header, codes.stride, row);
        header += layout.header_bytes * codes.stride;
        for (int run = 0; run < shape.block / RUN_COLUMNS; run++) {
            pack_run(format, block, run, codes);
            codes.first += layout.run_planes * codes.stride;
        }
    }
}

void nibble_pack_row(const struct matrix *matrix, int panel_rows, int panel, int panel_row,
                     const struct tensor *tensor, int row)
{
    struct row_words codes = {
        (uint32_t *)(matrix->panels + panel * matrix->panel_bytes) + panel_row, panel_rows};
    char *header = matrix->headers + panel * matrix->panel_header_bytes;
    if (nibble_layout(matrix->format).factor_bytes) {
        ((float *)header)[panel_row] = tensor_factor(tensor, row);
        header += panel_rows * sizeof(float);
    }
    const uint8_t *blocks = tensor_row(tensor, row);
    switch (matrix->format) {
#define CASE(name)                                                                       \
    case FORMAT_##name:                                                                  \
        pack_blocks(FORMAT_##name, blocks, matrix->n_columns, codes, header, panel_row); \
        break;
        NIBBLE_FORMATS(CASE)
#undef CASE
    default:
        break;
    }
}
