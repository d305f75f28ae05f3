/* Gemma 4 12B: Gemma 4 without per-layer embeddings or experts. GGUF stores it as gemma4. */
#include "libkv/model/arch/gemma.h"

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    gemma4_read_layers(keys, hp, 1024);
}

static void build(struct builder *b)
{
    gemma4_build(b, 0);
}

const struct family gemma4_unified_family = {
    .model_type = "gemma4_unified_text",
    .multimodal_type = "gemma4_unified",
    .defaults = {GEMMA_DEFAULTS, .n_vocab = 262144, .context = 262144, .layers_differ = true},
    .read_hparams = read_hparams,
    .build = build,
};
