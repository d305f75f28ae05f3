/*
 * A loaded model folder, GGUF file or Ollama manifest: everything but the weights, which
 * are opened apart so that the daemon can drop them while it keeps the model.
 *
 * A model does not change once loaded, so any number of threads may use it.
 */
#pragma once

#include "libkv/chat/chat_model.h"
#include "libkv/model/arch/hparams.h"
#include "libkv/model/defaults.h"
#include "libkv/model/stamp.h"

struct model {
    char *path;
    char *weights_path; /* equal to `path`, except for a manifest: the GGUF file that it names */
    bool is_gguf;
    uint64_t stamp; /* model_stamp(path) at the time of loading */
    struct hparams architecture;
    struct defaults defaults;
    struct chat_model chat;
};

/* `chat_template` is a file to use in place of the model's own template, or NULL. */
int model_load(const char *path, const char *chat_template, struct model **out,
               struct error *error);
void model_free(struct model *model);
DEFINE_CLEANUP(struct model *, model_free)

/* Whether the canonical `path` names this model. Any shard of a sharded GGUF file does. */
bool model_is_at(const struct model *model, const char *path);

/* A model's mapped tensors, and the program that points into them. A zeroed struct is closed. */
struct model_weights {
    struct checkpoint *checkpoint;
    struct program program;
};

/* `max_context` is the daemon's limit on the context, or CONTEXT_MAX. */
int model_open_weights(const struct model *model, int max_context, struct model_weights *out,
                       struct error *error);

/*
 * For sizing a model, with no tokenizer. A folder needs only its config.json, since its program's
 * tensors get shapes and no data. Settings that model_load() would refuse are refused here too.
 */
int model_open_outline(const char *path, struct hparams *hparams, struct model_weights *out,
                       struct error *error);

void model_close_weights(struct model_weights *weights);
