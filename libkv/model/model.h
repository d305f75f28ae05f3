/*
 * A loaded model folder, GGUF file or Ollama manifest: everything but the weights (weights.h).
 *
 * A model does not change once loaded, so any number of threads may use it.
 */
#pragma once

#include "libkv/chat/chat_model.h"
#include "libkv/model/defaults.h"
#include "libkv/model/load/config.h"

struct model {
    char *path;
    char *weights_path; /* equal to `path`, except for a manifest: the GGUF file that it names */
    bool is_gguf;
    uint64_t stamp; /* model_stamp(path) at the time of loading */
    struct config architecture;
    struct defaults defaults;
    struct chat_model chat;

    /* Copies for callers that do not use the members above yet. */
    struct old_config {
        const char *family;
        int context;
        struct defaults defaults;
        struct tokens end_tokens;
    } config;
    struct tokenizer *tokenizer;
    struct checksum_text tokenizer_fingerprint;
    struct capabilities capabilities;
};

/* `chat_template` is a file to use in place of the model's own template, or NULL. */
int model_load(const char *path, const char *chat_template, struct model **out,
               struct error *error);
void model_free(struct model *model);
DEFINE_CLEANUP(struct model *, model_free)

/* A hash of the inodes, sizes and change times of a model's files, to notice that one changed. */
uint64_t model_stamp(const char *path);

/* Whether the canonical `path` names this model. Any shard of a sharded GGUF file does. */
bool model_is_at(const struct model *model, const char *path);

#include "libkv/model/old_names.h"
