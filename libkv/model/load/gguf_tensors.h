/* The tensors of a GGUF model, mapped into memory, each checked against the size of its file. */
#pragma once

#include "common/gguf/gguf.h"
#include "kernels/ir/tensor.h"
#include "libkv/model/load/shape.h"

/* Starts the names of the only tensors whose values are checked at load: RoPE's divisors. */
#define GGUF_ROPE_PREFIX "rope_"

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

/* The tensor `name`, which must have this shape. It lives until the close. */
int gguf_model_get(struct gguf_model *model, const char *name, struct stored_shape shape,
                   const struct tensor **out, struct error *error);

/* Lets gguf_model_finish() pass over the tensors whose names start with `prefix`. */
void gguf_model_skip(struct gguf_model *model, const char *prefix);

/*
 * Fails if a tensor of the text model was never asked for, since ignoring it would change the
 * results. Otherwise frees the memory of the metadata, so no key may be read afterwards.
 */
int gguf_model_finish(struct gguf_model *model, const char *architecture, struct error *error);
