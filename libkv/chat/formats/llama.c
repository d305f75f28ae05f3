/*
 * The format of Llama 3. It has no tags, so calls must start the answer:
 *
 *     {"name": "get", "parameters": {"a": 1}}; {"name": ...}
 */
#include <string.h>

#include "libkv/chat/formats/json_calls.h"
#include "libkv/grammar/grammar.h"

static bool detect(const char *rendered, struct call_syntax *syntax)
{
    const char *call = json_calls_find_probe(rendered);
    return call && strstr(call, CALL_PROBE_NAME "\", \"parameters\"");
}

static int32_t add_grammar(struct grammar *grammar, const struct call_syntax *syntax,
                           const struct callable *tools, size_t n_tools, uint32_t max_calls)
{
    int32_t call = json_calls_add_rule(grammar, "parameters", tools, n_tools);
    int32_t calls = grammar_repeat(grammar, "; ", 1, max_calls);
    grammar_add_part(grammar, calls, call);
    return calls;
}

static void write_start(const struct call_syntax *syntax, const char *name, struct buf *out)
{
    json_calls_write_head(name, "parameters", out);
}

const struct call_format call_format_llama = {
    .detect = detect,
    .state_size = sizeof(struct json_calls),
    .read_byte = json_calls_read_byte,
    .read_tag = json_calls_read_tag,
    .add_grammar = add_grammar,
    .write_start = write_start,
    .after_arguments = "}",
};
