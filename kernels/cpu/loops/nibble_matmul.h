/*
 * The matmul for the nibble formats, in the order of formats/dot.h.
 *
 * One input row is bound by memory, and has a kernel for each format that decodes in registers. For
 * more rows, part of a panel is first expanded to 8 or 16 bits a weight, in a buffer that stays in
 * the cache. One microkernel then serves every format, and a weight is decoded once for all rows.
 */
#pragma once

#include "kernels/cpu/loops/tile.h"

enum {
    NIBBLE_PREFETCH_BYTES = 4096,
    SEGMENT_RUNS = SEGMENT_COLUMNS / RUN_COLUMNS,
    PASS_ROWS = 256,   /* input rows for each expansion of a panel */
    PASS_SEGMENTS = 8, /* that are expanded at once, if there are many rows */
    FEW_ROWS = 48,
};

INLINE void prefetch_run(enum format format, struct nibble_cursor at, unsigned run)
{
    const struct nibble_layout layout = nibble_layout(format);
    UNROLL
    for (size_t i = 0; i < layout.run_planes * sizeof(plane); i += CACHE_LINE)
        __builtin_prefetch((const char *)at.codes + NIBBLE_PREFETCH_BYTES + i, 0, 2);
    size_t part = has_long_blocks(format) ? layout.header_bytes * PANEL_ROWS / SEGMENT_RUNS : 0;
    __builtin_prefetch(at.header + HEADER_PREFETCH_BYTES + run * part, 0, 2);
}

INLINE int segment_runs(enum format format, int n_columns_left)
{
    return has_long_blocks(format) ? SEGMENT_RUNS : segment_blocks(format, n_columns_left);
}

/* What a dot product with a group of 16 or 32 levels starts from, to cancel Q8_OFFSET. */
INLINE vi group_start(const struct input_segment *in, int size, unsigned group)
{
    return Q8_OFFSET ? vi_splat(&in->starts[size / RUN_COLUMNS][group]) : (vi){0};
}

/* Adds one run of one input row: to `dots` if blocks are long, and otherwise to `sums`. */
INLINE void add_run(enum format format, struct nibble_cursor at, unsigned run,
                    const struct input_segment *in, vi dots[2], vf sums[2])
{
    const int size = format_shape(format).group, group_words = size / 4;
    /* The words that a partial sum can hold. Each adds two products to each 16-bit half. */
    const int room = PARTIAL_BITS == 32 ? 8 : INT16_MAX / (2 * 127 * format_levels(format).max);
    const int n_words = MIN(group_words, room >= 8 ? 8 : room >= 4 ? 4 : room >= 2 ? 2 : 1);
    const bool is_unsigned = format == FORMAT_Q2_K; /* Its codes are their own levels. */
    const int8_t *x = in->bytes + run * RUN_COLUMNS;
    vi partials[2], scales[2];
    vu octets[2];
    UNROLL
    for (int word = 0; word < RUN_COLUMNS / 4; word++) {
        unsigned group = run * (RUN_COLUMNS / size) + word / group_words;
        UNROLL
        for (int v = 0; v < 2; v++) {
            if (word % group_words == 0)
                scales[v] = group_scale_at(format, at, group, v);
            if (word % n_words == 0)
                partials[v] = is_unsigned ? (vi){0} : group_start(in, size, group);
            if (word % 2 == 0)
                octets[v] = load_octet(format, at, run, word / 2, v);
            vu codes = octet_half(octets[v], word % 2);
            partials[v] = is_unsigned
                              ? vi_dot_codes(partials[v], (vi)codes, x, word)
                              : vi_dot_levels(partials[v], levels_of(format, codes), x, word);
            if ((word + 1) % n_words == 0)
                dots[v] = vi_add_scaled(dots[v], partials[v], scales[v]);
            if (!has_long_blocks(format) && (word + 1) % group_words == 0) {
                sums[v] =
                    dot_add_block(sums[v], __builtin_convertvector(dots[v], vf),
                                  scale_at(format, at, word / group_words, v), in->scales[run]);
                dots[v] = (vi){0};
            }
        }
    }
}

