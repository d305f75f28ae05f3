/* A model's tensors, as they lie in its files. */
#pragma once

#include "kernels/formats/quant.h"

/* Row-major, at any alignment. A vector is one row. */
struct tensor {
    const void *data;
    enum format format;
    int n_rows, n_columns;
    bool mapped; /* from a file, so its memory can be given back */

    /* If not 0, each run of so many rows is stored with its two halves shuffled together, as a GGUF
     * file has the heads of Llama's Q and K. */
    int interleaved;
};

static inline size_t tensor_row_bytes(const struct tensor *tensor)
{
    return format_row_bytes(tensor->format, tensor->n_columns);
}

const void *tensor_row(const struct tensor *tensor, int row);
const void *tensor_stored_row(const struct tensor *tensor, int row); /* by place in the file */
void tensor_read_row(const struct tensor *tensor, int row, float *out);

/* Says that these rows will not be read soon, so that they stop counting as resident. */
void tensor_release_rows(const struct tensor *tensor, int first, int n);
