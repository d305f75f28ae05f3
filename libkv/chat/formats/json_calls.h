/*
 * Shared by the formats in which a call is one JSON object: {"name": ..., "arguments": ...}.
 *
 * The parser is lenient, since models stray from their templates: it takes "parameters" for
 * "arguments", members in any order, arguments as a JSON string, and a missing closing brace. Calls
 * may be separated by commas or semicolons, and may be in a list.
 */
#pragma once

#include "libkv/chat/formats/call_grammar.h"

/* The parser's state. Only the object's outermost members are told apart. */
struct json_calls {
    bool has_call; /* A call has ended since the opening tag. */
    bool in_object;
    enum { KEY_PENDING, KEY_NAME, KEY_ARGUMENTS, KEY_OTHER } key; /* of the current member */
    bool has_value;       /* The current member's value has started. */
    bool has_unknown_key; /* The object has a key that calls do not have. */
};

void json_calls_read_byte(struct call_reader *reader, char byte);
bool json_calls_read_tag(struct call_reader *reader, int tag);

/* The start of the probe call's object in `rendered`, or NULL. */
const char *json_calls_find_probe(const char *rendered);

/* Whether the opening tag and any white space come just before `end`. If so, sets the gap. */
bool json_calls_detect_tag(const char *rendered, const char *end, struct call_syntax *syntax);

/* Appends `{"name": NAME, "KEY": ARGUMENTS`, and the closing brace if the arguments are whole. */
void json_calls_write(const char *name, const char *key, const struct buf *arguments, bool is_whole,
                      struct buf *out);

/* Returns the rule for one call's object, with its arguments under `key`; or a negative errno. */
int32_t json_calls_add_rule(const struct call_grammar *calls, const char *key);
