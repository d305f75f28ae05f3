/* A model's tensors, as its files store them. A tensor borrows its data. */
#pragma once

#include "kernels/formats/quant.h"

/* Row-major, at any alignment. A vector is one row. */
struct tensor {
    const void *data;
    enum format format;
    int n_rows, n_columns;
    bool mapped; /* `data` is a file mapping, whose pages can be dropped and read again. */

    /*
     * If not 0, each head of this many rows is stored with its two halves interleaved, as GGUF
     * files store Llama's Q and K. tensor_row() undoes that.
     */
    int interleaved;

    /* If not NULL, [n_rows]: the stored row that each row is. tensor_row() follows it. */
    const int32_t *row_map;
};

static inline size_t tensor_row_bytes(const struct tensor *tensor)
{
    return format_row_bytes(tensor->format, tensor->n_columns);
}

const void *tensor_row(const struct tensor *tensor, int row);
const void *tensor_stored_row(const struct tensor *tensor, int row); /* in the file's order */
/* Converts a row to n_columns floats. */
void tensor_read_row(const struct tensor *tensor, int row, float *out);

/* A view of `n` rows. A tensor without data gives a view without. */
struct tensor tensor_slice_rows(const struct tensor *tensor, int first, int n);

/* Says that these rows will not be read soon, so that they stop counting as resident. */
void tensor_release_rows(const struct tensor *tensor, int first, int n);
