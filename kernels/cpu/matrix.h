/* Packing a model's matrices at load, and sharing their products out among threads. */
#pragma once

#include "kernels/cpu/loops.h"
#include "kernels/cpu/pool.h"

/* What a matrix is packed from. A gated one has two of each: the gate's, then the values'. */
struct matrix_source {
    const struct tensor *weights[2], *biases[2];
};

/* Everything about the matrix except its memory. */
struct matrix matrix_describe(const struct loops *loops, const struct matrix_source *source,
                              enum format format);
size_t matrix_bytes(const struct matrix *matrix);

/* Packs into matrix_bytes of zeroed memory, and lets go of the source's pages as it does. */
void matrix_pack(const struct loops *loops, struct pool *pool, const struct matrix_source *source,
                 char *memory, struct matrix *matrix);

void matrix_read_row(const struct loops *loops, const struct matrix *matrix, int row, float *out);

/* Runs products that are independent of each other as one job. */
void matrix_multiply(const struct loops *loops, struct pool *pool, const struct product *products,
                     int n_products);
