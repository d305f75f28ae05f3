/* What an Ollama model's Modelfile adds to its weights, read from the layers of its manifest. */
#pragma once

#include "common/catalog/ollama.h"
#include "libkv/chat/preamble.h"
#include "libkv/model/defaults.h"

/*
 * Applies the PARAMETER lines to the `context` and `defaults` that were read from the GGUF file.
 * A sampling parameter that neither the lines nor the file gives takes Ollama's default.
 */
int modelfile_apply_parameters(const struct ollama_layers *layers,
                               const struct checkpoint *checkpoint, int *context,
                               struct defaults *defaults, struct error *error);

/* Reads SYSTEM and the MESSAGE lines. `out` starts zeroed, and must be freed even on failure. */
int modelfile_read_preamble(const struct ollama_layers *layers, struct preamble *out,
                            struct error *error);
