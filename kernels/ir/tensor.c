#include "kernels/ir/tensor.h"

#include <assert.h>

#include "common/base/alloc.h"
#include "common/base/machine.h"
#include "kernels/formats/minifloat.h"
#include "kernels/formats/nibble.h"

enum { FP4_BYTES = Q8_BLOCK / 2 }; /* the codes of a block */

size_t tensor_stored_row_bytes(const struct tensor *tensor)
{
    if (tensor->encoding == ENCODING_FP8)
        return tensor->n_columns;
    return tensor->encoding == ENCODING_MXFP4 ? (size_t)tensor->n_columns / 2
                                              : tensor_row_bytes(tensor);
}

const void *tensor_stored_row(const struct tensor *tensor, int row)
{
    return (const char *)tensor->data + row * tensor_stored_row_bytes(tensor);
}

static int stored_index(const struct tensor *tensor, int row)
{
    if (tensor->row_map)
        return tensor->row_map[row];
    if (!tensor->interleaved)
        return row;
    int half = tensor->interleaved / 2, within = row % tensor->interleaved;
    return row - within + within % half * 2 + within / half;
}

const void *tensor_row(const struct tensor *tensor, int row)
{
    assert(tensor->encoding == ENCODING_PLAIN);
    return tensor_stored_row(tensor, stored_index(tensor, row));
}

/* The row of the scales that serves a stored row. */
static int scales_row(const struct tensor *tensor, int stored_row)
{
    const struct tensor_scales *scales = &tensor->scales;
    int row = scales->first_row + stored_row;
    return row / scales->matrix_rows * DIV_UP(scales->matrix_rows, scales->block_rows) +
           row % scales->matrix_rows / scales->block_rows;
}

static size_t scales_row_bytes(const struct tensor *tensor)
{
    size_t n = DIV_UP(tensor->n_columns, tensor->scales.block_columns);
    return tensor->encoding == ENCODING_MXFP4 ? n : n * format_size(tensor->scales.format);
}

const void *tensor_stored_scales(const struct tensor *tensor, int first, int n, size_t *size)
{
    *size = 0;
    if (!tensor->scales.data)
        return NULL;
    int start = scales_row(tensor, first), end = scales_row(tensor, first + n - 1) + 1;
    *size = (end - start) * scales_row_bytes(tensor);
    return (const char *)tensor->scales.data + start * scales_row_bytes(tensor);
}

static const uint8_t *scales_of(const struct tensor *tensor, int row)
{
    size_t size;
    return tensor_stored_scales(tensor, stored_index(tensor, row), 1, &size);
}

static float float_at(enum format format, const uint8_t *bytes, size_t i)
{
    if (format == FORMAT_F32)
        return f32_from_bits(read_bytes(bytes + 4 * i, 4));
    uint16_t half = read_bytes(bytes + 2 * i, 2);
    return format == FORMAT_F16 ? f16_to_f32(half) : bf16_to_f32(half);
}

float tensor_factor(const struct tensor *tensor, int row)
{
    if (tensor->format != FORMAT_NVFP4 || !tensor->scales.data)
        return 1;
    return float_at(tensor->scales.format, scales_of(tensor, row), 0);
}

