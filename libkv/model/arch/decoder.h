/*
 * The blocks of a pre-norm decoder, which families share.
 *
 * A load_ function gives the current layer's block as Llama has it. A family changes the members
 * that differ, and passes the block to the build_ function. qwen3.c is a small example.
 */
#pragma once

#include "libkv/model/arch/builder.h"

enum { NO_ROPE = -1 };

/* output(attend(rope(q(norm(x))), rope(k(norm(x))), v(norm(x)))) */
struct attention_block {
    const struct tensor *norm;
    struct linear q, k, v, output; /* Without v.weight, k's projection gives the values too. */
    const struct tensor *q_norm, *k_norm; /* RMSNorm of each head before RoPE, or NULL */
    int rope;                             /* from load_rope(), or NO_ROPE */
    double scale;                         /* of the scores; 1 / sqrt(head_dim) in Llama */
    double position_factor;               /* OP_POSITION_SCALE of the queries, unless 0 */
    int position_period;
    bool has_output_gate; /* `q` gives each head a gate too, whose sigmoid multiplies its output. */
    bool norms_values;    /* by an RMSNorm of each head, without a weight */
    const struct tensor *sinks; /* see OP_ATTENTION; or NULL */
    bool shares_kv;             /* It has no k or v, and reads the KV cache of `shared_layer`. */
    int shared_layer;
};

/* down(activation(gate(norm(x))) * up(norm(x))), which with SiLU is SwiGLU */
struct mlp_block {
    const struct tensor *norm; /* or NULL */
    struct linear gate, up, down;
    enum activation activation;
};

/* Adds the model's RoPE table to the program, and returns its index. Call it before the layers. */
int load_rope(struct builder *b);

struct attention_block load_attention(struct builder *b, int rope);
struct mlp_block load_mlp(struct builder *b);
const struct tensor *load_mlp_norm(struct builder *b);

/* For a family that stores those projections fused. */
struct attention_block load_attention_without_qkv(struct builder *b, int rope);
struct mlp_block load_mlp_without_gate_up(struct builder *b);

struct mlp_block load_mlp_without_norm(struct builder *b);

/* Fills in the block's q, k and v. */
void load_qkv(struct builder *b, struct attention_block *block);

/* A projection of the model's width to `n_heads` heads, with any bias. */
struct linear load_heads(struct builder *b, struct module module, int n_heads);

/* These return the branch, which the caller adds to the residual `x`. */
int build_attention(struct builder *b, struct attention_block block, int x);
int build_mlp(struct builder *b, struct mlp_block block, int x);
int build_dense_mlp(struct builder *b, int x); /* of load_mlp() */

/* A whole layer: both blocks, each added to the residual. */
int build_layer(struct builder *b, struct attention_block attention, struct mlp_block mlp, int x);

/* The program's first operation. */
int build_embedding(struct builder *b);

/* The final norm and the output matrix. */
int build_logits(struct builder *b, int x);

/* The program's last operation. */
void build_sample(struct builder *b, int logits);

/* The whole forward pass of Llama, for families that differ from it only in their keys. */
void build_llama(struct builder *b);
