/* What Qwen3.5's forms and Qwen3-Next share: all but their MLPs. */
#pragma once

#include "libkv/model/arch/moe.h"

#define QWEN3_5_DEFAULTS \
    .head_dim = 256, .context = 32768, .rope_share = 0.25, .has_recurrent_layers = true

void qwen3_5_read_hparams(struct key_reader *keys, struct hparams *hp);

/* Returns the current layer's MLP branch. `x` has been normed. */
typedef int qwen3_5_mlp(struct builder *b, int x);

int qwen3_5_build_dense_mlp(struct builder *b, int x);
int qwen3_5_build_moe(struct builder *b, bool renormalises, int x);

/* `is_fused` is as for build_delta_net(). */
void qwen3_5_build(struct builder *b, bool is_fused, qwen3_5_mlp *build_layer_mlp);
