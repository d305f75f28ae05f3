/*
 * Messages and tools, from JSON to the values that a template sees.
 *
 * This is where origin is decided: nothing that enters here is trusted, except a checked role.
 */
#pragma once

#include "common/base/json.h"
#include "libkv/jinja/value.h"

/* `tools` may be NULL. An error names the index, the key and the cause. */
int conversation_check(struct json_object *messages, struct json_object *tools,
                       struct error *error);

/* These borrow the JSON's strings. The messages must have been checked. */
struct value conversation_import_messages(struct vm *vm, struct json_object *messages);
struct value conversation_import(struct vm *vm, struct json_object *json);
