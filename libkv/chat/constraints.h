/* From what a request demands of its reply to the reply that sees to it: grammar, mask and reader.
 */
#pragma once

#include "libkv/chat/chat_model.h"
#include "libkv/chat/reply.h"

enum tool_choice { TOOL_AUTO, TOOL_NONE, TOOL_REQUIRED, TOOL_UNREAD /* Calls stay in the text. */ };
#define TOOL_CHOICE_NAMES "auto", "none", "required"

/* All of it is borrowed. */
struct constraints {
    struct json_object *schema;
    struct json_object *choices; /* an array of strings that are not empty */
    struct json_object *tools;   /* after tools_read */
    enum tool_choice tool_choice;
    const char *tool_name; /* the one that is required, or NULL for any */
    bool one_call;
    uint64_t seed; /* of the calls' ids */
};

/*
 * Fills in the reader and the guide of `spec`. Keywords of tools that are not strict may go
 * unenforced, and are then named in `ignored`.
 */
int constraints_prepare(const struct chat_model *model, const struct constraints *constraints,
                        struct reply_spec *spec, struct buf *ignored, struct error *error);
