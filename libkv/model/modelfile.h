/* What an Ollama model's Modelfile adds to its weights, from the layers of its manifest. */
#pragma once

#include "common/catalog/ollama.h"
#include "common/gguf/gguf.h"
#include "libkv/model/load/config.h"

/*
 * Applies the PARAMETER lines to a configuration that was read from the GGUF file `weights`.
 * Sampling keys that neither gives take Ollama's defaults.
 */
int modelfile_apply_parameters(const struct ollama_layers *layers, const struct gguf *weights,
                               struct config *config, struct error *error);

/* The messages that go before a request's own. Either may be NULL. */
struct preamble {
    struct json_object *system;   /* SYSTEM, as a message */
    struct json_object *examples; /* the MESSAGE lines, as an array of messages */
};

int modelfile_read_preamble(const struct ollama_layers *layers, struct preamble *out,
                            struct error *error);
void preamble_free(struct preamble *preamble);

/*
 * Puts copies into well-formed `messages`: the system message unless those start with their own,
 * and the examples after the leading instructions.
 */
void preamble_insert(const struct preamble *preamble, struct json_object *messages);
