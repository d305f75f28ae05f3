/*
 * A call format needs nothing outside its own file, even if it has tags of its own and arguments
 * that are not JSON. The format here is a small relative of GLM's:
 *
 *     <call>get<key>city<value>Rome<key>days<value>3</call>
 */
#include "libkv/chat/formats/call_grammar.h"
#include "libkv/chat/formats/parser.h"
#include "libkv/chat/tool_grammar.h"
#include "tests/support/unit.h"

enum { TAG_KEY = TAG_OWN, TAG_VALUE = N_TAGS - 1 };

struct state {
    int last_tag; /* TAG_OPEN at first */
    char key[16];
};

static bool is_string(struct json_object *schema)
{
    return strcmp(json_get_string(schema, "type") ?: "", "string") == 0;
}

static void read_byte(struct call_reader *reader, char byte)
{
    buf_add(&reader->held, &byte, 1);
}

static void write_member(struct call_reader *reader, const char *key, const char *value)
{
    bool quotes = is_string(json_get(json_get(parser_schema(reader), "properties"), key));
    buf_printf(parser_arguments(reader), quotes ? "\"%s\": \"%s\"" : "\"%s\": %s", key, value);
}

/* Each tag ends the name, key or value that the tag before it began. */
static bool read_tag(struct call_reader *reader, int tag)
{
    struct state *state = reader->state;
    const char *text = reader->held.data + reader->start;
    if (state->last_tag == TAG_OPEN) {
        reader->call.name = strdup(text);
        parser_begin_call(reader);
        buf_add_string(parser_arguments(reader), "{");
    } else if (state->last_tag == TAG_KEY) {
        strncpy(state->key, text, sizeof state->key - 1);
    } else {
        write_member(reader, state->key, text);
        buf_add_string(parser_arguments(reader), tag == TAG_KEY ? ", " : "");
    }
    state->last_tag = tag;
    reader->start = reader->held.size;
    if (tag == TAG_CLOSE) {
        buf_add_string(parser_arguments(reader), "}");
        reader->phase = READ_TEXT;
        parser_end_call(reader);
    }
    return true;
}

/* A string is bare, and its only value here is Rome. Other values are JSON. */
static int32_t add_members(const struct call_grammar *calls, const struct callable *tool)
{
    int32_t members = grammar_add(calls->grammar, (struct rule){.kind = RULE_SEQUENCE});
    json_object_object_foreach (json_get(tool->schema, "properties"), key, schema) {
        struct callable member = {tool->name, schema, {.work = tool->options.work}};
        CLEANUP(buf_free) struct buf head = {0};
        buf_printf(&head, "%s%s%s", call_tag(calls->syntax, TAG_KEY), key,
                   call_tag(calls->syntax, TAG_VALUE));
        int32_t value = is_string(schema) ? grammar_literal(calls->grammar, "Rome")
                                          : call_grammar_add_arguments(calls, &member);
        grammar_add_part(calls->grammar, members,
                         grammar_enclose(calls->grammar, head.data, value, ""));
    }
    return members;
}

static int32_t add_grammar(const struct call_grammar *calls)
{
    int32_t names = grammar_literal_set(calls->grammar);
    for (const struct callable *tool = calls->tools; tool < calls->tools + calls->n_tools; tool++)
        grammar_add_literal(calls->grammar, names, tool->name, strlen(tool->name),
                            add_members(calls, tool));
    int32_t call = grammar_enclose(calls->grammar, call_tag(calls->syntax, TAG_OPEN), names,
                                   call_tag(calls->syntax, TAG_CLOSE));
    return call_grammar_repeat(calls, call, "\n");
}

static const struct call_format format = {
    .tags = {"<call>", "</call>", [TAG_KEY] = "<key>", [TAG_VALUE] = "<value>"},
    .needs_schemas = true,
    .state_size = sizeof(struct state),
    .read_byte = read_byte,
    .read_tag = read_tag,
    .add_grammar = add_grammar,
};

/* One tag is a token, and so is seen as its mark. The others are text. */
static const struct call_syntax syntax = {&format,
                                          .tokens = {[0 ... TAG_VALUE - 1] = -1, [TAG_VALUE] = 5}};

#define VALUE "\xf8"
#define TOOLS                                                           \
    "[{\"name\": \"get\", \"parameters\": {\"properties\": {\"city\": " \
    "{\"type\": \"string\"}, \"days\": {\"type\": \"integer\"}}}}]"

static void the_schema_gives_arguments_their_types(void **state)
{
    static const char answer[] = "Wait. <call>get<key>city" VALUE "7<key>days" VALUE "7</call>";
    struct json_object *tools = json_literal(TOOLS);
    CLEANUP(call_reader_freep)
    struct call_reader *reader = call_reader_new(&(struct call_rules){.syntax = syntax}, tools);
    json_object_put(tools);

    CLEANUP(buf_free) struct buf text = {0};
    CLEANUP(calls_free) struct calls calls = {0};
    for (const char *at = answer; *at; at++)
        call_reader_add(reader, at, 1, !at[1], &text, &calls);
    assert_string_equal(text.data, "Wait.");
    assert_int_equal(calls.n, 1);
    assert_string_equal(calls.items[0].name, "get");
    assert_string_equal(calls.items[0].arguments.data, "{\"city\": \"7\", \"days\": 7}");
}

static bool accepts(struct mask_state *mask_state, const char *text)
{
    mask_state_reset(mask_state);
    return mask_state_accept(mask_state, text, strlen(text));
}

static void the_grammar_is_built_member_by_member(void **state)
{
    struct error error;
    CLEANUP(json_object_putp) struct json_object *tools = json_literal(TOOLS);
    struct grammar *grammar = grammar_new();
    struct tool_grammar_spec spec = {&syntax, tools, .work = &(int64_t){COMPILE_WORK}};
    assert_int_equal(grammar_finish(grammar, tool_grammar_add(grammar, &spec, &error), &error), 0);

    CLEANUP(mask_state_freep) struct mask_state *mask_state = mask_state_new(1, NULL, grammar);
    assert_true(accepts(mask_state, "<call>get<key>city" VALUE "Rome<key>days" VALUE "3</call>"));
    assert_false(accepts(mask_state, "<call>get<key>city" VALUE "Rome<key>days" VALUE "x"));
    assert_false(accepts(mask_state, "<call>get<key>city<value>"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_schema_gives_arguments_their_types),
        cmocka_unit_test(the_grammar_is_built_member_by_member),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
