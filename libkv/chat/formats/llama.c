/*
 * The format of Llama 3. It has no tags, so calls must start the answer:
 *
 *     {"name": "get", "parameters": {"a": 1}}; {"name": ...}
 */
#include <string.h>

#include "libkv/chat/formats/json_calls.h"

static bool detect(const char *rendered, struct call_syntax *syntax)
{
    const char *call = json_calls_find_probe(rendered);
    return call && strstr(call, CALL_PROBE_NAME "\", \"parameters\"");
}

static int32_t add_grammar(const struct call_grammar *calls)
{
    int32_t call = json_calls_add_rule(calls, "parameters");
    return call < 0 ? call : call_grammar_repeat(calls, call, "; ");
}

static void write_call(const struct call_syntax *syntax, const char *name,
                       const struct buf *arguments, bool is_whole, struct buf *out)
{
    json_calls_write(name, "parameters", arguments, is_whole, out);
}

const struct call_format call_format_llama = {
    .detect = detect,
    .state_size = sizeof(struct json_calls),
    .read_byte = json_calls_read_byte,
    .read_tag = json_calls_read_tag,
    .add_grammar = add_grammar,
    .write_call = write_call,
};
