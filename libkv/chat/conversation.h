/* What a request gives a chat template to render: its messages, its tools and its options. */
#pragma once

#include "libkv/chat/message.h"

enum think { THINK_DEFAULT, THINK_ON, THINK_OFF };

/* A copy of the struct borrows from the original. */
struct chat_input {
    struct messages *messages; /* NULL if the request is not a chat */
    struct json_object *tools; /* an array of objects, or NULL */
    enum think think;
    bool uses_calls; /* The request has a tool_choice, so the reply's calls will be parsed. */
};

/*
 * The one check of a request's messages and tools. Sets them in `input`, whose options the caller
 * has set, and takes references to the JSON. `tools` may be NULL. Free `input` even on failure.
 */
int chat_input_parse(struct chat_input *input, struct json_object *messages,
                     struct json_object *tools, struct error *error);
void chat_input_free(struct chat_input *input);
