/* The tensors of a GGUF model, mapped into memory, each checked against the size of its file. */
#pragma once

#include "common/gguf/gguf.h"
#include "libkv/model/load/config.h"

/* The one tensor that is read into the configuration. */
#define GGUF_ROPE_DIVISORS "rope_freqs.weight"

struct gguf_model;

/* `path` is the model's file, or any of its shards. */
int gguf_model_open(const char *path, struct gguf_model **out, struct error *error);
void gguf_model_close(struct gguf_model *model);
DEFINE_CLEANUP(struct gguf_model *, gguf_model_close)

/* The file that has the keys. */
const struct gguf *gguf_model_keys(const struct gguf_model *model);

/* False for a file that is only a vocabulary. */
bool gguf_model_has_weights(const struct gguf_model *model);

/* A tensor's description, or NULL. */
const struct gguf_tensor *gguf_model_find(const struct gguf_model *model, const char *name);

/* The tensor `name`, which must have this shape; a vector is one row. It lives until the close. */
int gguf_model_get(struct gguf_model *model, const char *name, int n_rows, int n_columns,
                   const struct tensor **out, struct error *error);

/* As llama_build, once, over tensors that live until the close. None may be left unused. */
int gguf_model_build(struct gguf_model *model, const struct config *config, int vocab_size,
                     struct program *out, struct error *error);
