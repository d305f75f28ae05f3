/* The Llama architecture and its near kin (Mistral, Qwen2, Qwen3), as a program. */
#pragma once

#include "libkv/model/load/config.h"

/* Where tensors come from, by their Hugging Face names. */
struct tensor_source {
    bool (*has)(const void *context, const char *name);
    int (*get)(const void *context, const char *name, int n_rows, int n_columns,
               const struct tensor **out, struct error *error);
    const void *context;
};

/* `n_choices` is the tokenizer's size, which the logits may outnumber. */
int llama_build(const struct config *config, const struct tensor_source *source, int vocab_size,
                struct program *out, struct error *error);
