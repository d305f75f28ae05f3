/* A model's tensors, as its files store them. A tensor borrows its data. */
#pragma once

#include "kernels/formats/quant.h"

/* How a file's rows differ from rows in the tensor's format. They are converted as they are read.
 */
enum encoding {
    ENCODING_PLAIN,
    ENCODING_FP8,   /* E4M3 bytes, which are multiplied by their scales to give a float format */
    ENCODING_MXFP4, /* safetensors': nibbles in column order, with their scales apart */
    ENCODING_NVFP4, /* GGUF's: blocks of 64 */
};

/*
 * Scales that are stored apart, row-major, with one for each block of weights. Each matrix of a
 * 3-D tensor starts a new row of blocks. They are FP8's scales, mxfp4's E8M0 bytes, or nvfp4's
 * factors, of which a matrix has one.
 */
struct tensor_scales {
    const void *data; /* or NULL */
    enum format format;
    int matrix_rows, block_rows, block_columns;
    int first_row; /* of a slice, in the whole tensor */
};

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

    enum encoding encoding;
    struct tensor_scales scales;
};

/* The size of a row in the tensor's format. */
static inline size_t tensor_row_bytes(const struct tensor *tensor)
{
    return format_row_bytes(tensor->format, tensor->n_columns);
}

const void *tensor_row(const struct tensor *tensor, int row); /* only with ENCODING_PLAIN */
void tensor_copy_row(const struct tensor *tensor, int row, void *out);

/* Copies `n` rows of one matrix, `step` apart, and returns the copy as a plain tensor. */
struct tensor tensor_copy_rows(const struct tensor *tensor, int first, int step, int n, void *out);

/* What multiplies the scales in a row of nvfp4. It is 1 in other formats. */
float tensor_factor(const struct tensor *tensor, int row);

/* The file's own bytes, in the file's order. */
size_t tensor_stored_row_bytes(const struct tensor *tensor);
const void *tensor_stored_row(const struct tensor *tensor, int row);
const void *tensor_stored_scales(const struct tensor *tensor, int first, int n, size_t *size);

/* Converts a row to n_columns floats. */
void tensor_read_row(const struct tensor *tensor, int row, float *out);

/* A view of `n` rows. A tensor without data gives a view without. */
struct tensor tensor_slice_rows(const struct tensor *tensor, int first, int n);

/* Says that these rows will not be read soon, so that they stop counting as resident. */
void tensor_release_rows(const struct tensor *tensor, int first, int n);