/* The sum of a segment that is one block. Mins count only if `group_mins` is not NULL. */
INLINE vf long_block_sum(vi dot, vf scale, vf min, const vi *group_mins,
                         const struct input_segment *in)
{
    vf sum = dot_add_block(vf_splat(0), __builtin_convertvector(dot, vf), scale, in->scales[0]);
    if (!group_mins)
        return sum;
    vi min_dot = {0};
    for (int group = 0; group < QUANT_GROUPS_MAX; group++)
        min_dot += group_mins[group] * in->sums[group];
    return dot_subtract_min(sum, __builtin_convertvector(min_dot, vf) * in->scales[0], min);
}

INLINE void load_group_mins(enum format format, struct nibble_cursor at, int v, vi *out)
{
    UNROLL
    for (int group = 0; group < QUANT_GROUPS_MAX; group++)
        out[group] = group_min_at(format, at, group, v);
}

INLINE void multiply_row(enum format format, const struct matmul *matmul, int panel, vf out[2])
{
    const bool has_min = format_shape(format).has_min;
    const struct input_segment *in = (const struct input_segment *)matmul->in;
    struct nibble_cursor at = nibble_start(format, matmul->matrix, panel);
    out[0] = out[1] = vf_splat(0);
    for (int n_left = matmul->matrix->n_columns; n_left > 0; n_left -= SEGMENT_COLUMNS, in++) {
        vi dots[2] = {{0}, {0}}, group_mins[QUANT_GROUPS_MAX];
        vf sums[2] = {{0}, {0}};
        for (int run = 0; run < segment_runs(format, n_left); run++, end_run(format, &at)) {
            prefetch_run(format, at, run);
            add_run(format, at, run, in, dots, sums);
        }
        UNROLL
        for (int v = 0; v < 2; v++) {
            if (has_min)
                load_group_mins(format, at, v, group_mins);
            if (has_long_blocks(format))
                sums[v] = long_block_sum(dots[v], scale_at(format, at, 0, v),
                                         has_min ? min_at(at, v) : (vf){0},
                                         has_min ? group_mins : NULL, in);
            out[v] += sums[v];
        }
        end_segment(format, &at);
    }
}

/* One segment of a panel, as operands of vi_dot. The last index is the vector of the panel. */
struct expanded {
    vi weights[SEGMENT_COLUMNS / Q8_GROUP][2];
    vi group_scales[QUANT_GROUPS_MAX][2]; /* Unless Q8_PRESCALED has put them in the weights. */
    vf scales[QUANT_GROUPS_MAX][2];       /* of each group, or only of the first in a long block */
    vf mins[2];
    vi group_mins[2][QUANT_GROUPS_MAX];
};

/* Stores a word of levels. Widened to 16 bits, it makes two operands: even bytes, then odd. */
INLINE void store_levels(vi levels, vi scale, vi (*out)[2], int v)
{
    if (sizeof(q8_element) == 1) {
        out[0][v] = levels;
        return;
    }
    shorts factor = (shorts)(((vu)scale & 0xffff) | (vu)scale << 16);
    shorts even = (shorts)((ushorts)levels << 8) >> 8, odd = (shorts)levels >> 8;
    out[0][v] = (vi)(Q8_PRESCALED ? even * factor : even);
    out[1][v] = (vi)(Q8_PRESCALED ? odd * factor : odd);
}

INLINE void expand_segment(enum format format, struct nibble_cursor *cursor, int n_columns_left,
                           struct expanded *out)
{
    const int size = format_shape(format).group;
    struct nibble_cursor at = *cursor;
    for (int run = 0; run < segment_runs(format, n_columns_left); run++, end_run(format, &at)) {
        prefetch_run(format, at, run);
        for (int v = 0; v < 2; v++) {
            vi scale;
            UNROLL
            for (int i = 0; i < RUN_OCTETS; i++) {
                unsigned column = run * RUN_COLUMNS + i * OCTET, group = column / size;
                if (i * OCTET % size == 0) {
                    out->group_scales[group][v] = scale = group_scale_at(format, at, group, v);
                    if (!has_long_blocks(format))
                        out->scales[group][v] = scale_at(format, at, i * OCTET / size, v);
                }
                vu octet = load_octet(format, at, run, i, v);
                vi(*weights)[2] =
                    out->weights + run * (RUN_COLUMNS / Q8_GROUP) + i * OCTET / Q8_GROUP;
                store_levels(levels_of(format, octet_half(octet, false)), scale, weights, v);
                store_levels(levels_of(format, octet_half(octet, true)), scale,
                             weights + 4 / Q8_GROUP, v);
            }
        }
    }
    for (int v = 0; has_long_blocks(format) && v < 2; v++) {
        out->scales[0][v] = scale_at(format, at, 0, v);
        if (format_shape(format).has_min) {
            out->mins[v] = min_at(at, v);
            load_group_mins(format, at, v, out->group_mins[v]);
        }
    }
    end_segment(format, &at);
    *cursor = at;
}

