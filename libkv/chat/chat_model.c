#include "libkv/chat/chat_model.h"

#include <pthread.h>

#include "common/base/alloc.h"
#include "libkv/chat/infill.h"
#include "libkv/chat/reply.h"
#include "libkv/grammar/token_trie.h"

struct lazy_token_trie {
    pthread_mutex_t lock;
    struct token_trie *token_trie;
};

void chat_model_init(struct chat_model *model)
{
    struct lazy_token_trie lazy = {.lock = PTHREAD_MUTEX_INITIALIZER};
    *model = (struct chat_model){.infill = {-1, -1, -1, -1, -1, -1},
                                 .lazy_trie = xmemdup(&lazy, sizeof lazy)};
}

/* Some folders list only the end-of-text token, though their template ends turns with another. */
static void add_end_tokens(struct chat_model *model)
{
    static const char *const ends_of_turn[] = {"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>",
                                               "<end_of_turn>"};
    tokens_add(&model->end_tokens, tokenizer_eos(model->tokenizer));
    for (size_t i = 0; i < ARRAY_SIZE(ends_of_turn); i++)
        if (chat_template_mentions(model->template, ends_of_turn[i]))
            tokens_add(&model->end_tokens, tokenizer_find_added(model->tokenizer, ends_of_turn[i]));
}

void chat_model_finish(struct chat_model *model)
{
    add_end_tokens(model);
    infill_find_tokens(model);
    model->capabilities = capabilities_probe(model->template, model->tokenizer);
    model->has_reasoning = tokenizer_find_added(model->tokenizer, REPLY_THINK_CLOSE) >= 0 ||
                           chat_template_mentions(model->template, REPLY_THINK_OPEN) ||
                           chat_template_mentions(model->template, REPLY_THINK_CLOSE);
}

void chat_model_destroy(struct chat_model *model)
{
    token_trie_free(model->lazy_trie->token_trie);
    free(model->lazy_trie);
    tokens_free(&model->end_tokens);
    preamble_free(&model->preamble);
    chat_template_free(model->template);
    tokenizer_free(model->tokenizer);
}

bool chat_model_is_end_token(const struct chat_model *model, int32_t token)
{
    return tokens_have(&model->end_tokens, token);
}

struct tokens chat_model_strip_end(const struct chat_model *model, struct tokens ids)
{
    ids.n -= ids.n > 0 && chat_model_is_end_token(model, ids.ids[ids.n - 1]);
    return ids;
}

bool chat_model_has_tokens(const struct chat_model *model, const struct tokens *ids)
{
    for (size_t i = 0; i < ids->n; i++)
        if (ids->ids[i] < 0 || ids->ids[i] >= model->n_embeddings)
            return false;
    return true;
}

int chat_model_vocab_size(const struct chat_model *model)
{
    return MIN(tokenizer_size(model->tokenizer), model->n_embeddings);
}

/*
 * The bytes that a grammar sees for a token. A token that is a call's tag gives the tag's mark byte
 * (formats/format.h). A special token gives nothing, and so does any other token that holds a mark
 * byte: it could pass for a tag, and can never be part of valid UTF-8.
 */
static void token_bytes(const void *context, int32_t token, bool first, struct buf *out)
{
    const struct chat_model *model = context;
    const char *mark = call_mark(&model->capabilities.syntax, token);
    size_t start = out->size;
    if (mark) {
        buf_add_string(out, mark);
    } else if (!tokenizer_is_special(model->tokenizer, token) &&
               !chat_model_is_end_token(model, token)) {
        tokenizer_decode(model->tokenizer, token, first, out);
        for (size_t i = start; i < out->size; i++)
            if (call_tag_of_mark(out->data[i]) >= 0)
                buf_truncate(out, start);
    }
}

const struct token_trie *chat_model_token_trie(const struct chat_model *model)
{
    struct lazy_token_trie *lazy = model->lazy_trie;
    pthread_mutex_lock(&lazy->lock);
    if (!lazy->token_trie)
        lazy->token_trie = token_trie_new(chat_model_vocab_size(model), token_bytes, model);
    pthread_mutex_unlock(&lazy->lock);
    return lazy->token_trie;
}
