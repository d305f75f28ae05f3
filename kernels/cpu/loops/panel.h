/*
 * Packs weights into panels. A panel is PANEL_ROWS rows of a matrix, in the order in which the
 * matmul's microkernel reads them:
 *
 *   f32, f16   [column][row]
 *   bf16       [column][lane][vector], so that one load, a shift and a mask give both vectors
 *   q8_0       [block] of struct weight_block
 *   others     [block], as lowbit.h and cpu/nibble_panel.h describe
 */
#pragma once

#include "kernels/cpu/loops/inputs.h"
#include "kernels/cpu/loops/lowbit.h"
#include "kernels/cpu/loops/nibble.h"

enum { Q8_GROUP = 4 / sizeof(q8_element) }; /* columns that one vi_dot takes */

struct weight_block {
    uint8_t values[Q8_BLOCK / Q8_GROUP][PANEL_ROWS][Q8_GROUP];
    uint16_t scales[PANEL_ROWS];
};

INLINE void *panel_at(const struct matrix *matrix, int panel)
{
    return matrix->panels + panel * matrix->panel_bytes;
}

INLINE int stored_row(enum format format, int panel_row)
{
    return format == FORMAT_BF16 ? panel_row % LANES * 2 + panel_row / LANES : panel_row;
}

INLINE void panel_load_column(enum format format, const char *column, vf out[2])
{
    if (format == FORMAT_BF16) {
        vu pairs = (vu)vf_load(column);
        out[0] = (vf)(pairs << 16);
        out[1] = (vf)(pairs & 0xffff0000);
    } else if (format == FORMAT_F16) {
        out[0] = vf_from_f16(vh_load(column));
        out[1] = vf_from_f16(vh_load(column + sizeof(vh)));
    } else {
        out[0] = vf_load(column);
        out[1] = vf_load(column + sizeof(vf));
    }
}

/* tensor_read_row, a vector at a time. */
static void widen_row(const struct tensor *tensor, int row, float *out)
{
    if ((tensor->format != FORMAT_F16 && tensor->format != FORMAT_BF16) ||
        tensor->n_columns % LANES) {
        tensor_read_row(tensor, row, out);
        return;
    }
    const char *halves = tensor_row(tensor, row);
    for (int i = 0; i < tensor->n_columns; i += LANES, halves += sizeof(vh))
        vf_store(out + i, tensor->format == FORMAT_F16
                              ? vf_from_f16(vh_load(halves))
                              : (vf)(__builtin_convertvector(vh_load(halves), vu) << 16));
}

INLINE void store_q8(struct weight_block *block, int panel_row, const uint8_t *values,
                     uint16_t scale)
{
    uint8_t bytes[Q8_BLOCK];
    for (int i = 0; i < Q8_BLOCK; i++)
        bytes[i] = (uint8_t)(values[i] + Q8_OFFSET);
    UNROLL
    for (int group = 0; group < Q8_BLOCK / Q8_GROUP; group++)
        memcpy(block->values[group][panel_row], bytes + group * Q8_GROUP, Q8_GROUP);
    block->scales[panel_row] = scale;
}

static void encode_q8(struct weight_block *block, int panel_row, const float *row, int n)
{
    for (; n > 0; n -= Q8_BLOCK, row += Q8_BLOCK, block++) {
        uint8_t values[Q8_BLOCK];
        float scale = block_scale(row, n, Q8_BLOCK);
        round_values(row, n, Q8_BLOCK, scale, 1, values);
        store_q8(block, panel_row, values, f16_from_f32(scale));
    }
}

static void copy_q8(struct weight_block *block, int panel_row, const uint8_t *bytes, int n)
{
    for (uint16_t scale; n > 0; n -= Q8_BLOCK, bytes += sizeof scale + Q8_BLOCK, block++) {
        memcpy(&scale, bytes, sizeof scale);
        store_q8(block, panel_row, bytes + sizeof scale, scale);
    }
}