/* Expanded segments, and the same segments of a tile's input rows. */
struct expanded_tile {
    const struct expanded *weights;
    const char *in;
    size_t stride;
    int n_columns;
    struct block_shape shape;
};

#define ROW(r) ((const struct input_segment *)(tile.in + (r)*tile.stride))

/* Adds the dot products of a segment's columns from `first` to `end`, in steps of 16. */
INLINE void add_columns(struct expanded_tile tile, size_t first, size_t end, int n_rows,
                        vi dots[][2])
{
    do {
        const vi(*weights)[2] = tile.weights->weights + first / Q8_GROUP;
        UNROLL
        for (int word = 0; word < 16 / Q8_GROUP; word++)
            EACH_SUM (r, v, n_rows)
                dots[r][v] = vi_dot(dots[r][v], weights[word][v], ROW(r)->values + first, word);
    } while ((first += 16) < end);
}

INLINE void group_dots(struct expanded_tile tile, int group, int n_rows, vi dots[][2])
{
    size_t size = tile.shape.group;
    EACH_SUM (r, v, n_rows)
        dots[r][v] = group_start(ROW(r), (int)size, group);
    add_columns(tile, group * size, (group + 1) * size, n_rows, dots);
}

INLINE void add_long_block(struct expanded_tile tile, int n_rows, vf totals[][2])
{
    const struct expanded *w = tile.weights;
    vi dots[TILE_ROWS_MAX][2], partials[TILE_ROWS_MAX][2];
    EACH_SUM (r, v, n_rows)
        dots[r][v] = (vi){0};
    if (Q8_PRESCALED)
        add_columns(tile, 0, SEGMENT_COLUMNS, n_rows, dots);
    for (int group = 0; !Q8_PRESCALED && group * tile.shape.group < SEGMENT_COLUMNS; group++) {
        group_dots(tile, group, n_rows, partials);
        EACH_SUM (r, v, n_rows)
            dots[r][v] += partials[r][v] * w->group_scales[group][v];
    }
    if (!tile.shape.has_min) {
        EACH_SUM (r, v, n_rows)
            totals[r][v] += long_block_sum(dots[r][v], w->scales[0][v], (vf){0}, NULL, ROW(r));
        return;
    }
    EACH_SUM (r, v, n_rows)
        partials[r][v] = dots[r][v]; /* The loop below is not unrolled, so it needs an array. */
    for (int i = 0; i < 2 * n_rows; i++)
        totals[i / 2][i % 2] += long_block_sum(partials[i / 2][i % 2], w->scales[0][i % 2],
                                               w->mins[i % 2], w->group_mins[i % 2], ROW(i / 2));
}

INLINE void add_short_blocks(struct expanded_tile tile, int n_rows, vf totals[][2])
{
    vf sums[TILE_ROWS_MAX][2];
    clear_sums(n_rows, sums);
    int end = MIN(ROUND_UP(tile.n_columns, RUN_COLUMNS), SEGMENT_COLUMNS);
    for (int group = 0, column = 0; column < end; group++, column += tile.shape.group) {
        vi dots[TILE_ROWS_MAX][2];
        group_dots(tile, group, n_rows, dots);
        EACH_SUM (r, v, n_rows)
            sums[r][v] =
                dot_add_block(sums[r][v], __builtin_convertvector(dots[r][v], vf),
                              tile.weights->scales[group][v], ROW(r)->scales[column / RUN_COLUMNS]);
    }
    add_sums(n_rows, sums, totals);
}

#undef ROW

