/* Turns a request's output constraints into its reply's grammar, mask state and call reader. */
#pragma once

#include "libkv/chat/chat_model.h"
#include "libkv/chat/reply.h"

/* TOOL_UNPARSED is for a request without tool_choice, whose calls stay in the text. */
enum tool_choice { TOOL_AUTO, TOOL_NONE, TOOL_REQUIRED, TOOL_UNPARSED };
#define TOOL_CHOICE_NAMES "auto", "none", "required"

/* All pointers are borrowed. */
struct constraints {
    struct json_object *schema;
    struct json_object *choices; /* an array of strings that are not empty */
    struct json_object *tools;   /* checked by tools_parse */
    enum tool_choice tool_choice;
    const char *tool_name; /* the tool that must be called, or NULL for any */
    bool one_call;
    uint64_t seed; /* of the calls' ids */
};

/*
 * Sets the call reader and the mask state of `spec`, where the constraints need them. A schema
 * keyword of a non-strict tool that cannot be enforced is named in `ignored`.
 */
int constraints_prepare(const struct chat_model *model, const struct constraints *constraints,
                        struct reply_spec *spec, struct buf *ignored, struct error *error);
