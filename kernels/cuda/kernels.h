/*
 * The kernels, as the host code launches them. Every pointer here is to device memory.
 *
 * A matmul reads 8-bit values if its weights are quantised, and otherwise 16-bit floats: bf16, or
 * f16 if the weights are. All other kernels read f32. A matmul's operands are padded (layout.h),
 * and heads are padded to a power of two, so that no kernel has an edge in its inner loop.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "kernels/cuda/layout.h"
#include "kernels/ir/batch.h"
#include "kernels/ir/state_layout.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    GEMV_ROWS = 8,        /* input rows that one mma of the GEMV takes */
    MATMUL_PARTS_MAX = 3, /* matrices in one launch, such as Q, K and V */
    CHUNK_ROWS_MAX = 64,  /* in a struct expert_chunk */
    PENALTY_COUNT_BITS = 10,
};

/*
 * What the host uploads for a step (upload.h). Block tables vary in length, so
 * these structs refer to them by their offsets in step_input's `words`.
 */

/*
 * `block_tables` refers to a word for each cache group, which is the offset of that group's table.
 * A table's entries before the window are left out, so its offset may be negative.
 */
struct row_info {
    int32_t token, position, block_tables; /* A row that only pads the batch has position -1. */
    int32_t index;                         /* among its sequence's rows in the batch */
};

/* A struct batch_seq, for the kernels with recurrent state. Padding is all zeros. */
struct state_seq {
    int32_t first_row, n_rows, n_draft, n_replay;
    int32_t state_in, state_out, draft_log; /* the offsets of lists of pages, or 0 for none */
};

/*
 * Attention for consecutive rows of one sequence, over whole segments (segments.h) of its context,
 * except that a sliding window starts at any page. An item with no rows is padding.
 */
struct attention_item {
    int32_t first_row, n_rows, position, block_tables;
    int32_t first_key, end_key;
    /*
     * If the context is split among several items, each row has n_partials partial results;
     * otherwise 0. This item's for row r start at first_partial + r * n_partials. The item that
     * starts the context stores one, and each of the others stores one for each of its segments.
     */
    int32_t first_partial, n_partials, is_first;
};

/* The partial results that make one row's output. A merge with none is padding. */
struct attention_merge {
    int32_t row, first_partial, n_partials;
};

/* A launch of the decode or the prefill kernel, and of the merge after it. */
struct attention_launch {
    int first_item, n_items, first_merge, n_merges;
    int item_rows; /* the most in any item */
};

/* A step's attention, for the layers of one kind. */
struct attention_work {
    const struct attention_item *items;
    const struct attention_merge *merges;
    struct attention_launch decode, prefill;
};

/* A struct batch_output, without its penalty counts and mask. */
struct output_info {
    int32_t row, top_k, logprobs, n_top;
    int32_t score;   /* the token to score, or -1 to sample one */
    uint32_t random; /* uniform, for the draw */
    float temperature, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty;
};

/*
 * Where an output's penalty counts and mask are in the second upload (logit_edits.h), in words. The
 * counts have a word for each distinct token: the id, above PENALTY_COUNT_BITS bits of count.
 */
struct edit_info {
    int32_t counts, n_counts;
    int32_t mask; /* 0 for none */
};

struct step_input {
    const int32_t *words;
    const struct row_info *rows;       /* [n_rows] */
    const struct output_info *outputs; /* [n_outputs] */
    struct attention_work full, sliding;
    int n_rows, n_outputs;
    const struct state_seq *seqs; /* [n_seqs], which is 0 for a model without recurrent state */
    int n_seqs;
    bool may_draft; /* If not, no sequence has drafts. */
};

/* A value in 16-bit floats, as [row][stride]: the input for float weights. */
struct half_rows {
    uint16_t *data;
    int stride;
    bool f16;
};

/* A value in 8 bits, in the tiles of layout.h: the input for quantised weights. */
struct int8_rows {
    uint8_t *data;
    int n_segments;
};

/* A value in f32, as [row][stride]. A matmul's bias is added by the kernels that read its value. */
struct float_rows {
    float *data;
    const float *bias; /* or NULL */
    int stride;
};

/*
 * Where a kernel writes its value: in each form that has `data`. Only an embedding, an elementwise
 * operation, and the `out` of a norm of whole rows may have the 8-bit forms.
 */
struct destination {
    struct float_rows floats;
    struct half_rows halves;
    struct int8_rows q8_1, q8_k; /* in blocks of 32 and of 256, named as in ggml */
};

