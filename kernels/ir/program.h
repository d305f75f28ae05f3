/*
 * A model, described once: a list of operations (op.h) that every back end runs.
 *
 * An operation comes after those whose values it reads, and attention comes after its layer's
 * OP_KV_STORE. Otherwise the order means nothing. A program is built at load, never changes, and
 * borrows its tensors. Back ends assume that it has passed program_check().
 */
#pragma once

#include "common/base/error.h"
#include "kernels/formats/kv.h"
#include "kernels/ir/experts.h"
#include "kernels/ir/op.h"

/* One layer of the KV cache, and the query heads that attend to it. */
struct layer_shape {
    int n_heads, n_kv_heads, head_dim;
    /* A query sees this many tokens, itself included; 0 for all. Sliding layers share one size. */
    int window;
};

/* A rotary embedding of the first `dim` values of a head. Value i is paired with i + dim / 2. */
struct rope_table {
    int dim;
    float gain;                             /* multiplies both sine and cosine, as YaRN does */
    float frequencies[KV_HEAD_DIM_MAX / 2]; /* [dim / 2], in radians a position; the rest are 0 */
};

struct program {
    struct op *ops;
    struct layer_shape *layers;
    struct rope_table *ropes;
    int n_ops, n_layers, n_ropes;
    int vocab_size; /* Logits from this index up are padding, and are never sampled. */
};

void program_free(struct program *program);

/* Appends an operation, works out its shape, and returns its value. */
int program_add(struct program *program, struct op op);

/* These return an index for an operation's attributes. Equal RoPE tables share one. */
int program_add_layer(struct program *program, struct layer_shape shape);
int program_add_rope(struct program *program, const struct rope_table *rope);

/* Sets the `width` and `per_output` that follow from the operation's inputs. */
void program_infer_shape(const struct program *program, struct op *op);

/* -EINVAL, naming the first bad operation, unless every back end can rely on the program. */
int program_check(const struct program *program, struct error *error);

/* Each tensor once, the experts' last, and then NULL. The caller frees the array. */
const struct tensor **program_tensors(const struct program *program);

/* Totals over those tensors. */
uint64_t program_n_parameters(const struct program *program);
uint64_t program_file_bytes(const struct program *program);

/* The parameters that one token uses: all but the experts that it is not routed to. */
uint64_t program_n_active_parameters(const struct program *program);

/*
 * The context length at which attention doubles the work of computing a token. A sliding window's
 * work is bounded, so it counts as a fixed cost.
 */
double program_attention_span(const struct program *program);

/*
 * What a quantised KV cache subtracts from all of a layer's keys, as [kv head][head_dim]: their
 * projection's bias in the channels that RoPE barely turns, and zero in the others. Any constant
 * leaves the softmax unchanged, and this one removes Qwen2's outliers. A sink's score would
 * not move with the others, so a layer with sinks has zeros. The caller frees it.
 */
float *program_key_centre(const struct program *program, int layer);

/* The format in which a back end holds an operation's matrix. `weights` never widens a matrix. */
enum format op_matrix_format(const struct op *op, enum weights weights);
enum format op_projection_format(const struct op *op, enum projection projection,
                                 enum weights weights);

/* Fills dim / 2 cosines, then as many sines. */
void rope_table_fill(const struct rope_table *rope, int position, float *out);
