#include "libkv/chat/capabilities.h"

#include <string.h>

#include "libkv/chat/tool_fallback.h"

/* The pieces of the probes. Each probe looks for SENTINEL in the template's output. */
#define SENTINEL "pRoBe"
#define MESSAGE(role) "{\"role\": \"" role "\", \"content\": \"" SENTINEL "\"}"
#define QUESTION "{\"role\": \"user\", \"content\": \"?\"}"
#define PARTS \
    "{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"" SENTINEL "\"}]}"
#define TOOL                                                                                      \
    "{\"type\": \"function\", \"function\": {\"name\": \"" SENTINEL "\", \"description\": \"\", " \
    "\"parameters\": {\"type\": \"object\", \"properties\": {}, \"required\": []}}}"
#define BARE_TOOL "{\"type\": \"function\", \"function\": {\"name\": \"" SENTINEL "\"}}"
#define CALL                                                                                      \
    "{\"id\": \"abcdefghi\", \"type\": \"function\", \"function\": {\"name\": \"" CALL_PROBE_NAME \
    "\", \"arguments\": {}}}"
#define TOOL_TURN(calls)                                                                         \
    "[" QUESTION ", {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [" calls "]}, " \
    "{\"role\": \"tool\", \"tool_call_id\": \"abcdefghi\", \"content\": \"!\"}]"

/* PRINTED_AS_DATA is a quoted sentinel, as when a template prints a list of parts with repr. */
enum outcome { REFUSED, DROPPED, PRINTED, PRINTED_AS_DATA };

static int render(const struct chat_template *template, const char *messages_text,
                  const char *tools_text, struct prompt *out)
{
    struct error ignored;
    CLEANUP(json_object_putp) struct json_object *messages = json_literal(messages_text);
    CLEANUP(json_object_putp)
    struct json_object *tools = tools_text ? json_literal(tools_text) : NULL;
    CLEANUP(chat_input_free) struct chat_input input = {0};
    int r = chat_input_parse(&input, messages, tools, &ignored);
    return r < 0 ? r : chat_template_render(template, &input, out, &ignored);
}

static enum outcome probe(const struct chat_template *template, const char *messages,
                          const char *tools)
{
    CLEANUP(prompt_free) struct prompt prompt = {0};
    if (render(template, messages, tools, &prompt) < 0)
        return REFUSED;
    const char *found = strstr(buf_string(&prompt.text), SENTINEL);
    if (!found)
        return DROPPED;
    char next = found[strlen(SENTINEL)];
    return next == '\'' || next == '"' ? PRINTED_AS_DATA : PRINTED;
}

static bool probe_calls(const struct chat_template *template, struct call_syntax *out)
{
    CLEANUP(prompt_free) struct prompt prompt = {0};
    render(template, TOOL_TURN(CALL), "[" TOOL "]", &prompt);
    const char *text = buf_string(&prompt.text);
    return strstr(text, SENTINEL) && call_syntax_detect(text, out);
}

struct capabilities capabilities_probe(const struct chat_template *template,
                                       const struct tokenizer *tokenizer)
{
    struct capabilities found = {
        .needs_string_content = probe(template, "[" PARTS "]", NULL) != PRINTED &&
                                probe(template, "[" MESSAGE("user") "]", NULL) == PRINTED,
        .lacks_developer =
            probe(template, "[" MESSAGE("developer") "," QUESTION "]", NULL) < PRINTED,
        .lacks_system = probe(template, "[" MESSAGE("system") "," QUESTION "]", NULL) < PRINTED,
        .ignores_tools = probe(template, "[" QUESTION "]", "[" TOOL "]") == DROPPED,
        .syntax = {.format = &call_format_hermes, .gap = "\n", .tokens = {[0 ... N_TAGS - 1] = -1}},
    };
    found.knows_calls = probe_calls(template, &found.syntax);
    if (!found.knows_calls)
        return found;
    found.needs_single_calls = probe(template, TOOL_TURN(CALL ", " CALL), "[" TOOL "]") == REFUSED;
    found.needs_complete_tools = probe(template, "[" QUESTION "]", "[" BARE_TOOL "]") == REFUSED;
    for (int tag = 0; tag < N_TAGS; tag++)
        found.syntax.tokens[tag] =
            tokenizer_find_added(tokenizer, call_tag_text(&found.syntax, tag));
    return found;
}

struct chat_input capabilities_adapt(const struct capabilities *capabilities,
                                     struct chat_input input)
{
    bool has_tools = json_length(input.tools) > 0;
    bool needs_fallback = input.uses_calls || (capabilities->ignores_tools && has_tools);
    bool writes_calls_as_text = needs_fallback && !capabilities->knows_calls;
    for (size_t i = 0; i < input.messages->n; i++) {
        struct message *message = &input.messages->items[i];
        if (capabilities->needs_string_content || writes_calls_as_text)
            message_join_parts(message);
        if (capabilities->lacks_developer && message->role == ROLE_DEVELOPER)
            message_set_role(message, ROLE_SYSTEM);
    }
    if (needs_fallback) {
        tool_fallback_apply(capabilities, input.messages, input.tools);
        if (writes_calls_as_text || !has_tools)
            input.tools = NULL;
    }
    return input;
}
