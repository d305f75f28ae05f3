/*
 * The forms of message that a chat template understands, found by trying them.
 *
 * A template that meets another form may drop the text without a word, so messages are put into
 * a form that it does understand.
 */
#pragma once

#include "text/template/chat.h"

struct dialect {
    bool joins_parts;     /* It wants content as one string. */
    bool lacks_developer; /* It knows that role only as system. */
    bool ignores_tools;
};

struct dialect dialect_probe(const struct chat *chat);

/* Changes `messages` in place. What is malformed is left for chat_render to refuse. */
void dialect_adapt(const struct dialect *dialect, struct json_object *messages);
