/* Questions about a JSON array of messages, which need not be well formed or that long. */
#pragma once

#include <string.h>

#include "base/json.h"

static inline bool messages_have_role(const struct json_object *messages, size_t index,
                                      const char *role)
{
    const char *own = json_get_string(json_object_array_get_idx(messages, index), "role");
    return own && strcmp(own, role) == 0;
}

static inline bool messages_instruct(const struct json_object *messages, size_t index)
{
    return messages_have_role(messages, index, "system") ||
           messages_have_role(messages, index, "developer");
}
