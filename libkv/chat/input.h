/* From what a request gives (messages, raw text or ids) to the tokens that a model is to continue.
 */
#pragma once

#include "libkv/chat/chat_model.h"
#include "libkv/chat/reply.h"

/* Exactly one of chat.messages, text and ids is set. The messages may be changed. */
struct input {
    struct chat_input chat;
    const char *text;
    size_t text_size;
    const struct tokens *ids;

    /* With a suffix, the reply is to go between it and the text. The files go before both. */
    const char *suffix;
    size_t suffix_size;
    struct json_object *files;

    int context;
    int max_tokens; /* or 0 */
    bool truncate;
    struct json_object *keep; /* the strings that truncation leaves whole (truncate.h), or NULL */
};

struct encoded {
    struct tokens tokens;
    size_t n_truncated;
    enum reply_start start;
};

/*
 * -E2BIG, with both sizes, unless the result leaves room for a token of reply. Under `truncate`, a
 * prompt that does not is cut from its oldest part until it leaves room for `max_tokens`, up to
 * half of the context; or without that, for a quarter.
 */
int input_encode(const struct chat_model *model, const struct input *input, struct encoded *out,
                 struct error *error);

/* The text of a chat's prompt, into an empty `out`. The messages may be changed. */
int input_render(const struct chat_model *model, struct chat_input chat, struct prompt *out,
                 struct error *error);

/* The tokens that truncation leaves. */
size_t input_truncated_size(const struct input *input);
