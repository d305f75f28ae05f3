/*
 * The kernels, as the host code launches them. Every pointer here is to device memory.
 *
 * A matmul reads 16-bit values: bf16, or f16 if the weights are. All other kernels read f32. A
 * matmul's input and weights have their rows padded with zeros to a multiple of COLUMN_UNIT, and
 * heads are padded to 64 or 128 values, so that no kernel has an edge in its inner loop.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "kernels/cuda/layout.h"
#include "kernels/ir/batch.h"
#include "kernels/ir/op.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    GEMV_ROWS = 8, /* for the price of one */
    MATMUL_PARTS_MAX = 3,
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

/* A matmul's input. */
struct half_rows {
    uint16_t *data;
    int stride;
    bool f16;
};

/* A value in f32. A matmul leaves its bias for the kernels that read its value to add. */
struct float_rows {
    float *data;
    const float *bias; /* or NULL */
    int stride;
};

/* Where a kernel writes its value: in each form that has `data`. */
struct destination {
    struct float_rows floats;
    struct half_rows halves;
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
    struct destination out;
    int width;
};

struct rope_table_args {
    const float *frequencies;
    float gain;
    int dim;
    float *out; /* [row][dim / 2 cosines, dim / 2 sines] */
};

/* An OP_NORM of `in`; or, if `addend` has data, of sum = in + addend * addend_factor. */
struct norm_args {
    struct float_rows in, addend;
    float addend_factor;
    struct destination sum, out;
    const float *weight, *bias; /* [group_size], or NULL */
    int width, group_size;
    enum norm_kind kind;
    float epsilon;
};

/* One operation of `in`, element by element. If `in2` has data, it is then added, or multiplies. */
struct elementwise_args {
    enum op_kind kind; /* SCALE, POSITION_SCALE, ACTIVATION, SOFTCAP, VIEW, ROPE or SELECT */
    struct op_attributes attributes;
    struct float_rows in, in2;
    bool multiplies;
    struct destination out;
    int width;
    const float *rope; /* OP_ROPE: the output of rope_table_args */
    int rope_dim;
};

/* Queries, keys or values, and what is done to each of their heads, in order. */
struct head_input {
    struct float_rows in;
    const float *norm; /* the weights of an RMSNorm, or NULL */
    float epsilon;
    const float *rope;
    int rope_dim; /* 0 for no RoPE */
    float position_factor;
    int period; /* 0 for no OP_POSITION_SCALE */
};

/* Writes the queries to `heads.queries`, and the keys and values to the KV cache. */
struct heads_args {
    struct heads heads;
    struct head_input queries, keys, values;
    const float *key_centre;  /* or NULL */
    int first_head, end_head; /* that are written, numbered through queries, keys and values */
};

/* The parts are one above the other, each in its own format. */
struct matmul_args {
    struct device_matrix parts[MATMUL_PARTS_MAX];
    int n_parts;
    struct half_rows in;
    struct float_rows out;
};

struct attend_args {
    struct heads heads;
    struct destination out;
    float scale;
    float *partials; /* [split][head][piece][padded_dim values, peak, sum] */
};

struct sample_args {
    struct float_rows logits;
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
cudaError_t kernel_gemv(const struct matmul_args *args, int n_rows, cudaStream_t stream);

cudaError_t kernel_embed(const struct embed_args *args, const struct step_input *in,
                         cudaStream_t stream);
cudaError_t kernel_norm(const struct norm_args *args, int n_rows, cudaStream_t stream);
cudaError_t kernel_rope_table(const struct rope_table_args *args, const struct step_input *in,
                              cudaStream_t stream);
cudaError_t kernel_elementwise(const struct elementwise_args *args, const struct step_input *in,
                               int n_rows, cudaStream_t stream);
cudaError_t kernel_heads(const struct heads_args *args, const struct step_input *in,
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
