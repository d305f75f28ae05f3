/*
 * The part of a model that turns requests into tokens and tokens into replies: its tokenizer, its
 * chat template, and what is known about both. `struct model` owns one.
 *
 * After chat_model_finish, any number of threads may use it. Only the token trie changes later, and
 * it is built under a lock.
 */
#pragma once

#include "common/base/checksum.h"
#include "libkv/chat/capabilities.h"
#include "libkv/chat/preamble.h"
#include "libkv/chat/template.h"
#include "libkv/tokenizer/tokenizer.h"

/* The ids of the control tokens for fill-in-the-middle. -1 where the model has no such token. */
struct infill_tokens {
    int32_t prefix, suffix;
    int32_t middle; /* A model without this token takes the suffix before the prefix. */
    int32_t repository, file, padding;
};

/* What the model's files say of its context, so that an error can tell which limit to raise. */
struct context_limits {
    int context;      /* the most tokens that the model takes */
    bool has_num_ctx; /* `context` comes from a Modelfile's num_ctx. */
    int max_total;    /* generation_config.json's max_length, or 0 */
};

struct chat_model {
    /* The loader sets these. The chat model owns them. */
    struct tokenizer *tokenizer;
    struct checksum_text tokenizer_fingerprint;
    struct chat_template *template;
    struct preamble preamble;
    int n_embeddings; /* rows of the embedding matrix; may differ from the tokenizer's size */
    bool forces_bos;  /* Every chat prompt starts with exactly one BOS, as in llama.cpp. */
    struct context_limits limits;

    /* The loader sets what the files state, and chat_model_finish adds what they leave out. */
    struct tokens end_tokens;
    struct infill_tokens infill;

    /* chat_model_finish sets these. */
    struct capabilities capabilities;
    bool has_reasoning; /* A reply may start with a block of reasoning. */

    struct lazy_token_trie *lazy_trie;
};

void chat_model_init(struct chat_model *model);
void chat_model_finish(struct chat_model *model);
void chat_model_destroy(struct chat_model *model);

bool chat_model_is_end_token(const struct chat_model *model, int32_t token);

/* A reply's ids without the end token that it may finish with. The result borrows from `ids`. */
struct tokens chat_model_strip_end(const struct chat_model *model, struct tokens ids);

/* Whether every id has a row in the embedding matrix. */
bool chat_model_has_tokens(const struct chat_model *model, const struct tokens *ids);

/* The number of ids that can be sampled: those with both a text and an embedding. */
int chat_model_vocab_size(const struct chat_model *model);

/* The first call builds the trie, which takes up to a tenth of a second. */
const struct token_trie *chat_model_token_trie(const struct chat_model *model);
