/*
 * Translates a chat completion's messages, tools and reasoning switch to the daemon's protocol.
 *
 * It rejects only what has no translation, such as an image. Whether the messages are well formed
 * is for the daemon to check, so a malformed one passes through unchanged.
 */
#pragma once

#include "client/gateway/core/fields.h"

/* Returns the keys of a `generate` request, which the caller frees. Modifies the body's tree. */
struct json_object *conversation_translate(struct fields *fields);
