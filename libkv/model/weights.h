/* Opening a model's weights, and building the program that runs on them. */
#pragma once

#include "common/catalog/ollama.h"
#include "libkv/model/defaults.h"
#include "libkv/model/load/gguf_tensors.h"
#include "libkv/model/load/safetensors.h"

struct model;

/* A model's mapped weights, and the program that points into them. */
struct model_weights {
    struct safetensors *files; /* for a folder; otherwise NULL */
    struct gguf_model *gguf;   /* for a GGUF file; otherwise NULL */
    struct program program;
};

int model_open_weights(const struct model *model, struct model_weights *out, struct error *error);
void model_close_weights(struct model_weights *weights);

/*
 * Opens the weights of a GGUF file or an Ollama manifest, and reads the architecture and the
 * generation defaults, with any Modelfile applied. For a GGUF file, `layers` gets only the weights'
 * path. The caller frees `layers`, `gguf` and `defaults`, even on failure.
 */
int model_open_layers(const char *path, struct ollama_layers *layers, struct gguf_model **gguf,
                      struct config *config, struct defaults *defaults, struct error *error);

/*
 * For planning, which needs no tokenizer: these read the architecture, and fail for generation
 * defaults that model_load would refuse.
 */
int model_open_gguf(const char *path, struct gguf_model **gguf, struct config *config,
                    struct error *error);
int model_read_folder(const char *folder, struct config *config, struct error *error);
