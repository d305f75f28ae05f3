/* Constrained decoding of tool calls: the grammar of a request's calls, and when it applies. */
#pragma once

#include "libkv/chat/formats/reader.h"
#include "libkv/grammar/compile.h"
#include "libkv/grammar/mask_state.h"

/* All pointers are borrowed. */
struct tool_grammar_spec {
    const struct call_syntax *syntax;
    struct json_object *tools;
    const char *tool_name; /* the only tool that may be called, or NULL for any */
    bool one_call;
    struct buf *ignored; /* gets the keywords of non-strict tools that cannot be enforced */
    int64_t *work;       /* as in compile_options */
};

/* Returns the rule for all of a reply's calls, or a negative errno. */
int32_t tool_grammar_add(struct grammar *grammar, const struct tool_grammar_spec *spec,
                         struct error *error);

enum tool_trigger {
    TRIGGER_WAITING,
    TRIGGER_FIRED,    /* The mask state has caught up with the call, and constrains the rest. */
    TRIGGER_VIOLATED, /* A strict tool's arguments have already broken its schema. */
};

/*
 * A lazy grammar: the model writes freely until it begins a call by itself. Call this after each
 * token until the trigger has fired. `deltas` are what that token added, and `partial` is any
 * incomplete UTF-8 character after them.
 */
enum tool_trigger tool_grammar_trigger(struct mask_state *mask_state,
                                       const struct call_reader *reader, const struct calls *deltas,
                                       const struct buf *partial);
