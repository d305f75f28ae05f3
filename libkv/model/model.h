/*
 * A model folder, GGUF file or Ollama manifest: its configuration and all that turns text into
 * tokens, but not its weights.
 *
 * It never changes once loaded, but to make its lexicon under a lock, so any number of threads may
 * use it.
 */
#pragma once

#include "model/config.h"
#include "model/dialect.h"
#include "model/fingerprint.h"
#include "model/gguf/tensors.h"
#include "model/modelfile.h"
#include "model/safetensors.h"
#include "text/reply.h"
#include "text/template/chat.h"
#include "text/tokenizer/tokenizer.h"

struct model {
    char *path;
    char *weights_path; /* the same, or the GGUF file that a manifest names */
    bool is_gguf;
    uint64_t stamp; /* model_stamp, as it was loaded */
    struct config config;
    struct tokenizer *tokenizer;
    struct checksum_text tokenizer_fingerprint;
    struct chat *chat;
    struct dialect dialect;
    struct preamble preamble;
    struct infill_marks infill;
    bool reasons; /* Its replies may start with a block of reasoning. */
    struct lazy_lexicon *lazy;
};

/* The model's weights, mapped, and the program over them. */
struct network {
    struct safetensors *files; /* or else */
    struct gguf_model *gguf;
    struct program program;
};

/* `chat_template` is a file to use in place of the model's own, or NULL. */
int model_load(const char *path, const char *chat_template, struct model **out,
               struct error *error);
void model_free(struct model *model);
DEFINE_CLEANUP(struct model *, model_free)

/* Opens the weights of a GGUF file or an Ollama manifest, and reads only the configuration. */
int model_open_gguf(const char *path, struct gguf_model **gguf, struct config *config,
                    struct error *error);

/* A number that changes when any of the files of a model does. */
uint64_t model_stamp(const char *path);

/* Whether a canonical path leads to it: for one in shards, that of any. */
bool model_is_at(const struct model *model, const char *path);

bool model_is_end_token(const struct model *model, int32_t token);

/* A reply's ids without a last one that ends the turn. They are borrowed. */
struct tokens model_without_end(const struct model *model, struct tokens ids);

bool model_has_tokens(const struct model *model, const struct tokens *ids);

/* The ids that can be chosen are those under this. */
int model_n_choices(const struct model *model);

/* It is made when it is first asked for, which takes up to a tenth of a second. */
const struct lexicon *model_lexicon(const struct model *model);

int model_open_network(const struct model *model, struct network *out, struct error *error);
void model_close_network(struct network *network);
