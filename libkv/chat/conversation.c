#include "libkv/chat/conversation.h"

#include "common/base/alloc.h"
#include "libkv/chat/formats/tools.h"

int chat_input_parse(struct chat_input *input, struct json_object *messages,
                     struct json_object *tools, struct error *error)
{
    input->messages = xcalloc(1, sizeof *input->messages);
    input->tools = json_object_get(tools);
    int r = input->uses_calls ? tools_parse(tools, error) : 0;
    if (r >= 0)
        r = messages_parse(messages, input->messages, error);
    return r >= 0 && tools ? check_object_array(tools, "tools", error) : r;
}

void chat_input_free(struct chat_input *input)
{
    if (input->messages)
        messages_free(input->messages);
    free(TAKE(input->messages));
    json_object_put(TAKE(input->tools));
}
