#include "libkv/chat/capabilities.h"

#include <string.h>

#include "libkv/chat/conversation.h"
#include "libkv/chat/tool_fallback.h"

#define MARK "pRoBe"
#define SAID(role) "{\"role\": \"" role "\", \"content\": \"" MARK "\"}"
#define ASKED "{\"role\": \"user\", \"content\": \"?\"}"
#define PARTS "{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"" MARK "\"}]}"
#define TOOL                                                                                  \
    "{\"type\": \"function\", \"function\": {\"name\": \"" MARK "\", \"description\": \"\", " \
    "\"parameters\": {\"type\": \"object\", \"properties\": {}, \"required\": []}}}"

#define BARE_TOOL "{\"type\": \"function\", \"function\": {\"name\": \"" MARK "\"}}"
#define CALL                                                                                      \
    "{\"id\": \"abcdefghi\", \"type\": \"function\", \"function\": {\"name\": \"" CALL_PROBE_NAME \
    "\", \"arguments\": {}}}"
#define ROUND(calls)                                                                          \
    "[" ASKED ", {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [" calls "]}, " \
    "{\"role\": \"tool\", \"tool_call_id\": \"abcdefghi\", \"content\": \"!\"}]"

enum outcome { REFUSED, DROPPED, PRINTED, PRINTED_AS_DATA };

static int render(const struct chat_template *chat, const char *messages, const char *tools,
                  struct prompt *out)
{
    struct chat_input input = {json_literal(messages), .tools = tools ? json_literal(tools) : NULL};
    int r = chat_template_render(chat, &input, out, &(struct error){0});
    json_object_put(input.messages);
    json_object_put(input.tools);
    return r;
}

static enum outcome try(const struct chat_template *chat, const char *messages, const char *tools)
{
    CLEANUP(prompt_free) struct prompt prompt = {0};
    int r = render(chat, messages, tools, &prompt);
    const char *mark = strstr(buf_string(&prompt.text), MARK);
    if (r < 0 || !mark)
        return r < 0 ? REFUSED : DROPPED;
    mark += strlen(MARK);
    return *mark == '\'' || *mark == '"' ? PRINTED_AS_DATA : PRINTED;
}

static bool probe_calls(const struct chat_template *chat, struct call_syntax *out)
{
    CLEANUP(prompt_free) struct prompt prompt = {0};
    render(chat, ROUND(CALL), "[" TOOL "]", &prompt);
    const char *text = buf_string(&prompt.text);
    return strstr(text, MARK) && call_syntax_detect(text, out);
}

struct capabilities capabilities_probe(const struct chat_template *chat,
                                       const struct tokenizer *tokenizer)
{
    struct capabilities capabilities = {
        .joins_parts = try(chat, "[" PARTS "]", NULL) != PRINTED &&
                       try(chat, "[" SAID("user") "]", NULL) == PRINTED,
        .lacks_developer = try(chat, "[" SAID("developer") "," ASKED "]", NULL) < PRINTED,
        .lacks_system = try(chat, "[" SAID("system") "," ASKED "]", NULL) < PRINTED,
        .ignores_tools = try(chat, "[" ASKED "]", "[" TOOL "]") == DROPPED,
        .syntax = {.format = &call_format_hermes, .gap = "\n", .tokens = {-1, -1, -1, -1}},
    };
    if (!(capabilities.knows_calls = probe_calls(chat, &capabilities.syntax)))
        return capabilities;
    capabilities.takes_one_call = try(chat, ROUND(CALL ", " CALL), "[" TOOL "]") == REFUSED;
    capabilities.needs_whole_tools = try(chat, "[" ASKED "]", "[" BARE_TOOL "]") == REFUSED;
    for (int tag = 0; tag < N_TAGS; tag++)
        capabilities.syntax.tokens[tag] =
            tokenizer_find_added(tokenizer, call_tag_text(&capabilities.syntax, tag));
    return capabilities;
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

struct chat_input capabilities_adapt(const struct capabilities *capabilities,
                                     struct chat_input input)
{
    struct json_object *messages = input.messages;
    input.uses_calls |= capabilities->ignores_tools && json_length(input.tools) > 0;
    bool spells_calls = input.uses_calls && !capabilities->knows_calls;
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        if (capabilities->joins_parts || spells_calls)
            join_parts(message);
        if (capabilities->lacks_developer &&
            strcmp(json_get_string(message, "role") ?: "", "developer") == 0)
            json_object_object_add(message, "role", json_object_new_string("system"));
    }
    if (input.uses_calls && conversation_check(messages, input.tools, &(struct error){0}) >= 0) {
        tool_fallback_apply(capabilities, messages, input.tools);
        input.tools = spells_calls || json_length(input.tools) == 0 ? NULL : input.tools;
    }
    return input;
}
