#include "model/dialect.h"

#include <string.h>

#define MARK "pRoBe"
#define SAID(role) "{\"role\": \"" role "\", \"content\": \"" MARK "\"}"
#define ASKED "{\"role\": \"user\", \"content\": \"?\"}"
#define PARTS "{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"" MARK "\"}]}"
#define TOOL                                                                                  \
    "{\"type\": \"function\", \"function\": {\"name\": \"" MARK "\", \"description\": \"\", " \
    "\"parameters\": {\"type\": \"object\", \"properties\": {}, \"required\": []}}}"

enum outcome { REFUSED, DROPPED, PRINTED, PRINTED_AS_DATA };

static enum outcome try(const struct chat *chat, const char *messages, const char *tools)
{
    struct chat_input input = {json_tokener_parse(messages),
                               tools ? json_tokener_parse(tools) : NULL, THINK_DEFAULT};
    CLEANUP(prompt_free) struct prompt prompt = {0};
    struct error ignored;
    int r = chat_render(chat, &input, &prompt, &ignored);
    json_object_put(input.messages);
    json_object_put(input.tools);

    const char *mark = strstr(buf_string(&prompt.text), MARK);
    if (r < 0 || !mark)
        return r < 0 ? REFUSED : DROPPED;
    mark += strlen(MARK);
    return *mark == '\'' || *mark == '"' ? PRINTED_AS_DATA : PRINTED;
}

struct dialect dialect_probe(const struct chat *chat)
{
    return (struct dialect){
        .joins_parts = try(chat, "[" PARTS "]", NULL) != PRINTED &&
                       try(chat, "[" SAID("user") "]", NULL) == PRINTED,
        .lacks_developer = try(chat, "[" SAID("developer") "," ASKED "]", NULL) < PRINTED,
        .ignores_tools = try(chat, "[" ASKED "]", "[" TOOL "]") == DROPPED,
    };
}

static void join_parts(struct json_object *message)
{
    struct json_object *parts = json_get(message, "content");
    CLEANUP(buf_free) struct buf joined = {0};
    for (size_t i = 0; i < json_length(parts); i++) {
        struct json_object *text = json_get(json_object_array_get_idx(parts, i), "text");
        if (!json_object_is_type(text, json_type_string))
            return;
        buf_add(&joined, "\n", i > 0);
        buf_add(&joined, json_object_get_string(text), json_object_get_string_len(text));
    }
    if (joined.data)
        json_object_object_add(message, "content",
                               json_object_new_string_len(joined.data, (int)joined.size));
}

void dialect_adapt(const struct dialect *dialect, struct json_object *messages)
{
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        if (dialect->joins_parts)
            join_parts(message);
        if (dialect->lacks_developer &&
            strcmp(json_get_string(message, "role") ?: "", "developer") == 0)
            json_object_object_add(message, "role", json_object_new_string("system"));
    }
}
