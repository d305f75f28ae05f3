#include "libkv/chat/constraints.h"

#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"
#include "libkv/chat/tools.h"
#include "libkv/grammar/compile.h"

/* Under a mask. A small model may otherwise repeat one until the context is full. */
enum { CALLS_MAX = 32 };

struct builder {
    struct grammar *grammar;
    const struct call_syntax *syntax;
    const struct constraints *constraints;
    struct buf *ignored;
    int64_t work;
    struct error *error;
};

static bool is_strict(struct json_object *tool)
{
    return json_get_bool(tools_function(tool), "strict", false);
}

static bool has_strict(struct json_object *tools)
{
    for (size_t i = 0; i < json_length(tools); i++)
        if (is_strict(json_object_array_get_idx(tools, i)))
            return true;
    return false;
}

/* A call's id, and the tag that leads on to its arguments. */
static int32_t compile_id(struct builder *b)
{
    int32_t digit = grammar_menu(b->grammar);
    for (const char *it = CALL_ID_DIGITS; *it; it++)
        grammar_offer(b->grammar, digit, it, 1, RULE_NONE);
    int32_t id = grammar_add(b->grammar, (struct rule){.kind = RULE_SERIES});
    for (int i = 0; i < CALL_ID_SIZE; i++)
        grammar_add_part(b->grammar, id, digit);
    grammar_add_part(b->grammar, id, grammar_text(b->grammar, call_tag(b->syntax, TAG_ARGUMENTS)));
    return id;
}

/* `id` is RULE_NONE if the model writes none. */
static int offer_tool(struct builder *b, int32_t menu, int32_t id, struct json_object *tool)
{
    CLEANUP(json_object_putp) struct json_object *none = json_tokener_parse("{\"properties\": {}}");
    struct json_object *function = tools_function(tool);
    struct compile_options options = {true, is_strict(tool) ? NULL : b->ignored, &b->work};
    int32_t arguments =
        compile_schema(b->grammar, json_get(function, "parameters") ?: none, options, b->error);
    if (arguments < 0)
        return error_wrap(b->error, arguments, "the parameters of '%.64s'", tools_name(tool));

    CLEANUP(buf_free) struct buf head = {0};
    call_spell_head(b->syntax, tools_name(tool), &head);
    grammar_offer(b->grammar, menu, head.data, head.size, arguments);
    if (id != RULE_NONE) {
        int32_t rest = grammar_add(b->grammar, (struct rule){.kind = RULE_SERIES});
        grammar_add_part(b->grammar, rest, id);
        grammar_add_part(b->grammar, rest, arguments);
        buf_truncate(&head, 0);
        buf_printf(&head, "%s%s", tools_name(tool), call_tag(b->syntax, TAG_ID));
        grammar_offer(b->grammar, menu, head.data, head.size, rest);
    }
    return 0;
}

/* A series that adds nothing is left out, since each takes a level of the grammar's depth. */
static int32_t enclose(struct builder *b, const char *open, int32_t rule, const char *close)
{
    return *open || *close ? grammar_enclose(b->grammar, open, rule, close) : rule;
}

/* As templates lay calls out, so that one which comes back is in the cache. */
static int32_t lay_out_calls(struct builder *b, int32_t call)
{
    const struct call_syntax *syntax = b->syntax;
    CLEANUP(buf_free) struct buf opening = {0};
    call_spell_opening(syntax, &opening);
    const char *open = buf_string(&opening);
    CLEANUP(freep) char *close = xasprintf("%s%s", syntax->gap, call_tag(syntax, TAG_CLOSE));
    const struct {
        const char *before_all, *before, *after, *between, *after_all;
    } layouts[N_CALL_FORMS] =
        {
            [CALL_HERMES] = {"", open, close, "\n", ""},
            [CALL_LLAMA] = {"", "", "", "; ", ""},
            [CALL_MISTRAL] = {open, "", "", ", ", "]"},
            [CALL_MISTRAL_ARGS] = {open, "", "", open, ""},
        },
      *layout = &layouts[syntax->form];

    int32_t calls =
        grammar_repeat(b->grammar, layout->between, 1, b->constraints->one_call ? 1 : CALLS_MAX);
    grammar_add_part(b->grammar, calls, enclose(b, layout->before, call, layout->after));
    return enclose(b, layout->before_all, calls, layout->after_all);
}

