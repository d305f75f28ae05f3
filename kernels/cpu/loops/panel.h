/*
 * The layout of packed weights, and of the quantised activations that meet them.
 *
 * A panel holds PANEL_ROWS rows, in the order in which a product reads them:
 *
 *   f32, f16   [column][row]
 *   bf16       [column][lane][vector]: one load, a shift and a mask give both vectors
 *   q8_0       [block] of struct weight_block
 */
#pragma once

enum {
    PANEL_ROWS = 2 * LANES,
    Q8_GROUP = 4 / sizeof(activation), /* columns that one vi_dot takes */
};

struct weight_block {
    uint8_t values[Q8_BLOCK / Q8_GROUP][PANEL_ROWS][Q8_GROUP];
    uint16_t scales[PANEL_ROWS];
};

struct activation_block {
    activation values[Q8_BLOCK];
    float scale;
    int32_t start; /* what a dot product starts from, to cancel Q8_OFFSET */
};

INLINE void *panel_at(const struct matrix *matrix, int panel)
{
    return matrix->panels + panel * matrix->panel_bytes;
}

INLINE int panel_slot(enum format format, int slot)
{
    return format == FORMAT_BF16 ? slot % LANES * 2 + slot / LANES : slot;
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

/* The first half of q8_quantise, a vector at a time. */
INLINE float block_scale(const float *in, int n)
{
    vi peak = (vi)vf_abs(vf_load_some(in, n, 0));
    UNROLL
    for (int i = LANES; i < Q8_BLOCK; i += LANES) {
        vi magnitude = (vi)vf_abs(vf_load_some(in + i, n - i, 0));
        peak = (vi)vf_select(magnitude > peak, (vf)magnitude, (vf)peak);
    }
    return f32_from_bits(vi_peak(peak)) / 127;
}

/* And the second. */
INLINE void round_block(const float *in, int n, struct activation_block *block)
{
    typedef activation narrow __attribute__((vector_size(LANES * sizeof(activation))));
    float inverse = q8_inverse(block->scale);
    vi sum = {0};
    UNROLL
    for (int i = 0; i < Q8_BLOCK; i += LANES) {
        vf scaled = vf_load_some(in + i, n - i, 0) * inverse;
        /* Truncating after adding just under a half is roundf. */
        vi rounded = __builtin_convertvector(scaled + vf_signed(0x1.fffffep-2F, scaled), vi);
        rounded &= vf_abs(scaled) < 128; /* Not NaN: the scale carries that. */
        narrow values = __builtin_convertvector(rounded, narrow);
        memcpy(block->values + i, &values, sizeof values);
        sum += rounded;
    }
    block->start = Q8_OFFSET ? -Q8_OFFSET * (int32_t)vf_sum(__builtin_convertvector(sum, vf)) : 0;
}

/* In two passes, since one block's chain of dependencies is too long to overlap with the next's. */
static void panel_quantise(const float *in, int n, void *out)
{
    struct activation_block *blocks = out;
    int n_whole = n / Q8_BLOCK;
    for (int i = 0; i < n_whole; i++)
        blocks[i].scale = block_scale(in + i * Q8_BLOCK, Q8_BLOCK);
    for (int i = 0; i < n_whole; i++)
        round_block(in + i * Q8_BLOCK, Q8_BLOCK, &blocks[i]);
    if (n % Q8_BLOCK) {
        blocks[n_whole].scale = block_scale(in + n_whole * Q8_BLOCK, n % Q8_BLOCK);
        round_block(in + n_whole * Q8_BLOCK, n % Q8_BLOCK, &blocks[n_whole]);
    }
}

/* tensor_read_row, a vector at a time. */
static void widen_row(const struct tensor *tensor, int row, float *out)
{
    if (tensor->format == FORMAT_F32 || tensor->n_columns % LANES) {
        tensor_read_row(tensor, row, out);
        return;
    }
    const char *halves = tensor_row(tensor, row);
    for (int i = 0; i < tensor->n_columns; i += LANES, halves += sizeof(vh))
        vf_store(out + i, tensor->format == FORMAT_F16
                              ? vf_from_f16(vh_load(halves))
                              : (vf)(__builtin_convertvector(vh_load(halves), vu) << 16));
}

static void pack_q8(struct weight_block *block, int slot, const float *row, int n)
{
    for (int start = 0; start < n; start += Q8_BLOCK, block++) {
        struct activation_block quantised;
        panel_quantise(row + start, MIN(Q8_BLOCK, n - start), &quantised);
        uint8_t bytes[Q8_BLOCK];
        for (int i = 0; i < Q8_BLOCK; i++)
            bytes[i] = (uint8_t)(quantised.values[i] + Q8_OFFSET);
        UNROLL
        for (int group = 0; group < Q8_BLOCK / Q8_GROUP; group++)
            memcpy(block->values[group][slot], bytes + group * Q8_GROUP, Q8_GROUP);
        block->scales[slot] = f16_from_f32(quantised.scale);
    }
}

static void panel_pack_row(const struct matrix *matrix, int panel, int slot,
                           const struct tensor *tensor, int row, float *scratch)
{
    int n = matrix->n_columns;
    if (matrix->format == FORMAT_Q8_0) {
        widen_row(tensor, row, scratch);
        pack_q8(panel_at(matrix, panel), slot, scratch, n);
    } else if (matrix->format == FORMAT_F32) {
        float *out = (float *)panel_at(matrix, panel) + slot;
        widen_row(tensor, row, scratch);
        for (int i = 0; i < n; i++)
            out[i * PANEL_ROWS] = scratch[i];
    } else {
        uint16_t *out = (uint16_t *)panel_at(matrix, panel) + panel_slot(matrix->format, slot);
        const char *halves = tensor_row(tensor, row);
        for (int i = 0; i < n; i++)
            memcpy(&out[i * PANEL_ROWS], halves + i * sizeof *out, sizeof *out);
    }
}

static float unpack_value(enum format format, const void *panel, int slot, int column)
{
    if (format == FORMAT_Q8_0) {
        const struct weight_block *block = (const struct weight_block *)panel + column / Q8_BLOCK;
        uint8_t byte = block->values[column % Q8_BLOCK / Q8_GROUP][slot][column % Q8_GROUP];
        return f16_to_f32(block->scales[slot]) * (float)(int8_t)(byte - Q8_OFFSET);
    }
    size_t index = (size_t)column * PANEL_ROWS + panel_slot(format, slot);
    if (format == FORMAT_F32)
        return ((const float *)panel)[index];
    uint16_t half = ((const uint16_t *)panel)[index];
    return format == FORMAT_F16 ? f16_to_f32(half) : bf16_to_f32(half);
}

static void panel_unpack_row(const struct matrix *matrix, int panel, int slot, float *out)
{
    for (int i = 0; i < matrix->n_columns; i++)
        out[i] = unpack_value(matrix->format, panel_at(matrix, panel), slot, i);
}
