/* What a GGUF model's keys say, checked, with llama.cpp's defaults. */
#pragma once

#include "libkv/model/load/gguf_tensors.h"
#include "libkv/model/load/reader.h"

/* A file without weights gets only what its vocabulary needs, whatever its architecture. */
int gguf_read_config(struct gguf_model *model, struct config *out, struct error *error);

/* Fails if the file gives one of the `n` keys a value other than its neutral one. */
void gguf_refuse(struct gguf_reader *reader, const struct unsupported_key *keys, size_t n);