/* One layer's queries and KV cache. cache.cuh describes a page and its slabs. */
struct heads {
    int n_heads, n_kv_heads, dim, padded_dim;
    uint16_t *queries; /* f16: [row][head][padded_dim] */
    uint8_t *cache;    /* the layer's part of page 0 */
    size_t page_bytes;
    int slab_bytes;
    enum kv_type kv_type;
    int cache_group, window;
};

/* The arguments of each kernel follow. They are fixed at load. */

struct embed_args {
    struct device_matrix table;
    struct destination out;
    int width;
};

struct rope_table_args {
    const float *frequencies; /* [dim / 2] */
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
    enum op_kind kind; /* as plan_unary() takes; or SCALE_ROWS, whose `in2` has one column */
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
    int first_head, end_head; /* to write, numbered through the queries, keys and values */
};

/* Rows of a grouped matmul's operands that all belong to one expert. They start an input tile. */
struct expert_chunk {
    int32_t expert, first_row, n_rows;
};

/*
 * The parts are stacked, so that their outputs are side by side. Their formats may differ, if all
 * take the same form of input.
 */
struct matmul_args {
    struct device_matrix parts[MATMUL_PARTS_MAX];
    int n_parts;
    struct half_rows in;
    struct int8_rows int8_in;
    struct float_rows out;
    bool batch_invariant; /* Float weights take the GEMV at any batch size, and never cuBLAS. */

    /*
     * A grouped matmul has a matmul for each chunk, with that expert's matrices. The `n_rows` of
     * its launch is the most that a chunk has.
     */
    const struct expert_chunk *chunks;
    int n_chunks; /* 0 for an ordinary matmul */
};

/*
 * Whether a format is common enough for the most code in the quantised matmul: unrolled slices, and
 * the largest tiling. For all the formats, that would triple the time to compile.
 */
#define FORMAT_IS_COMMON(format) ((format) < FORMAT_Q4_1 || (format) == FORMAT_IQ4_XS)

/* What a quantised matmul chooses its tiles by, besides its own shape. */
struct gpu_size {
    int n_sms;
    size_t sm_shared_bytes;
};

struct attention_args {
    struct heads heads;
    struct destination out;
    float scale;
    float *partials;    /* scratch: [partial][head][padded_dim + PARTIAL_TAIL] */
    const float *sinks; /* [head], or NULL */
};

/* Where an operation keeps its recurrent state. */
struct state_pages {
    float *pool;
    struct op_state layout;
};

struct conv_args {
    struct state_pages pages;
    const float *constants; /* from op_recurrent_constants() */
    struct float_rows in;
    struct destination out;
    int width, n_taps;
    bool applies_silu;
};

struct delta_args {
    struct state_pages pages;
    const float *constants; /* from op_recurrent_constants() */
    struct float_rows in, a, b;
    struct destination out;
    struct delta_shape shape;
    float epsilon, query_factor;
};

struct sample_args {
    struct float_rows logits;
    float *scores; /* [output][logits.stride], scratch */
    int n_logits, vocab_size;
    struct sampled_token *sampled; /* [output] */
};

/* Each function queues one kernel on `stream`, or up to four for attention, and does not wait. */

/*
 * Repacks `rows`, which are in a file's layout and `format`, as all the rows of `matrix`. A
 * quantised `matrix` has either the same format or one that quant_encode() makes. A nibble format
 * is never converted. `factor` is that of tensor_factor().
 */
cudaError_t kernel_pack(const void *rows, enum format format, int n_columns, float factor,
                        struct device_matrix matrix, cudaStream_t stream);

/* Quantised weights. Call the first once, to raise the kernels' limit on shared memory. */
cudaError_t kernel_matmul_prepare(void);
cudaError_t kernel_matmul(const struct matmul_args *args, int n_rows, struct gpu_size gpu,
                          cudaStream_t stream);

/* Float weights. */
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

/* Raises the attention kernels' limit on shared memory. Call it once, before the next. */
cudaError_t kernel_attention_prepare(void);
cudaError_t kernel_attention(const struct attention_args *args, const struct step_input *in,
                             cudaStream_t stream);

cudaError_t kernel_conv(const struct conv_args *args, const struct step_input *in,
                        cudaStream_t stream);
/* Queues a second kernel if the batch may have drafts. */
cudaError_t kernel_delta(const struct delta_args *args, const struct step_input *in,
                         cudaStream_t stream);

/* `edits` is the second upload, or NULL if no output has penalties or a mask. */
cudaError_t kernel_sample(const struct sample_args *args, const struct step_input *in,
                          const int32_t *edits, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
