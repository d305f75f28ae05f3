/* The Gated DeltaNet block, a linear attention with recurrent state (arXiv 2412.06464). */
#pragma once

#include "libkv/model/arch/builder.h"

struct delta_net_size {
    struct delta_shape heads;
    int n_taps; /* of the convolution */
};

/* Reads the keys that size the block. Call it once, before the layers. */
struct delta_net_size read_delta_net_size(struct builder *b);

/* Whether the current layer of a GGUF file has this block. */
bool has_gguf_delta_net(const struct builder *b);

/*
 * Loads and builds the current layer's block, from its norm to its output projection. Returns the
 * branch, which the caller adds to the residual `x`. `is_fused` says that a folder stores the
 * projections as Qwen3-Next does; a GGUF file shows that by its tensors.
 */
int build_delta_net(struct builder *b, struct delta_net_size size, bool is_fused, int x);
