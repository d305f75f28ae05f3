/* Llama 2 and 3, and models that reuse their code, such as SmolLM2. */
#include "libkv/model/arch/decoder.h"

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    hparams_read_biases(keys, hp);
    if (keys->gguf) { /* which stores Mistral as Llama */
        hparams_read_window(keys, hp, 0);
        hparams_read_layer_types(keys, hp, 0);
    }
}

const struct family llama_family = {
    .model_type = "llama",
    .gguf_architecture = "llama",
    .gguf_interleaves_heads = true,
    .read_hparams = read_hparams,
    .build = build_llama,
};
