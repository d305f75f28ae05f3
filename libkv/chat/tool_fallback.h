/*
 * Rewrites tools, and the calls and results that a client sends back, into a form that the model's
 * template can render.
 *
 * Arguments that come as JSON text become objects, which render the same however the client
 * serialised them. Where the template has no call format that we parse, the tools, calls and
 * results are written into plain messages, in the Hermes format.
 */
#pragma once

#include "libkv/chat/capabilities.h"

/* Changes the messages and tools in place. `tools` may be NULL. */
void tool_fallback_apply(const struct capabilities *capabilities, struct messages *messages,
                         struct json_object *tools);
