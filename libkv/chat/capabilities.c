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
#define CALLED "cAlLeD"
#define CALL                                                                             \
    "{\"id\": \"abcdefghi\", \"type\": \"function\", \"function\": {\"name\": \"" CALLED \
    "\", \"arguments\": {}}}"
#define ROUND(calls)                                                                          \
    "[" ASKED ", {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [" calls "]}, " \
    "{\"role\": \"tool\", \"tool_call_id\": \"abcdefghi\", \"content\": \"!\"}]"

enum outcome { REFUSED, DROPPED, PRINTED, PRINTED_AS_DATA };

static int render(const struct chat_template *chat, const char *messages, const char *tools,
                  struct prompt *out)
{
    struct chat_input input = {json_tokener_parse(messages),
                               .tools = tools ? json_tokener_parse(tools) : NULL};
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

/* Whether the text up to `end` ends with the form's opening tag and a gap, which is kept. */
static bool opens_with(const char *text, const char *end, enum call_form form,
                       struct call_syntax *out)
{
    const char *tag = call_tag_spelling(form, TAG_OPEN), *gap = end;
    while (gap > text && strchr(" \n", gap[-1]) && end - gap < (ptrdiff_t)sizeof out->gap - 1)
        gap--;
    if ((size_t)(gap - text) < strlen(tag) || strncmp(gap - strlen(tag), tag, strlen(tag)) != 0)
        return false;
    *out = (struct call_syntax){.form = form};
    memcpy(out->gap, gap, end - gap);
    return true;
}

static bool probe_calls(const struct chat_template *chat, struct call_syntax *out)
{
    CLEANUP(prompt_free) struct prompt prompt = {0};
    render(chat, ROUND(CALL), "[" TOOL "]", &prompt);
    const char *text = buf_string(&prompt.text), *call = strstr(text, "{\"name\": \"" CALLED "\"");
    if (!strstr(text, MARK))
        return false;
    bool has_ids = strstr(text, "[TOOL_CALLS]" CALLED "[CALL_ID]");
    if (has_ids || strstr(text, "[TOOL_CALLS]" CALLED "[ARGS]")) {
        *out = (struct call_syntax){.form = CALL_MISTRAL_ARGS, .has_ids = has_ids};
        return true;
    }
    if (!call)
        return false;
    if (strstr(call, CALLED "\", \"parameters\"")) {
        *out = (struct call_syntax){.form = CALL_LLAMA};
        return true;
    }
    return opens_with(text, call, CALL_HERMES, out) ||
           (call > text && call[-1] == '[' && opens_with(text, call - 1, CALL_MISTRAL, out));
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
        .syntax = {.form = CALL_HERMES, .gap = "\n", .tokens = {-1, -1, -1, -1}},
    };
    if (!(capabilities.knows_calls = probe_calls(chat, &capabilities.syntax)))
        return capabilities;
    capabilities.takes_one_call = try(chat, ROUND(CALL ", " CALL), "[" TOOL "]") == REFUSED;
    capabilities.needs_whole_tools = try(chat, "[" ASKED "]", "[" BARE_TOOL "]") == REFUSED;
    for (int tag = 0; tag < N_TAGS; tag++)
        capabilities.syntax.tokens[tag] =
            tokenizer_find_added(tokenizer, call_tag_spelling(capabilities.syntax.form, tag));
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
