/* The kernels of routed experts (experts.cu), as kernels.h declares the others. */
#pragma once

#include "kernels/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { NO_SLOT = -1 };

struct route_args {
    struct float_rows logits, out;
    const float *scales; /* [expert], or NULL */
    int n_experts, n_active;
    bool renormalises;
};

/* A batch's routes, and what sorting makes of them. */
struct expert_pairs {
    struct float_rows routes;
    int n_experts, n_active;
    bool per_output;
    int32_t *slots;              /* [row][n_active] */
    struct expert_chunk *chunks; /* by expert; those that are not needed have no rows */
};

/* Each bias here has a row for each expert. */
struct experts_args {
    struct expert_pairs pairs;
    struct float_rows in;
    struct destination slot_in, hidden; /* [slot]: the inputs of gate and up, and of down */
    struct float_rows gate, up, down;   /* [slot]: their outputs */
    struct destination out;
    int width, hidden_width;
    enum activation activation;
    float cap, alpha;
};

/* How a batch's pairs are cut for the grouped matmuls. */
struct expert_chunking {
    int chunk_rows;
    int n_chunks, n_slots; /* the most that any routes can need */
};

/* A chunk is about twice an expert's mean share of the pairs, so that most experts need one. */
static inline struct expert_chunking expert_chunking_for(const struct expert_pairs *pairs,
                                                         int n_rows)
{
    int n_pairs = n_rows * pairs->n_active;
    int n_used = n_pairs < pairs->n_experts ? n_pairs : pairs->n_experts;
    int wanted = 2 * pairs->n_active < pairs->n_experts ? 2 * n_pairs / pairs->n_experts : n_rows;
    struct expert_chunking chunking;
    chunking.chunk_rows = wanted <= INPUT_TILE_ROWS       ? INPUT_TILE_ROWS
                          : wanted <= 2 * INPUT_TILE_ROWS ? 2 * INPUT_TILE_ROWS
                                                          : (int)CHUNK_ROWS_MAX;
    chunking.n_chunks = n_used + (n_pairs - n_used) / chunking.chunk_rows;
    /* Each expert's last tile may be partial, and a matmul may read one tile beyond a chunk. */
    chunking.n_slots = (n_used + (n_pairs - n_used) / INPUT_TILE_ROWS + 1) * INPUT_TILE_ROWS;
    return chunking;
}

cudaError_t kernel_route(const struct route_args *args, int n_rows, cudaStream_t stream);

/* In order, with the matmuls of gate and up after the second, and of down after the third. */
cudaError_t kernel_sort_pairs(const struct expert_pairs *pairs, const struct step_input *in,
                              int n_rows, cudaStream_t stream);
cudaError_t kernel_gather_pairs(const struct experts_args *args, int n_rows, cudaStream_t stream);
cudaError_t kernel_gate_pairs(const struct experts_args *args, int n_rows, cudaStream_t stream);
cudaError_t kernel_combine_pairs(const struct experts_args *args, int n_rows, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