static int32_t compile_calls(struct builder *b)
{
    const struct constraints *constraints = b->constraints;
    int32_t menu = grammar_menu(b->grammar), id = b->syntax->has_ids ? compile_id(b) : RULE_NONE;
    for (size_t i = 0; i < json_length(constraints->tools); i++) {
        struct json_object *tool = json_object_array_get_idx(constraints->tools, i);
        int r = !constraints->tool_name || strcmp(constraints->tool_name, tools_name(tool)) == 0
                    ? offer_tool(b, menu, id, tool)
                    : 0;
        if (r < 0)
            return r;
    }
    return lay_out_calls(b, enclose(b, "", menu, call_tail(b->syntax)));
}

static int32_t compile_answer(struct builder *b)
{
    if (b->constraints->schema) {
        struct compile_options options = {.work = &b->work};
        int32_t rule = compile_schema(b->grammar, b->constraints->schema, options, b->error);
        return rule < 0 ? error_wrap(b->error, rule, "schema") : rule;
    }
    int32_t menu = grammar_menu(b->grammar);
    for (size_t i = 0; i < json_length(b->constraints->choices); i++) {
        struct json_object *choice = json_object_array_get_idx(b->constraints->choices, i);
        grammar_offer(b->grammar, menu, json_object_get_string(choice),
                      json_object_get_string_len(choice), RULE_NONE);
    }
    return menu;
}

static int compile_all(struct builder *b, bool with_answer, bool with_calls)
{
    int32_t root = grammar_add(b->grammar, (struct rule){.kind = RULE_EITHER});
    int32_t (*const parts[])(struct builder *) = {with_answer ? compile_answer : NULL,
                                                  with_calls ? compile_calls : NULL};
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        int32_t part = parts[i] ? parts[i](b) : 0;
        if (part < 0)
            return part;
        if (parts[i])
            grammar_add_part(b->grammar, root, part);
    }
    int r = grammar_finish(b->grammar, root, b->error);
    return r < 0 ? error_wrap(b->error, r, "%s", with_answer ? "schema" : "the tools' parameters")
                 : 0;
}

static struct call_reader *reader_for(const struct chat_model *model,
                                      const struct constraints *constraints, bool has_form)
{
    struct call_rules rules = {.syntax = model->capabilities.syntax,
                               .names = json_object_new_object(),
                               .mix = constraints->tool_choice == TOOL_REQUIRED ? MIX_NO_TEXT
                                      : has_form                                ? MIX_NEVER
                                                                                : MIX_FREELY,
                               .only_one = constraints->one_call,
                               .seed = constraints->seed};
    for (size_t i = 0; i < json_length(constraints->tools); i++) {
        struct json_object *tool = json_object_array_get_idx(constraints->tools, i);
        json_object_object_add(rules.names, tools_name(tool),
                               json_object_new_boolean(is_strict(tool)));
    }
    return call_reader_new(&rules);
}

int constraints_prepare(const struct chat_model *model, const struct constraints *constraints,
                        struct reply_spec *spec, struct buf *ignored, struct error *error)
{
    bool has_tools = json_length(constraints->tools) > 0,
         must_call = constraints->tool_choice == TOOL_REQUIRED;
    if (constraints->tool_name && !tools_find(constraints->tools, constraints->tool_name))
        return error_set(error, EINVAL, "tool_choice names '%.64s', which is not among the tools",
                         constraints->tool_name);
    if (must_call && !has_tools)
        return error_set(error, EINVAL, "tool_choice requires a call, and there are no tools");

    bool may_call = must_call || (has_tools && constraints->tool_choice == TOOL_AUTO);
    bool has_form = !must_call && (constraints->schema || constraints->choices);
    int n_tokens = chat_model_vocab_size(model);
    if (must_call || has_form || (may_call && has_strict(constraints->tools))) {
        CLEANUP(grammar_freep) struct grammar *grammar = grammar_new();
        struct builder builder = {
            grammar, &model->capabilities.syntax, constraints, ignored, COMPILE_WORK, error};
        int r = compile_all(&builder, has_form, may_call);
        if (r < 0)
            return r;
        spec->mask_state = mask_state_new(n_tokens, chat_model_token_trie(model), TAKE(grammar));
        spec->guidance = must_call || has_form ? GUIDE_ANSWER : GUIDE_CALLS;
    } else if (constraints->tool_choice == TOOL_NONE &&
               model->capabilities.syntax.tokens[TAG_OPEN] >= 0) {
        spec->mask_state = mask_state_new(n_tokens, NULL, NULL);
        spec->guidance = GUIDE_NO_CALLS;
    }
    if (may_call)
        spec->calls = reader_for(model, constraints, has_form);
    return 0;
}
