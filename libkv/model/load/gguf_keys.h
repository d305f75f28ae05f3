/* What a GGUF model's keys say, checked, with llama.cpp's defaults. */
#pragma once

#include "libkv/chat/template.h"
#include "libkv/model/load/gguf_tensors.h"
#include "libkv/tokenizer/tokenizer.h"

/* A file without weights gets only what its vocabulary needs, whatever its architecture. */
int gguf_read_config(struct gguf_model *model, struct config *out, struct error *error);

/* Changes those of the values that the file states. Returns the `last_n` of defaults.h. */
int gguf_read_sampling(struct gguf_reader *reader, struct sampling *sampling);

int gguf_read_infill(const struct gguf *file, struct infill_marks *out, struct error *error);

/* As chat_load. */
int gguf_read_chat(const struct gguf *file, const struct tokenizer *tokenizer, const char *override,
                   struct chat **out, struct error *error);