/* Packs a row from `bytes`, which are in `format`; or if that is NULL, by quantising `values`. */
INLINE void pack_lowbit(enum format format, struct lowbit_block out, int panel_row,
                        const char *bytes, const float *values, int n)
{
    struct block_shape shape = format_shape(format);
    for (int i = 0; i < DIV_UP(n, shape.block); i++, out = next_block(format, out)) {
        struct quant_block block;
        if (bytes)
            quant_unpack(format, bytes + i * shape.block_bytes, &block);
        else
            quant_encode(format, values + i * Q8_BLOCK, MIN(Q8_BLOCK, n - i * Q8_BLOCK), &block);
        lowbit_store(format, &block, out, panel_row);
    }
}

static void pack_quantised(const struct matrix *matrix, int panel, int panel_row,
                           const struct tensor *tensor, int row, float *scratch)
{
    enum format format = matrix->format;
    const void *bytes = format == tensor->format ? tensor_row(tensor, row) : NULL;
    if (!bytes)
        widen_row(tensor, row, scratch);
    switch (format) {
#define CASE(name)                                                                        \
    case FORMAT_##name:                                                                   \
        pack_lowbit(FORMAT_##name, first_block(matrix, panel), panel_row, bytes, scratch, \
                    tensor->n_columns);                                                   \
        break;
        LOWBIT_FORMATS(CASE)
#undef CASE
    default:
        if (bytes)
            copy_q8(panel_at(matrix, panel), panel_row, bytes, tensor->n_columns);
        else
            encode_q8(panel_at(matrix, panel), panel_row, scratch, tensor->n_columns);
    }
}

static void panel_pack_row(const struct matrix *matrix, int panel, int panel_row,
                           const struct tensor *tensor, int row, float *scratch)
{
    int n = matrix->n_columns;
    if (format_is_nibble(matrix->format)) {
        nibble_pack_row(matrix, PANEL_ROWS, panel, panel_row, tensor, row);
    } else if (format_is_quantised(matrix->format)) {
        pack_quantised(matrix, panel, panel_row, tensor, row, scratch);
    } else if (matrix->format == FORMAT_F32) {
        float *out = (float *)panel_at(matrix, panel) + panel_row;
        widen_row(tensor, row, scratch);
        for (int i = 0; i < n; i++)
            out[i * PANEL_ROWS] = scratch[i];
    } else {
        uint16_t *out = (uint16_t *)panel_at(matrix, panel) + stored_row(matrix->format, panel_row);
        const char *halves = tensor_row(tensor, row);
        for (int i = 0; i < n; i++)
            memcpy(&out[i * PANEL_ROWS], halves + i * sizeof *out, sizeof *out);
    }
}

static float unpack_value(enum format format, const void *panel, int panel_row, int column)
{
    if (format == FORMAT_Q8_0) {
        const struct weight_block *block = (const struct weight_block *)panel + column / Q8_BLOCK;
        uint8_t byte = block->values[column % Q8_BLOCK / Q8_GROUP][panel_row][column % Q8_GROUP];
        return f16_to_f32(block->scales[panel_row]) * (float)(int8_t)(byte - Q8_OFFSET);
    }
    size_t index = (size_t)column * PANEL_ROWS + stored_row(format, panel_row);
    if (format == FORMAT_F32)
        return ((const float *)panel)[index];
    uint16_t half = ((const uint16_t *)panel)[index];
    return format == FORMAT_F16 ? f16_to_f32(half) : bf16_to_f32(half);
}

static void panel_unpack_row(const struct matrix *matrix, int panel, int panel_row, float *out)
{
    enum format format = matrix->format;
    int n = matrix->n_columns, size = format_shape(format).block;
    if (format_is_nibble(format)) {
        nibble_unpack_row(matrix, panel, panel_row, out);
        return;
    }
    if (!matrix->panel_header_bytes) {
        for (int i = 0; i < n; i++)
            out[i] = unpack_value(format, panel_at(matrix, panel), panel_row, i);
        return;
    }
    struct lowbit_block in = first_block(matrix, panel);
    for (int i = 0; i < n; i += size, in = next_block(format, in)) {
        struct quant_block block;
        lowbit_load(format, in, panel_row, &block);
        quant_decode(format, &block, MIN(size, n - i), out + i);
    }
}
