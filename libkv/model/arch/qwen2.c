/* Qwen2 and Qwen2.5: Llama with biases on Q, K and V. */
#include "libkv/model/arch/decoder.h"

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    hp->has_qkv_bias = true;
    hparams_read_qwen_window(keys, hp);
}

const struct family qwen2_family = {
    .model_type = "qwen2",
    .gguf_architecture = "qwen2",
    .defaults = {.context = 32768},
    .read_hparams = read_hparams,
    .build = build_llama,
};
