/*
 * What a chat template can render, found by rendering small probe conversations when it is loaded.
 *
 * A template that meets a form of message that it does not know may silently drop the text, so
 * capabilities_adapt rewrites messages into forms that it does know.
 */
#pragma once

#include "libkv/chat/formats/format.h"
#include "libkv/chat/template.h"
#include "libkv/tokenizer/tokenizer.h"

struct capabilities {
    bool needs_string_content; /* The template cannot print content that is an array of parts. */
    bool lacks_developer;      /* The template refuses or drops a developer message. */
    bool lacks_system;         /* The same, for a leading system message. */
    bool ignores_tools;

    /* The template prints tools, and writes calls in one of the formats of formats/. */
    bool knows_calls;
    bool needs_single_calls;   /* The template refuses two calls in one message. */
    bool needs_complete_tools; /* The template refuses a tool without description or parameters. */

    /* The template's, or without `knows_calls` the one that the tool fallback asks for. */
    struct call_syntax syntax;
};

struct capabilities capabilities_probe(const struct chat_template *template,
                                       const struct tokenizer *tokenizer);

/*
 * Changes the messages in place, and returns what is to be rendered. If the request uses calls, or
 * the template would drop its tools, this includes tool_fallback_apply.
 */
struct chat_input capabilities_adapt(const struct capabilities *capabilities,
                                     struct chat_input input);
