/* What a format's `add_grammar` is given, and the parts of a grammar that formats share. */
#pragma once

#include "libkv/chat/formats/format.h"
#include "libkv/grammar/compile.h"

/* A tool that a grammar lets the model call. */
struct callable {
    const char *name;
    struct json_object *schema; /* of its arguments */
    struct compile_options options;
};

/* What a format builds its grammar from. All pointers are borrowed. */
struct call_grammar {
    struct grammar *grammar;
    const struct call_syntax *syntax;
    const struct callable *tools;
    size_t n_tools;
    uint32_t max_calls;
    struct error *error;
};

/* Returns the rule for a tool's arguments as one JSON object, or a negative errno. */
int32_t call_grammar_add_arguments(const struct call_grammar *calls, const struct callable *tool);

/* Returns the rule for 1 to `max_calls` matches of the rule `call`, with a separator. */
int32_t call_grammar_repeat(const struct call_grammar *calls, int32_t call, const char *separator);
