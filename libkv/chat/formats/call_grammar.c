#include "libkv/chat/formats/call_grammar.h"

int32_t call_grammar_add_arguments(const struct call_grammar *calls, const struct callable *tool)
{
    int32_t rule = compile_schema(calls->grammar, tool->schema, tool->options, calls->error);
    return rule < 0 ? error_wrap(calls->error, rule, "the parameters of '%.64s'", tool->name)
                    : rule;
}

int32_t call_grammar_repeat(const struct call_grammar *calls, int32_t call, const char *separator)
{
    int32_t rule = grammar_repeat(calls->grammar, separator, 1, calls->max_calls);
    grammar_add_part(calls->grammar, rule, call);
    return rule;
}