static uint16_t bf16_round(float value)
{
    uint32_t bits = f32_to_bits(value);
    return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* As transformers does: multiplies in f32, and rounds to the model's format. */
static void expand_fp8(const struct tensor *tensor, const uint8_t *codes, const uint8_t *scales,
                       uint8_t *out)
{
    const enum format format = tensor->format;
    for (int i = 0, block = 0; i < tensor->n_columns; block++) {
        float scale = float_at(tensor->scales.format, scales, block);
        for (int end = MIN(i + tensor->scales.block_columns, tensor->n_columns); i < end; i++) {
            float value =
                (codes[i] & 0x7f) == 0x7f ? NAN : minifloat_decode(E4M3, codes[i]) * scale;
            if (format == FORMAT_F32) {
                memcpy(out + i * sizeof value, &value, sizeof value);
                continue;
            }
            uint16_t half = format == FORMAT_F16 ? f16_from_f32(value) : bf16_round(value);
            memcpy(out + i * sizeof half, &half, sizeof half);
        }
    }
}

/* In safetensors a byte has two neighbouring codes; in a block, codes i and i + 16. */
static void join_mxfp4(int n_blocks, const uint8_t *restrict codes, const uint8_t *scales,
                       uint8_t *restrict out)
{
    for (int block = 0; block < n_blocks; block++, codes += FP4_BYTES, out += 1 + FP4_BYTES) {
        out[0] = scales[block];
        for (int i = 0; i < FP4_BYTES / 2; i++) {
            uint8_t low = codes[i], high = codes[FP4_BYTES / 2 + i];
            out[1 + 2 * i] = (uint8_t)((low & 15) | high << 4);
            out[2 + 2 * i] = low >> 4 | (high & 0xf0);
        }
    }
}

static void halve_nvfp4(int n_blocks, const uint8_t *stored, uint8_t *out)
{
    for (size_t i = 0; i < (size_t)n_blocks; i++, out += 2 + FP4_BYTES) {
        const uint8_t *whole = stored + i / 2 * (4 + 2 * FP4_BYTES);
        memcpy(out, whole + i % 2 * 2, 2);
        memcpy(out + 2, whole + 4 + i % 2 * FP4_BYTES, FP4_BYTES);
    }
}

void tensor_copy_row(const struct tensor *tensor, int row, void *out)
{
    const uint8_t *stored = tensor_stored_row(tensor, stored_index(tensor, row));
    if (tensor->encoding == ENCODING_FP8)
        expand_fp8(tensor, stored, scales_of(tensor, row), out);
    else if (tensor->encoding == ENCODING_MXFP4)
        join_mxfp4(tensor->n_columns / Q8_BLOCK, stored, scales_of(tensor, row), out);
    else if (tensor->encoding == ENCODING_NVFP4)
        halve_nvfp4(tensor->n_columns / Q8_BLOCK, stored, out);
    else
        memcpy(out, stored, tensor_row_bytes(tensor));
}

struct tensor tensor_copy_rows(const struct tensor *tensor, int first, int step, int n, void *out)
{
    struct tensor copy = {
        .data = out, .format = tensor->format, .n_rows = n, .n_columns = tensor->n_columns};
    for (int i = 0; i < n; i++)
        tensor_copy_row(tensor, first + i * step, (char *)out + i * tensor_row_bytes(tensor));
    if (tensor->format == FORMAT_NVFP4 && tensor->scales.data)
        copy.scales = (struct tensor_scales){
            scales_of(tensor, first), tensor->scales.format, n, n, tensor->n_columns, 0};
    return copy;
}

void tensor_read_row(const struct tensor *tensor, int row, float *out)
{
    CLEANUP(freep) uint8_t *copy = NULL;
    if (tensor->encoding != ENCODING_PLAIN)
        tensor_copy_row(tensor, row, copy = xmalloc(tensor_row_bytes(tensor)));
    const uint8_t *bytes = copy ?: tensor_row(tensor, row);
    if (!format_is_quantised(tensor->format)) {
        for (int i = 0; i < tensor->n_columns; i++)
            out[i] = float_at(tensor->format, bytes, i);
        return;
    }
    struct block_shape shape = format_shape(tensor->format);
    float factor = tensor_factor(tensor, row);
    for (int i = 0; i < tensor->n_columns; i += shape.block, bytes += shape.block_bytes) {
        struct quant_block block;
        quant_unpack(tensor->format, bytes, &block);
        block.factor = factor;
        quant_decode(tensor->format, &block, MIN(shape.block, tensor->n_columns - i), out + i);
    }
}

struct tensor tensor_slice_rows(const struct tensor *tensor, int first, int n)
{
    struct tensor slice = *tensor;
    if (tensor->row_map)
        slice.row_map += first;
    else if (tensor->data)
        slice.data = tensor_stored_row(tensor, first);
    slice.n_rows = n;
    slice.scales.first_row += tensor->row_map ? 0 : first;
    return slice;
}

void tensor_release_rows(const struct tensor *tensor, int first, int n)
{
    if (!tensor->mapped || n < 1)
        return;
    int low = tensor->row_map ? tensor->row_map[first] : first;
    int high = tensor->row_map ? low : first + n - 1;
    for (int row = first; tensor->row_map && row < first + n; row++) {
        low = MIN(low, tensor->row_map[row]);
        high = MAX(high, tensor->row_map[row]);
    }
    machine_release(tensor_stored_row(tensor, low),
                    (high + 1 - low) * tensor_stored_row_bytes(tensor));
    size_t size;
    const void *scales = tensor_stored_scales(tensor, low, high + 1 - low, &size);
    machine_release(scales, size);
}
