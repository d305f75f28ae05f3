/*
 * Mistral's older format, as in Mistral 7B v0.3 and Nemo. One tag opens a list of all the calls:
 *
 *     [TOOL_CALLS][{"name": "get", "arguments": {"a": 1}}, {"name": ...}]
 */
#include "common/base/alloc.h"
#include "libkv/chat/formats/json_calls.h"

static bool detect(const char *rendered, struct call_syntax *syntax)
{
    const char *call = json_calls_find_probe(rendered);
    return call && call > rendered && call[-1] == '[' &&
           json_calls_detect_tag(rendered, call - 1, syntax);
}

static int32_t add_grammar(const struct call_grammar *calls)
{
    const struct call_syntax *syntax = calls->syntax;
    int32_t call = json_calls_add_rule(calls, "arguments");
    if (call < 0)
        return call;
    CLEANUP(freep) char *open = xasprintf("%s%s[", call_tag(syntax, TAG_OPEN), syntax->gap);
    return grammar_enclose(calls->grammar, open, call_grammar_repeat(calls, call, ", "), "]");
}

static void write_call(const struct call_syntax *syntax, const char *name,
                       const struct buf *arguments, bool is_whole, struct buf *out)
{
    buf_printf(out, "%s%s[", call_tag(syntax, TAG_OPEN), syntax->gap);
    json_calls_write(name, "arguments", arguments, is_whole, out);
}

const struct call_format call_format_mistral = {
    .tags = {[TAG_OPEN] = "[TOOL_CALLS]"},
    .needs_short_ids = true,
    .detect = detect,
    .state_size = sizeof(struct json_calls),
    .read_byte = json_calls_read_byte,
    .read_tag = json_calls_read_tag,
    .add_grammar = add_grammar,
    .write_call = write_call,
};
