/* Tools, and calls and results that a client sends back, in the form that a template can render. */
#pragma once

#include "libkv/chat/capabilities.h"

/*
 * Changes the messages and tools in place. Arguments that come as JSON text render the same however
 * they were serialised. A template that knows no calls gets them, and the tools, as plain messages.
 */
void tool_fallback_apply(const struct capabilities *capabilities, struct json_object *messages,
                         struct json_object *tools);
