/*
 * The kernels, as the host code launches them. Every pointer here is to device memory.
 *
 * The residual stream and the results of products are f32. What a product reads, an operand, is in
 * bf16, or f16 if the weights are. Operands and weights have their rows padded with zeros to a
 * multiple of COLUMN_UNIT, and heads to 64 or 128 values, so that no kernel has an edge in its
 * inner loop.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "kernels/cuda/layout.h"
#include "kernels/ir/batch.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    GEMV_ROWS = 8, /* for the price of one */
    PRODUCT_PARTS_MAX = 3,
    HEAD_DIM_MAX = 128,
    PREFILL_QUERIES = 64,  /* in a block */
    DECODE_PIECES = 4,     /* partial results from each split of a decode's context */
    SPARE_SPLITS_MAX = 64, /* in a step, beyond one for each decode */
    HISTORY_COUNT_BITS = 10,
};

/* What the host uploads for a step. Tables are found by their index in the upload's 32-bit words.
 */

struct row_info {
    int32_t token, position, page_table; /* A row that only pads the batch has position -1. */
};

/* Queries of one sequence, numbered token by token within a KV head's group. */
struct attend_item {
    int32_t first_row, n_rows, position, page_table, first_query; /* no rows: padding */
    int32_t split, n_splits; /* of a decode's context, which are neighbouring items */
};

/* The history has a word for each distinct token: its id, then its count in the reply. */
struct output_info {
    int32_t row, history, n_history, top_k, logprobs, n_top;
    int32_t mask;  /* where its words start, or 0 for none */
    int32_t score; /* the token to take, or -1 to choose one */
    uint32_t random;
    float temperature, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty;
};

struct step_input {
    const int32_t *words;
    const struct row_info *rows;
    const struct output_info *outputs;
    const struct attend_item *splits, *prefills;
    const int32_t *decodes; /* the first split of each, or -1 */
    int n_rows, n_outputs, n_splits, n_prefills, n_decodes;
};

struct operand {
    uint16_t *data;
    int stride;
    bool f16;
};

/* The result of a product. Whoever reads it adds the bias. */
struct sums {
    float *data;
    const float *bias; /* or NULL */
    int stride;
};

/* cache.cuh describes a page. */
struct heads {
    int n_heads, n_kv_heads, dim, padded_dim;
    uint16_t *queries; /* f16: [row][head][padded_dim] */
    uint8_t *cache;    /* the layer's part of page 0 */
    size_t page_bytes;
    int slab_bytes;
    enum kv_type kv_type;
};

struct embed_args {
    struct device_matrix table;
    float *residual;
    int width, rope_dim;
    const float *frequencies;
    float rope_gain;
    float *rope; /* [row][cosines, sines] */
};

/* Adds `delta`, if it has data, to the residual, and normalises that. */
struct norm_args {
    float *residual;
    struct sums delta;
    const float *weight;
    struct operand out;
    int width;
    float epsilon;
};

/* `in` has the gates, then the values. */
struct gate_args {
    struct sums in;
    struct operand out;
    int width;
};

/* `in` has the queries, the keys and the values. */
struct rope_args {
    struct sums in;
    struct heads heads;
    const float *rope, *q_norm, *k_norm, *centre; /* the last three may be NULL */
    float epsilon;
};

struct select_args {
    const uint32_t *in;
    uint32_t *out;
    int n_words; /* in a row */
};

/* The parts are one above the other, each in its own format. */
struct product_args {
    struct device_matrix parts[PRODUCT_PARTS_MAX];
    int n_parts;
    struct operand in;
    struct sums out;
};

struct attend_args {
    struct heads heads;
    struct operand out;
    float *partials; /* [split][head][piece][padded_dim values, peak, sum] */
};

struct sample_args {
    struct sums logits;
    float *scores; /* scratch, with the same stride */
    int n_logits, vocab_size;
    struct sampled_token *sampled;
};

/*
 * `rows`, as a file has them, become all the rows of `matrix`. If that is quantised, it is in the
 * same format, or else in one that quant_encode makes.
 */
cudaError_t kernel_pack(const void *rows, enum format format, int n_columns,
                        struct device_matrix matrix, cudaStream_t stream);

/* Writes whole strips. */
cudaError_t kernel_widen(struct device_matrix matrix, uint16_t *bf16, cudaStream_t stream);
cudaError_t kernel_gemv(const struct product_args *args, int n_rows, cudaStream_t stream);

cudaError_t kernel_embed(const struct embed_args *args, const struct step_input *in,
                         cudaStream_t stream);
cudaError_t kernel_norm(const struct norm_args *args, int n_rows, cudaStream_t stream);
cudaError_t kernel_gate(const struct gate_args *args, int n_rows, cudaStream_t stream);
cudaError_t kernel_rope(const struct rope_args *args, const struct step_input *in,
                        cudaStream_t stream);
cudaError_t kernel_select(const struct select_args *args, const struct step_input *in,
                          cudaStream_t stream);

/* Once, before the next two. */
cudaError_t kernel_attend_prepare(void);
cudaError_t kernel_prefill(const struct attend_args *args, const struct step_input *in,
                           cudaStream_t stream);
cudaError_t kernel_decode(const struct attend_args *args, const struct step_input *in,
                          cudaStream_t stream);

cudaError_t kernel_sample(const struct sample_args *args, const struct step_input *in,
                          cudaStream_t stream);

#ifdef __cplusplus
}
#endif
