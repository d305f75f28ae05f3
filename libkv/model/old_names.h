/* For callers that still pass a `struct model` where a `struct chat_model` is wanted. */
#pragma once

#include "libkv/chat/constraints.h"
#include "libkv/chat/infill.h"
#include "libkv/model/fingerprint.h"
#include "libkv/session/prompt.h"
#include "libkv/session/reply_cache.h"

static inline const struct chat_model *old_chat_of(const void *model)
{
    return &((const struct model *)model)->chat;
}

#define OLD_CHAT_OF(m) \
    _Generic((m), const struct model *: old_chat_of(m), struct model *: old_chat_of(m), default: (m))
#define input_encode(m, ...) input_encode(OLD_CHAT_OF(m), __VA_ARGS__)
#define input_render(m, ...) input_render(OLD_CHAT_OF(m), __VA_ARGS__)
#define constraints_prepare(m, ...) constraints_prepare(OLD_CHAT_OF(m), __VA_ARGS__)
#define infill_add_ends(m, ...) infill_add_ends(OLD_CHAT_OF(m), __VA_ARGS__)
#define prompt_for_reply(m, ...) prompt_for_reply(OLD_CHAT_OF(m), __VA_ARGS__)
#define prompt_for_prefix(m, ...) prompt_for_prefix(OLD_CHAT_OF(m), __VA_ARGS__)
#define cached_reply_of(m, ...) cached_reply_of(OLD_CHAT_OF(m), __VA_ARGS__)
#define reply_cache_apply(c, m, ...) reply_cache_apply(c, OLD_CHAT_OF(m), __VA_ARGS__)
#define model_vocab_size(m) chat_model_vocab_size(&(m)->chat)
#define model_is_end_token(m, token) chat_model_is_end_token(&(m)->chat, token)
#define chat_load(folder, path, out, error) \
    chat_template_load(folder, path, (struct chat_template **)(out), error)

struct chat;
static inline void chat_freep(struct chat **chat)
{
    chat_template_free((struct chat_template *)*chat);
}
