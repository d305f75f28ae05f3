#include "libkv/chat/formats/tools.h"

#include <errno.h>
#include <string.h>

int tools_parse(struct json_object *tools, struct error *error)
{
    int64_t n_values_left = JSON_EMBEDDED_VALUES_MAX;
    for (size_t i = 0; i < json_length(tools); i++) {
        struct json_object *function = tool_function(json_object_array_get_idx(tools, i));
        struct json_object *given = json_get(function, "parameters"), *parsed;
        if (!*tool_name(function))
            return error_set(error, EINVAL, "tools[%zu] needs a function with a name", i);
        if (json_object_is_type(given, json_type_string)) {
            int r = json_parse_embedded(json_object_get_string(given),
                                        json_object_get_string_len(given), &n_values_left, &parsed,
                                        error);
            if (r < 0)
                return error_wrap(error, r, "the parameters of '%.64s'", tool_name(function));
            json_object_object_add(function, "parameters", parsed);
        }
    }
    return 0;
}

struct json_object *tools_find(struct json_object *tools, const char *name)
{
    for (size_t i = 0; i < json_length(tools); i++)
        if (strcmp(tool_name(json_object_array_get_idx(tools, i)), name) == 0)
            return json_object_array_get_idx(tools, i);
    return NULL;
}
