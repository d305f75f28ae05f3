/* Packs a model's matrices at load, and divides matmuls among threads, by panels. */
#pragma once

#include "kernels/cpu/loops.h"
#include "kernels/cpu/thread_pool.h"

/* A matrix's tensors. A SwiGLU matrix has two of each: the gate's, then the up projection's. */
struct matrix_source {
    const struct tensor *weights[2], *biases[2];
};

/* Works out the matrix's layout. Its pointers stay NULL until matrix_pack(). */
struct matrix matrix_describe(const struct loops *loops, const struct matrix_source *source,
                              enum format format);
size_t matrix_bytes(const struct matrix *matrix);

/*
 * Packs into matrix_bytes() of zeroed memory, and releases the source's pages as it goes, so that a
 * load never holds the weights twice. Without a `pool`, the calling thread does it all. The caller
 * frees matrix->bias.
 */
void matrix_pack(const struct loops *loops, struct thread_pool *pool,
                 const struct matrix_source *source, char *memory, struct matrix *matrix);

/* Unpacks a row to floats, for an embedding lookup. */
void matrix_read_row(const struct loops *loops, const struct matrix *matrix, int row, float *out);

/* Runs independent matmuls as one job of the thread pool. They may differ in their rows. */
void matrix_multiply(const struct loops *loops, struct thread_pool *pool,
                     const struct matmul *matmuls, int n_gemms);
