/* Llama 2 and 3, and models that reuse their code, such as SmolLM2. */
#include "libkv/model/arch/decoder.h"

const struct family llama_family = {
    .model_type = "llama",
    .gguf_architecture = "llama",
    .gguf_interleaves_heads = true,
    .read_hparams = hparams_read_biases,
    .build = build_llama,
};
