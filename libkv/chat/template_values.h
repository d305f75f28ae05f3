/*
 * Converts messages and tools to the Jinja values that a template sees.
 *
 * Each byte's origin is decided here: everything is marked untrusted, so that it can never become a
 * control token, except a message's role, which is one of a fixed set.
 */
#pragma once

#include "libkv/chat/message.h"
#include "libkv/jinja/value.h"

/* The values borrow the JSON's strings. */
struct value value_from_messages(struct vm *vm, const struct messages *messages);
struct value value_from_json(struct vm *vm, struct json_object *json);
