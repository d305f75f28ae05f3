/* A quantised matmul in scalar code, step by step as kernels/formats/dot.h defines it. */
#pragma once

#include <math.h>

#include "common/base/alloc.h"
#include "kernels/formats/nibble.h"
#include "kernels/ir/tensor.h"

/* Adds one block's dot product with `n` activations, which are `codes` times `scale`. */
static inline float add_quantised_block(float sum, enum format format,
                                        const struct quant_block *block, const int8_t *codes,
                                        float scale, int n)
{
    struct block_shape shape = format_shape(format);
    int dot = 0, min_dot = 0;
    for (int group = 0, i = 0; i < n; group++) {
        for (int end = MIN(i + shape.group, n); i < end; i++) {
            dot += block->scales[group] * quant_level(format, block->codes[i]) * codes[i];
            min_dot += shape.has_min ? block->mins[group] * codes[i] : 0;
        }
        if (i == n || format == FORMAT_NVFP4) {
            sum = fmaf((float)dot, quant_scale(format, block, group) * scale, sum);
            dot = 0;
        }
    }
    return shape.has_min ? fmaf((float)min_dot * scale, -f16_to_f32(block->min), sum) : sum;
}

/* Multiplies `n_rows` rows of `in` with a quantised matrix. Returns [row][matrix row], to be freed.
 */
static inline float *quantised_matmul(const struct tensor *matrix, const float *in, int n_rows)
{
    struct block_shape shape = format_shape(matrix->format);
    int n = matrix->n_columns, width = matrix->n_rows;
    float *totals = xcalloc((size_t)n_rows * width, sizeof *totals);
    CLEANUP(freep) float *segments = xcalloc((size_t)n_rows * width, sizeof *segments);
    CLEANUP(freep) struct quant_block *blocks = xcalloc(width, sizeof *blocks);
    for (int first = 0; first < n; first += shape.block) {
        int size = MIN(shape.block, n - first), end = first + size;
        for (int j = 0; j < width; j++) {
            quant_unpack(matrix->format,
                         (const char *)tensor_row(matrix, j) +
                             format_row_bytes(matrix->format, first),
                         &blocks[j]);
            blocks[j].factor = tensor_factor(matrix, j);
        }
        for (int row = 0; row < n_rows; row++) {
            int8_t codes[QUANT_BLOCK_MAX];
            float scale = q8_quantise(in + row * n + first, size, codes);
            float *sums = segments + row * width;
            for (int j = 0; j < width; j++)
                sums[j] =
                    add_quantised_block(sums[j], matrix->format, &blocks[j], codes, scale, size);
        }
        for (int i = 0; (end % SEGMENT_COLUMNS == 0 || end == n) && i < n_rows * width; i++) {
            totals[i] += segments[i];
            segments[i] = 0;
        }
    }
    return totals;
}
