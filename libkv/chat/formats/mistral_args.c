/*
 * Mistral's newer format, as in Small 3.2 and Devstral. Tags separate a call's name, id and
 * arguments, and some templates leave the id out:
 *
 *     [TOOL_CALLS]get[CALL_ID]a1b2c3d4e[ARGS]{"a": 1}[TOOL_CALLS]...
 *
 * The parser skips the model's id, since the reader gives every call its own.
 */
#include "libkv/chat/formats/call_grammar.h"
#include "libkv/chat/formats/parser.h"

enum { TAG_ID = TAG_OWN, TAG_ARGUMENTS };
enum variant { WITHOUT_IDS, WITH_IDS };
enum step { IN_NAME, IN_ID, BEFORE_ARGUMENTS, IN_ARGUMENTS };

static bool detect(const char *rendered, struct call_syntax *syntax)
{
    bool has_ids = strstr(rendered, "[TOOL_CALLS]" CALL_PROBE_NAME "[CALL_ID]");
    syntax->variant = has_ids ? WITH_IDS : WITHOUT_IDS;
    return has_ids || strstr(rendered, "[TOOL_CALLS]" CALL_PROBE_NAME "[ARGS]");
}

static void end_call(struct call_reader *reader)
{
    reader->phase = READ_TEXT;
    parser_end_call(reader);
}

static void read_byte(struct call_reader *reader, char byte)
{
    enum step *step = reader->state;
    buf_add(&reader->held, &byte, 1);
    if (*step == BEFORE_ARGUMENTS && byte == '{') {
        *step = IN_ARGUMENTS;
        reader->call.is_streaming = true;
        parser_begin_call(reader);
    }
    if (*step == IN_ARGUMENTS) {
        parser_unmark(reader, &byte, 1, parser_arguments(reader));
        parser_track_json(&reader->call, byte);
        if (reader->call.depth == 0)
            end_call(reader);
    } else if (*step == BEFORE_ARGUMENTS && !is_among(byte, BLANKS)) {
        parser_give_up(reader);
    }
}

/* What is held since the opening tag is a name if it is one word, or names a tool. */
static bool take_name(struct call_reader *reader)
{
    CLEANUP(buf_free) struct buf name = {0};
    parser_unmark(reader, reader->held.data + reader->start, reader->held.size - reader->start,
                  &name);
    bool is_word = name.size > 0 && strcspn(name.data, BLANKS) == name.size;
    if (!is_word && !parser_is_tool(reader, buf_string(&name)))
        return false;
    reader->call.name = TAKE(name.data);
    return true;
}

static bool read_tag(struct call_reader *reader, int tag)
{
    enum step *step = reader->state;
    if ((*step == IN_NAME && tag != TAG_OPEN && take_name(reader)) ||
        (*step == IN_ID && tag == TAG_ARGUMENTS)) {
        buf_add_string(&reader->held, reader->tags[tag]);
        *step = tag == TAG_ID ? IN_ID : BEFORE_ARGUMENTS;
        return true;
    }
    if (*step == IN_ARGUMENTS) /* The arguments lack a closing brace. */
        end_call(reader);
    else
        parser_give_up(reader);
    return false;
}

/* The rule for an id and the tag after it. */
static int32_t add_id_rule(struct grammar *grammar, const struct call_syntax *syntax)
{
    int32_t digit = grammar_literal_set(grammar);
    for (const char *it = CALL_ID_DIGITS; *it; it++)
        grammar_add_literal(grammar, digit, it, 1, RULE_NONE);
    int32_t id = grammar_add(grammar, (struct rule){.kind = RULE_SEQUENCE});
    for (int i = 0; i < CALL_ID_SIZE; i++)
        grammar_add_part(grammar, id, digit);
    grammar_add_part(grammar, id, grammar_literal(grammar, call_tag(syntax, TAG_ARGUMENTS)));
    return id;
}

static void add_head(struct grammar *grammar, int32_t heads, const char *name, const char *tag,
                     int32_t then)
{
    CLEANUP(buf_free) struct buf head = {0};
    buf_printf(&head, "%s%s", name, tag);
    grammar_add_literal(grammar, heads, head.data, head.size, then);
}

/* Where the template writes ids, the model may write one or not. */
static int32_t add_grammar(const struct call_grammar *calls)
{
    struct grammar *grammar = calls->grammar;
    const struct call_syntax *syntax = calls->syntax;
    int32_t heads = grammar_literal_set(grammar);
    int32_t id = syntax->variant == WITH_IDS ? add_id_rule(grammar, syntax) : RULE_NONE;
    for (const struct callable *tool = calls->tools; tool < calls->tools + calls->n_tools; tool++) {
        int32_t arguments = call_grammar_add_arguments(calls, tool);
        if (arguments < 0)
            return arguments;
        add_head(grammar, heads, tool->name, call_tag(syntax, TAG_ARGUMENTS), arguments);
        if (id == RULE_NONE)
            continue;
        int32_t rest = grammar_add(grammar, (struct rule){.kind = RULE_SEQUENCE});
        grammar_add_part(grammar, rest, id);
        grammar_add_part(grammar, rest, arguments);
        add_head(grammar, heads, tool->name, call_tag(syntax, TAG_ID), rest);
    }
    const char *open = call_tag(syntax, TAG_OPEN);
    return grammar_enclose(grammar, open, call_grammar_repeat(calls, heads, open), "");
}

static void write_call(const struct call_syntax *syntax, const char *name,
                       const struct buf *arguments, bool is_whole, struct buf *out)
{
    buf_printf(out, "%s%s%s", call_tag(syntax, TAG_OPEN), name, call_tag(syntax, TAG_ARGUMENTS));
    buf_add(out, arguments->data, arguments->size);
}

const struct call_format call_format_mistral_args = {
    .tags = {[TAG_OPEN] = "[TOOL_CALLS]", [TAG_ID] = "[CALL_ID]", [TAG_ARGUMENTS] = "[ARGS]"},
    .needs_short_ids = true,
    .detect = detect,
    .state_size = sizeof(enum step),
    .read_byte = read_byte,
    .read_tag = read_tag,
    .add_grammar = add_grammar,
    .write_call = write_call,
};
