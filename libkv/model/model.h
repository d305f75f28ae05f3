/*
 * A model folder, GGUF file or Ollama manifest: its configuration and all that turns text into
 * tokens, but not its weights.
 *
 * It never changes once loaded, but to make its lexicon under a lock, so any number of threads may
 * use it.
 */
#pragma once

#include "libkv/chat/capabilities.h"
#include "libkv/chat/reply.h"
#include "libkv/chat/template.h"
#include "libkv/model/fingerprint.h"
#include "libkv/model/load/config.h"
#include "libkv/model/load/gguf_tensors.h"
#include "libkv/model/load/safetensors.h"
#include "libkv/model/modelfile.h"
#include "libkv/tokenizer/tokenizer.h"

struct model {
    char *path;
    char *weights_path; /* the same, or the GGUF file that a manifest names */
    bool is_gguf;
    uint64_t stamp; /* model_stamp, as it was loaded */
    struct config config;
    struct tokenizer *tokenizer;
    struct checksum_text tokenizer_fingerprint;
    struct chat *chat;
    struct capabilities capabilities;
    struct preamble preamble;
    struct infill_marks infill;
    bool reasons; /* Its replies may start with a block of reasoning. */
    struct lazy_token_trie *lazy;
};

/* The model's weights, mapped, and the program over them. */
struct model_weights {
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
int model_vocab_size(const struct model *model);

/* It is made when it is first asked for, which takes up to a tenth of a second. */
const struct token_trie *model_token_trie(const struct model *model);

int model_open_weights(const struct model *model, struct model_weights *out, struct error *error);
void model_close_weights(struct model_weights *weights);
