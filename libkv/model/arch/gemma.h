/*
 * What Gemma 3 and Gemma 4 share. Most layers attend within a sliding window, and the rest, the
 * global layers, to the whole context. Each kind has a RoPE of its own. Every block has a norm
 * after it as well as before it.
 */
#pragma once

#include "libkv/model/arch/decoder.h"

/* The values of transformers' config classes that both families have. */
#define GEMMA_DEFAULTS                                                       \
    .n_heads = 8, .n_kv_heads = 4, .head_dim = 256, .ties_embeddings = true, \
    .gguf_norm_epsilon = 1e-6, .has_own_rope = true, .activation_is_gelu = true

/* Reads the window, the layers that slide, and the keys that neither family can apply. */
void gemma_read_hparams(struct key_reader *keys, struct hparams *hp, int default_window,
                        int default_period);

/* The RoPE of one kind of layer. For a folder, `parameters` is that kind's object, or NULL. */
struct rope gemma_read_rope(struct key_reader *keys, const struct hparams *hp, bool is_sliding,
                            struct json_object *parameters, int head_dim, double default_theta);

/* That object in config.json's `rope_parameters`, or NULL. */
struct json_object *gemma_rope_parameters(struct key_reader *keys, bool is_sliding);

/* Adds the two tables to the program. `indices` is [is_sliding]. Call it before the layers. */
void gemma_load_ropes(struct builder *b, struct rope sliding, int *indices);

/* An RMSNorm of the model's width, whose weight is the current layer's `module`. */
int gemma_build_norm(struct builder *b, struct module module, int x);

/* Adds the attention block's result to the residual `x`. The block gains its norm of the queries.
 */
int gemma_add_attention(struct builder *b, struct attention_block block, int x);

/* The dense MLP of the residual `x`, up to the norm that follows it. */
int gemma_build_mlp(struct builder *b, int x);

/* Adds the normed result of an MLP to the residual `x`. */
int gemma_add_mlp(struct builder *b, int x, int mlp);

/* The program's last operations. A `cap` of 0 leaves the logits as they are. */
void gemma_build_end(struct builder *b, double cap, int x);
double gemma_read_logit_cap(struct key_reader *keys);

/* Gemma 4, for gemma4_unified.c. */
void gemma4_read_layers(struct key_reader *keys, struct hparams *hp, int default_window);
void gemma4_build(struct builder *b, int per_layer_width);
