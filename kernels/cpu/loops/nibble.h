/* Decodes panels of the nibble formats (cpu/nibble_panel.h), for LANES rows at a time. */
#pragma once

#include "kernels/cpu/nibble_panel.h"

/* A place in a panel: a run's planes, and the header of the run's block. */
struct nibble_cursor {
    const plane *codes;
    const char *header;
    const float *factors;
};

INLINE struct nibble_cursor nibble_start(enum format format, const struct matrix *matrix, int panel)
{
    const char *headers = matrix->headers + panel * matrix->panel_header_bytes;
    return (struct nibble_cursor){(const plane *)(matrix->panels + panel * matrix->panel_bytes),
                                  headers + nibble_layout(format).factor_bytes * PANEL_ROWS,
                                  (const float *)headers};
}

INLINE bool has_long_blocks(enum format format)
{
    return format_shape(format).block == SEGMENT_COLUMNS;
}

/* Moves past a run. A header is passed here if its block is one run, and else by end_segment(). */
INLINE void end_run(enum format format, struct nibble_cursor *at)
{
    at->codes += nibble_layout(format).run_planes;
    at->header += has_long_blocks(format) ? 0 : nibble_layout(format).header_bytes * PANEL_ROWS;
}

INLINE void end_segment(enum format format, struct nibble_cursor *at)
{
    at->header += has_long_blocks(format) ? nibble_layout(format).header_bytes * PANEL_ROWS : 0;
}

/* Below, `v` is a vector of the panel's rows, and runs and groups count from a segment's start. */

/* `planes` need not be aligned. */
INLINE vu load_plane(const void *planes, unsigned i, int v)
{
    return (vu)vf_load((const char *)planes + i * sizeof(plane) + v * sizeof(vu));
}

/* The word of a header's array at `offset` that has bit `bit`, shifted down to that bit. */
INLINE vu header_bits(struct nibble_cursor at, int offset, unsigned bit, int v)
{
    return load_plane(at.header + offset * PANEL_ROWS, bit / 32, v) >> bit % 32;
}

/* The codebook entry `i` of a run. */
INLINE vu load_entry(enum format format, struct nibble_cursor at, unsigned run, int i, int v)
{
    const struct nibble_layout layout = nibble_layout(format);
    const struct codebook codebook = format_codebook(format);
    const int n_high = codebook.high_bits;
    vu index = load_plane(at.codes, format_shape(format).bits + i / 4, v) >> i % 4 * 8 & 255;
    if (n_high) {
        vu high = header_bits(at, layout.high_bits, run * layout.run_entries * n_high, v);
        index |= (i * n_high > 8 ? high >> (i * n_high - 8) : high << (8 - i * n_high)) &
                 ((1U << n_high) - 1) << 8;
    }
    return vu_gather(codebooks + codebook.first, index);
}

INLINE vu load_octet(enum format format, struct nibble_cursor at, unsigned run, int i, int v)
{
    const int bits = format_shape(format).bits, lone = format_lone_bit(format);
    if (bits == 4)
        return load_plane(at.codes, i, v);
    vu octet = {0};
    if (bits & 2)
        octet = load_plane(at.codes, i / 2, v) >> i % 2 * 2 & 3 * EACH_NIBBLE;
    if (bits & 1) {
        vu word = load_plane(at.codes, bits - 1, v);
        octet |= (i > lone ? word >> (i - lone) : word << (lone - i)) & EACH_NIBBLE << lone;
    }
    if (format_codebook(format).width == OCTET)
        octet |= load_entry(format, at, run, i, v);
    else if (format_codebook(format).width)
        octet |= load_entry(format, at, run, 2 * i, v) | load_entry(format, at, run, 2 * i + 1, v)
                                                             << 16;
    return octet;
}

/* The codes of an octet's even or odd weights, a byte each. */
INLINE vu octet_half(vu octet, bool odd)
{
    return octet >> 4 * odd & 15 * EACH_BYTE;
}

/* Their levels, with Q8_OFFSET added. */
INLINE vi levels_of(enum format format, vu codes)
{
    const uint64_t offsets = Q8_OFFSET * 0x0101010101010101U;
    const struct levels levels = format_levels(format);
    return vi_look_up((vu_table){levels.low ^ offsets, levels.high ^ offsets}, codes);
}

/* 1 in a format with short blocks. */
INLINE vi group_scale_at(enum format format, struct nibble_cursor at, unsigned group, int v)
{
    const int offset = nibble_layout(format).group_scales;
    if (!has_long_blocks(format))
        return (vi){0} + 1;
    if (format_group_bits(format) == 8) /* An unaligned load brings the byte to each lane's top. */
        return (vi)load_plane(at.header + offset * PANEL_ROWS + group % 4 - 3, group / 4, v) >> 24;
    vi stored = (vi)(header_bits(at, offset, 4 * group, v) & 15);
    return format_codebook(format).width ? stored + stored + 1 : stored;
}

INLINE vi group_min_at(enum format format, struct nibble_cursor at, unsigned group, int v)
{
    return (vi)(header_bits(at, nibble_layout(format).group_mins, 4 * group, v) & 15);
}

/* quant_scale(), for a group of the block. */
INLINE vf scale_at(enum format format, struct nibble_cursor at, unsigned group, int v)
{
    vh stored = vh_load((const vh *)at.header + v);
    if (format == FORMAT_MXFP4)
        return (vf)(__builtin_convertvector(stored, vu) << 16);
    if (format == FORMAT_NVFP4) /* as in nvfp4_as_f16() */
        return vf_from_f16((group % 2 ? stored >> 1 : stored << 7) & 0x3f80) * NVFP4_FROM_F16 *
               vf_load(at.factors + v * LANES);
    return vf_from_f16(stored) * format_unit(format);
}

INLINE vf min_at(struct nibble_cursor at, int v)
{
    return vf_from_f16(vh_load((const vh *)at.header + 2 + v));
}

/* The bits of quant_decode(), for an embedding lookup. The format need not be a constant. */
static void nibble_unpack_row(const struct matrix *matrix, int panel, int panel_row, float *out)
{
    enum format format = matrix->format;
    struct block_shape shape = format_shape(format);
    struct nibble_cursor at = nibble_start(format, matrix, panel);
    int v = panel_row / LANES, lane = panel_row % LANES;
    for (int first = 0; first < matrix->n_columns; first += OCTET) {
        unsigned column = first % SEGMENT_COLUMNS, group = column / shape.group;
        float scale = scale_at(format, at, group, v)[lane] *
                      (float)group_scale_at(format, at, group, v)[lane];
        float min = shape.has_min
                        ? min_at(at, v)[lane] * (float)group_min_at(format, at, group, v)[lane]
                        : 0;
        uint32_t octet =
            load_octet(format, at, column / RUN_COLUMNS, first / OCTET % RUN_OCTETS, v)[lane];
        for (int i = 0; i < MIN(OCTET, matrix->n_columns - first); i++)
            out[first + i] = scale * (float)quant_level(format, octet >> 4 * i & 15) - min;
        if ((first + OCTET) % RUN_COLUMNS == 0)
            end_run(format, &at);
        if (column + OCTET == SEGMENT_COLUMNS)
            end_segment(format, &at);
    }
}
