/*
 * The format of Hermes and Qwen. Each call has its own pair of tags:
 *
 *     <tool_call>
 *     {"name": "get", "arguments": {"a": 1}}
 *     </tool_call>
 */
#include "common/base/alloc.h"
#include "libkv/chat/formats/json_calls.h"
#include "libkv/grammar/grammar.h"

static bool detect(const char *rendered, struct call_syntax *syntax)
{
    const char *call = json_calls_find_probe(rendered);
    return call && json_calls_detect_tag(rendered, call, syntax);
}

static int32_t add_grammar(struct grammar *grammar, const struct call_syntax *syntax,
                           const struct callable *tools, size_t n_tools, uint32_t max_calls)
{
    CLEANUP(freep) char *open = xasprintf("%s%s", call_tag(syntax, TAG_OPEN), syntax->gap);
    CLEANUP(freep) char *close = xasprintf("%s%s", syntax->gap, call_tag(syntax, TAG_CLOSE));
    int32_t call = json_calls_add_rule(grammar, "arguments", tools, n_tools);
    int32_t calls = grammar_repeat(grammar, "\n", 1, max_calls);
    grammar_add_part(grammar, calls, grammar_enclose(grammar, open, call, close));
    return calls;
}

static void write_start(const struct call_syntax *syntax, const char *name, struct buf *out)
{
    buf_printf(out, "%s%s", call_tag(syntax, TAG_OPEN), syntax->gap);
    json_calls_write_head(name, "arguments", out);
}

const struct call_format call_format_hermes = {
    .tags = {[TAG_OPEN] = "<tool_call>", [TAG_CLOSE] = "</tool_call>"},
    .detect = detect,
    .state_size = sizeof(struct json_calls),
    .read_byte = json_calls_read_byte,
    .read_tag = json_calls_read_tag,
    .add_grammar = add_grammar,
    .write_start = write_start,
    .after_arguments = "}",
};