INLINE void expanded_tile(struct expanded_tile tile, int n_rows, vf totals[][2])
{
    if (n_rows > Q8_TILE_ROWS)
        __builtin_unreachable();
    for (; tile.n_columns > 0; tile.n_columns -= SEGMENT_COLUMNS) {
        if (tile.shape.block == SEGMENT_COLUMNS)
            add_long_block(tile, n_rows, totals);
        else
            add_short_blocks(tile, n_rows, totals);
        tile.weights++;
        tile.in += sizeof(struct input_segment);
    }
}

/* Cuts the input rows into tiles of nearly equal size. */
static void multiply_expanded(struct expanded_tile tile, int n_rows, vf totals[][2])
{
    for (int left = DIV_UP(n_rows, Q8_TILE_ROWS); left > 0; left--) {
        int n = DIV_UP(n_rows, left);
        switch (n) {
            /* clang-format off */
#define CASE(n) case n: expanded_tile(tile, n, totals); break;
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
#undef CASE
            /* clang-format on */
        }
        tile.in += n * tile.stride;
        totals += n;
        n_rows -= n;
    }
}

struct nibble_kernels {
    void (*multiply_row)(const struct matmul *matmul, int panel, vf out[2]);
    void (*expand)(struct nibble_cursor *cursor, int n_columns_left, struct expanded *out);
};

#define DEFINE(name)                                                                          \
    static void multiply_row_##name(const struct matmul *matmul, int panel, vf out[2])        \
    {                                                                                         \
        multiply_row(FORMAT_##name, matmul, panel, out);                                      \
    }                                                                                         \
    static void expand_##name(struct nibble_cursor *cursor, int n_left, struct expanded *out) \
    {                                                                                         \
        expand_segment(FORMAT_##name, cursor, n_left, out);                                   \
    }
NIBBLE_FORMATS(DEFINE)
#undef DEFINE

#define ENTRY(name) [FORMAT_##name] = {multiply_row_##name, expand_##name},
static const struct nibble_kernels nibble_kernels[] = {NIBBLE_FORMATS(ENTRY)};
#undef ENTRY

/*
 * A few rows take one segment at a time, so that it stays in L1 and the next arrives from memory
 * meanwhile. Many rows do not fit in the nearer caches, and are read faster in long stretches.
 */
static void multiply_rows(const struct tile *place, int n_rows, vf totals[][2])
{
    const struct matmul *matmul = place->matmul;
    const struct matrix *matrix = matmul->matrix;
    struct expanded buffer[PASS_SEGMENTS];
    struct expanded_tile tile = {buffer, matmul->in + place->first_row * matmul->in_stride_bytes,
                                 matmul->in_stride_bytes, .shape = format_shape(matrix->format)};
    struct nibble_cursor at = nibble_start(matrix->format, matrix, place->panel);
    int n_segments = n_rows <= FEW_ROWS ? 1 : PASS_SEGMENTS;
    memset(totals, 0, n_rows * sizeof *totals);
    for (int n_left = matrix->n_columns; n_left > 0; n_left -= tile.n_columns) {
        tile.n_columns = MIN(n_left, n_segments * SEGMENT_COLUMNS);
        for (int i = 0; i * SEGMENT_COLUMNS < tile.n_columns; i++)
            nibble_kernels[matrix->format].expand(&at, n_left - i * SEGMENT_COLUMNS, &buffer[i]);
        multiply_expanded(tile, n_rows, totals);
        tile.in += n_segments * sizeof(struct input_segment);
    }
}

static void nibble_matmul(const struct matmul *matmul, int first_panel, int n_panels)
{
    vf totals[PASS_ROWS][2];
    struct tile tile = {.matmul = matmul};
    for (int left = DIV_UP(matmul->n_rows, PASS_ROWS); left > 0; left--) {
        int n_rows = DIV_UP(matmul->n_rows - tile.first_row, left);
        for (tile.panel = first_panel; tile.panel < first_panel + n_panels; tile.panel++) {
            if (matmul->n_rows == 1)
                nibble_kernels[matmul->matrix->format].multiply_row(matmul, tile.panel, totals[0]);
            else
                multiply_rows(&tile, n_rows, totals);
            finish_tile(&tile, n_rows, totals);
        }
        tile.first_row += n_rows;
    }
}
