#include "libkv/chat/constraints.h"

#include <errno.h>

#include "libkv/chat/formats/tools.h"
#include "libkv/chat/tool_grammar.h"

static bool has_strict(struct json_object *tools)
{
    for (size_t i = 0; i < json_length(tools); i++)
        if (tool_is_strict(json_object_array_get_idx(tools, i)))
            return true;
    return false;
}

static int32_t add_answer(struct grammar *grammar, const struct constraints *constraints,
                          struct compile_options options, struct error *error)
{
    if (constraints->schema) {
        int32_t rule = compile_schema(grammar, constraints->schema, options, error);
        return rule < 0 ? error_wrap(error, rule, "schema") : rule;
    }
    int32_t choices = grammar_literal_set(grammar);
    for (size_t i = 0; i < json_length(constraints->choices); i++) {
        struct json_object *choice = json_object_array_get_idx(constraints->choices, i);
        grammar_add_literal(grammar, choices, json_object_get_string(choice),
                            json_object_get_string_len(choice), RULE_NONE);
    }
    return choices;
}

/* The grammar accepts a structured answer, tool calls, or either. */
static int build_grammar(struct grammar *grammar, const struct call_syntax *syntax,
                         const struct constraints *constraints, bool with_answer, bool with_calls,
                         struct buf *ignored, struct error *error)
{
    int64_t work = COMPILE_WORK;
    int32_t root = grammar_add(grammar, (struct rule){.kind = RULE_ALTERNATION});
    if (with_answer) {
        int32_t answer =
            add_answer(grammar, constraints, (struct compile_options){.work = &work}, error);
        if (answer < 0)
            return answer;
        grammar_add_part(grammar, root, answer);
    }
    if (with_calls) {
        struct tool_grammar_spec spec = {
            syntax, constraints->tools, constraints->tool_name, constraints->one_call, ignored,
            &work};
        int32_t calls = tool_grammar_add(grammar, &spec, error);
        if (calls < 0)
            return calls;
        grammar_add_part(grammar, root, calls);
    }
    int r = grammar_finish(grammar, root, error);
    return r < 0 ? error_wrap(error, r, "%s", with_answer ? "schema" : "the tools' parameters") : 0;
}

static struct call_reader *reader_for(const struct chat_model *model,
                                      const struct constraints *constraints, bool is_structured)
{
    struct call_rules rules = {.syntax = model->capabilities.syntax,
                               .mix = constraints->tool_choice == TOOL_REQUIRED ? MIX_NO_TEXT
                                      : is_structured                           ? MIX_NEVER
                                                                                : MIX_FREELY,
                               .only_one = constraints->one_call,
                               .seed = constraints->seed};
    return call_reader_new(&rules, constraints->tools);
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
    bool is_structured = !must_call && (constraints->schema || constraints->choices);
    int n_tokens = chat_model_vocab_size(model);
    if (must_call || is_structured || (may_call && has_strict(constraints->tools))) {
        CLEANUP(grammar_freep) struct grammar *grammar = grammar_new();
        int r = build_grammar(grammar, &model->capabilities.syntax, constraints, is_structured,
                              may_call, ignored, error);
        if (r < 0)
            return r;
        spec->mask_state = mask_state_new(n_tokens, chat_model_token_trie(model), TAKE(grammar));
        spec->mask_mode = must_call || is_structured ? CONSTRAIN_ANSWER : CONSTRAIN_CALLS;
    } else if (constraints->tool_choice == TOOL_NONE &&
               model->capabilities.syntax.tokens[TAG_OPEN] >= 0) {
        spec->mask_state = mask_state_new(n_tokens, NULL, NULL);
        spec->mask_mode = FORBID_CALLS;
    }
    if (may_call)
        spec->calls = reader_for(model, constraints, is_structured);
    return 0;
}
