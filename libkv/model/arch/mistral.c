/*
 * Mistral 7B, Nemo and Small 3: Llama without biases, and perhaps with a sliding window. From 3.1
 * on, Small is wrapped with a vision encoder. GGUF stores these as llama or as mistral3.
 */
#include "libkv/model/arch/decoder.h"

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    hparams_read_window(keys, hp, 4096);
    hparams_read_layer_types(keys, hp, 0); /* as Ministral 8B has */
}

const struct family mistral_family = {
    .model_type = "mistral",
    .multimodal_type = "mistral3",
    .defaults = {.context = 131072},
    .read_hparams = read_hparams,
    .build = build_llama,
};
