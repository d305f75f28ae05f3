/*
 * The forms of message that a chat template understands, found by trying them.
 *
 * A template that meets another form may drop the text without a word, so messages are put into
 * a form that it does understand.
 */
#pragma once

#include "libkv/chat/formats/format.h"
#include "libkv/chat/template.h"
#include "libkv/tokenizer/tokenizer.h"

struct capabilities {
    bool joins_parts;     /* It wants content as one string. */
    bool lacks_developer; /* It knows that role only as system. */
    bool lacks_system;
    bool ignores_tools;
    bool knows_calls; /* in a form that we read. If not, we write them, and `syntax` is ours. */
    bool takes_one_call, needs_whole_tools;
    struct call_syntax syntax;
};

struct capabilities capabilities_probe(const struct chat_template *chat,
                                       const struct tokenizer *tokenizer);

/*
 * Changes the messages in place. Under `uses_calls`, or if the template would drop the tools, it
 * does what replay_adapt does too. Returns what is to be rendered. What is malformed is left for
 * chat_render to refuse.
 */
struct chat_input capabilities_adapt(const struct capabilities *capabilities,
                                     struct chat_input input);
