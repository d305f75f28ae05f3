/* JSON arrays of messages. Those that are only asked about need not be well formed or that long. */
#pragma once

#include <string.h>

#include "common/base/json.h"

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

static inline struct json_object *message_string(const struct buf *text)
{
    return json_object_new_string_len(buf_string(text), (int)text->size);
}

static inline struct json_object *message_new(const char *role, const struct buf *content)
{
    struct json_object *message = json_object_new_object();
    json_object_object_add(message, "role", json_object_new_string(role));
    json_object_object_add(message, "content", message_string(content));
    return message;
}

/* Appends to `out` another reference to an item of `from`. */
static inline void messages_add_shared(struct json_object *out, const struct json_object *from,
                                       size_t index)
{
    json_object_array_add(out, json_object_get(json_object_array_get_idx(from, index)));
}

/* Makes `messages`, which is not empty, hold the items of `others` in place of its own. */
static inline void messages_replace(struct json_object *messages, const struct json_object *others)
{
    json_object_array_del_idx(messages, 0, json_length(messages));
    for (size_t i = 0; i < json_length(others); i++)
        messages_add_shared(messages, others, i);
}
