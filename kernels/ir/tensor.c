#include "kernels/ir/tensor.h"

#include "common/base/machine.h"

const void *tensor_stored_row(const struct tensor *tensor, int row)
{
    return (const char *)tensor->data + row * tensor_row_bytes(tensor);
}

const void *tensor_row(const struct tensor *tensor, int row)
{
    if (tensor->row_map)
        return tensor_stored_row(tensor, tensor->row_map[row]);
    if (!tensor->interleaved)
        return tensor_stored_row(tensor, row);
    int half = tensor->interleaved / 2, within = row % tensor->interleaved;
    return tensor_stored_row(tensor, row - within + within % half * 2 + within / half);
}

void tensor_read_row(const struct tensor *tensor, int row, float *out)
{
    const char *bytes = tensor_row(tensor, row);
    struct block_shape shape = format_shape(tensor->format);
    if (tensor->format == FORMAT_F32) {
        memcpy(out, bytes, tensor->n_columns * sizeof *out);
        return;
    }
    for (int i = 0; i < tensor->n_columns; i += shape.block, bytes += shape.block_bytes) {
        if (format_is_quantised(tensor->format)) {
            struct quant_block block;
            quant_unpack(tensor->format, bytes, &block);
            quant_decode(tensor->format, &block, MIN(shape.block, tensor->n_columns - i), out + i);
        } else {
            uint16_t half;
            memcpy(&half, bytes, sizeof half);
            out[i] = tensor->format == FORMAT_F16 ? f16_to_f32(half) : bf16_to_f32(half);
        }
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
    machine_release(tensor_stored_row(tensor, low), (high + 1 - low) * tensor_row_bytes(tensor));
}
