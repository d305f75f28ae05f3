/* The forward pass that Granite's families share. */
#pragma once

#include "libkv/model/arch/decoder.h"

/* `rope` is from load_rope(), or NO_ROPE. `mlp` builds the current layer's MLP branch. */
void build_granite(struct builder *b, int rope, int (*mlp)(struct builder *b, int x));

/* load_rope(), or NO_ROPE if a GGUF file says so. */
int load_granite_rope(struct builder *b);

/* The MLP, `n` wide, that every token passes through beside any experts. It has no norm. */
struct mlp_block load_granite_shared_mlp(struct builder *b, int n);

/* Granite MoE's forward pass, which granite_moe_shared.c uses too. */
void build_granite_moe(struct builder *b);
void granite_moe_read_hparams(struct key_reader *keys, struct hparams *hp);
