/*
 * Turns a request's messages, raw text or ids into the tokens of its prompt. It runs on the
 * daemon's text threads, any number at once.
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

    /* Fill-in-the-middle: the reply goes between `text` and `suffix`. The files go before both. */
    const char *suffix;
    size_t suffix_size;
    struct json_object *files;

    int context;    /* the most tokens of the prompt and the reply together */
    int max_tokens; /* or 0 */
    bool truncate;
    struct json_object *keep; /* the strings that truncation leaves whole (truncate.h), or NULL */
    bool finds_branches;      /* For a chat, also find where later prompts will differ from it. */
};

struct encoded {
    struct tokens tokens; /* The caller frees them. */
    size_t n_truncated;   /* tokens that were cut */
    enum reply_start start;

    /* With `finds_branches`: how many leading tokens other prompts will share. 0 if unknown. */
    int n_system_tokens; /* any chat with the same instructions and tools */
    int n_stable_tokens; /* this chat, once it has a reply and another user message */
};

/*
 * Gives -E2BIG, with both sizes, unless the prompt leaves room for one token of reply. Under
 * `truncate`, such a prompt is cut instead, from its oldest part, to input_truncated_size.
 */
int input_encode(const struct chat_model *model, const struct input *input, struct encoded *out,
                 struct error *error);

/* The text of a chat's prompt, into an empty `out`. The messages may be changed. */
int input_render(const struct chat_model *model, struct chat_input chat, struct prompt *out,
                 struct error *error);

/*
 * The size that truncation aims for. It leaves room for `max_tokens`, up to half of the context, or
 * without `max_tokens` for a quarter.
 */
size_t input_truncated_size(const struct input *input);
