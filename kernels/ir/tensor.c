#include "kernels/ir/tensor.h"

#include "common/base/machine.h"

const void *tensor_stored_row(const struct tensor *tensor, int row)
{
    return (const char *)tensor->data + row * tensor_row_bytes(tensor);
}

const void *tensor_row(const struct tensor *tensor, int row)
{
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
    slice.data = tensor->data ? tensor_stored_row(tensor, first) : NULL;
    slice.n_rows = n;
    return slice;
}

void tensor_release_rows(const struct tensor *tensor, int first, int n)
{
    if (tensor->mapped && n > 0)
        machine_release(tensor_stored_row(tensor, first), n * tensor_row_bytes(tensor));
}
