#include "daemon/request/chat_params.h"

#include <errno.h>

#include "daemon/net/convert.h"

static bool names_tool(const msgpack_object *value)
{
    const msgpack_object *name = frame_get(value, "name");
    return name && name->type == MSGPACK_OBJECT_STR && value->via.map.size == 1;
}

int param_tool_choice(const struct param *param, const msgpack_object *value, struct error *error)
{
    return param_require(param, param_find_choice(param, value) >= 0 || names_tool(value), error,
                         "auto, none, required, or a map with a tool's name");
}

int chat_params_check(const struct params *params, struct error *error)
{
    if (!params_has(params, "messages") &&
        (params_has(params, "tools") || params_has(params, "think")))
        return error_set(error, EINVAL, "tools and think go with messages");
    return 0;
}

int chat_params_read(const struct params *params, struct chat_input *out, struct error *error)
{
    const msgpack_object *messages = params_get(params, "messages");
    const msgpack_object *tools = params_get(params, "tools"), *think = params_get(params, "think");
    *out = (struct chat_input){.think = !think               ? THINK_DEFAULT
                                        : think->via.boolean ? THINK_ON
                                                             : THINK_OFF,
                               .uses_calls = params_has(params, "tool_choice")};
    if (!messages)
        return 0;
    CLEANUP(json_object_putp) struct json_object *messages_json = NULL;
    CLEANUP(json_object_putp) struct json_object *tools_json = NULL;
    int n_values = 0;
    int r = convert_to_json(messages, &messages_json, &n_values, error);
    if (r >= 0 && tools)
        r = convert_to_json(tools, &tools_json, &n_values, error);
    return r < 0 ? r : chat_input_parse(out, messages_json, tools_json, error);
}
