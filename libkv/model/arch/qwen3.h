/* The forward pass that Qwen3's dense models and its mixtures of experts share. */
#pragma once

#include "libkv/model/arch/decoder.h"

/* `mlp` builds the current layer's MLP branch. */
void build_qwen3(struct builder *b, int (*mlp)(struct builder *b, int x));
