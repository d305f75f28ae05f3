/* The forward pass that Granite's families share. */
#pragma once

#include "libkv/model/arch/decoder.h"

/* `rope` is from load_rope(), or NO_ROPE. `mlp` builds the current layer's MLP branch. */
void build_granite(struct builder *b, int rope, int (*mlp)(struct builder *b, int x));
