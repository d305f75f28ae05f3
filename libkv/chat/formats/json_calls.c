#include "libkv/chat/formats/json_calls.h"

#include "libkv/chat/formats/parser.h"

/* Without an opening tag, only a known tool's name and its arguments set a call apart from JSON. */
static bool is_untagged(const struct call_reader *reader)
{
    return !*reader->tags[TAG_OPEN];
}

static bool is_in_object(const struct call_reader *reader)
{
    const struct json_calls *state = reader->state;
    return reader->phase == READ_CALLS && state->in_object;
}

static void end_object(struct call_reader *reader)
{
    struct json_calls *state = reader->state;
    const struct pending_call *call = &reader->call;
    const char *arguments = buf_string(&call->arguments);
    bool may_lack_arguments = !is_untagged(reader) && !state->has_unknown_key;
    if (call->name && !call->has_begun && (*arguments || may_lack_arguments)) {
        parser_begin_call(reader);
        buf_add_string(parser_arguments(reader),
                       *arguments && strcmp(arguments, "null") != 0 ? arguments : "{}");
    }
    if (call->has_begun) {
        *state = (struct json_calls){.has_call = true};
        parser_end_call(reader);
    } else {
        parser_give_up(reader);
    }
}

/*
 * Copies the key or value that is held from `start` to `end` into an empty `out`, without blanks
 * around it. Returns true if it is a JSON string, which is then decoded.
 */
static bool copy_item(const struct call_reader *reader, size_t end, struct buf *out)
{
    const char *held = reader->held.data;
    size_t start = reader->start;
    while (start < end && is_among(held[start], BLANKS))
        start++;
    while (start < end && is_among(held[end - 1], BLANKS))
        end--;
    parser_unmark(reader, held + start, end - start, out);
    CLEANUP(json_object_putp) struct json_object *json = NULL;
    if (*buf_string(out) != '"' || json_parse(out->data, out->size, &json, &(struct error){0}) < 0)
        return false;
    buf_truncate(out, 0);
    buf_add_string(out, json_object_get_string(json));
    return true;
}

static void end_key(struct call_reader *reader, size_t end)
{
    struct json_calls *state = reader->state;
    CLEANUP(buf_free) struct buf text = {0};
    const char *key = copy_item(reader, end, &text) ? buf_string(&text) : "";
    bool is_arguments = strcmp(key, "arguments") == 0 || strcmp(key, "parameters") == 0;
    state->key = strcmp(key, "name") == 0 ? KEY_NAME : is_arguments ? KEY_ARGUMENTS : KEY_OTHER;
    state->has_unknown_key |=
        state->key == KEY_OTHER && strcmp(key, "type") != 0 && strcmp(key, "id") != 0;
    if (state->has_unknown_key && is_untagged(reader) && !reader->call.has_begun)
        parser_give_up(reader);
}

static void end_value(struct call_reader *reader, size_t end)
{
    struct json_calls *state = reader->state;
    struct pending_call *call = &reader->call;
    CLEANUP(buf_free) struct buf text = {0};
    if (state->key == KEY_ARGUMENTS && !call->has_begun) {
        buf_truncate(&call->arguments, 0);
        copy_item(reader, end, &call->arguments);
    } else if (state->key == KEY_NAME && !call->name) {
        if (!copy_item(reader, end, &text) || text.size == 0 ||
            (is_untagged(reader) && !parser_is_tool(reader, text.data))) {
            parser_give_up(reader);
            return;
        }
        call->name = TAKE(text.data);
    }
    state->key = KEY_PENDING;
    state->has_value = false;
}

/* `byte` is the last that is held, and lies outside any string or nested value of the object. */
static void read_outermost(struct call_reader *reader, char byte)
{
    struct json_calls *state = reader->state;
    struct pending_call *call = &reader->call;
    bool ends_key = byte == ':' && state->key == KEY_PENDING;
    if (ends_key || is_among(byte, ",}]")) {
        (ends_key ? end_key : end_value)(reader, reader->held.size - 1);
        reader->start = reader->held.size;
    } else if (state->key != KEY_PENDING && !state->has_value && !is_among(byte, BLANKS)) {
        state->has_value = true;
        call->is_streaming =
            byte == '{' && state->key == KEY_ARGUMENTS && call->name && !call->has_begun;
        if (call->is_streaming)
            parser_begin_call(reader);
    }
}

static void read_object(struct call_reader *reader, char byte)
{
    struct pending_call *call = &reader->call;
    buf_add(&reader->held, &byte, 1);
    if (call->depth == 1 && !call->in_string)
        read_outermost(reader, byte);
    if (!is_in_object(reader))
        return;
    if (call->is_streaming)
        parser_unmark(reader, &byte, 1, parser_arguments(reader));
    parser_track_json(call, byte);
    call->is_streaming &= call->depth > 1;
    if (call->depth == 0)
        end_object(reader);
}

void json_calls_read_byte(struct call_reader *reader, char byte)
{
    struct json_calls *state = reader->state;
    if (state->in_object) {
        read_object(reader, byte);
        return;
    }
    if (!parser_hold_between(reader, byte))
        return;
    if (byte == '{') {
        state->in_object = true;
        reader->call.depth = 1;
        reader->start = reader->held.size;
    } else if (state->has_call && is_among(byte, "],;")) {
        buf_truncate(&reader->held, 0);
    } else if (!is_among(byte, "[" BLANKS)) {
        parser_give_up(reader);
    }
}

bool json_calls_read_tag(struct call_reader *reader, int tag)
{
    const struct json_calls *state = reader->state;
    /* A tag inside the object stands in for its missing closing brace. */
    if (is_in_object(reader))
        end_value(reader, reader->held.size);
    if (is_in_object(reader))
        end_object(reader);
    if (reader->phase != READ_CALLS || !state->has_call)
        return false;
    buf_truncate(&reader->held, 0);
    reader->phase = reader->rules.only_one ? READ_DONE : READ_TEXT;
    return tag == TAG_CLOSE;
}

const char *json_calls_find_probe(const char *rendered)
{
    return strstr(rendered, "{\"name\": \"" CALL_PROBE_NAME "\"");
}

bool json_calls_detect_tag(const char *rendered, const char *end, struct call_syntax *syntax)
{
    const char *tag = call_tag_text(syntax, TAG_OPEN), *gap = end;
    size_t size = strlen(tag);
    while (gap > rendered && is_among(gap[-1], " \n") &&
           end - gap < (ptrdiff_t)sizeof syntax->gap - 1)
        gap--;
    if ((size_t)(gap - rendered) < size || strncmp(gap - size, tag, size) != 0)
        return false;
    memcpy(syntax->gap, gap, end - gap);
    return true;
}

void json_calls_write(const char *name, const char *key, const struct buf *arguments, bool is_whole,
                      struct buf *out)
{
    struct json_writer writer = {.text = *out, .layout = JSON_PYTHON};
    json_begin_object(&writer, NULL);
    json_write_string(&writer, "name", name);
    json_write_raw(&writer, key, arguments->data, arguments->size);
    if (is_whole)
        json_end_object(&writer);
    *out = writer.text;
}

int32_t json_calls_add_rule(const struct call_grammar *calls, const char *key)
{
    int32_t heads = grammar_literal_set(calls->grammar);
    for (const struct callable *tool = calls->tools; tool < calls->tools + calls->n_tools; tool++) {
        int32_t arguments = call_grammar_add_arguments(calls, tool);
        if (arguments < 0)
            return arguments;
        CLEANUP(buf_free) struct buf head = {0};
        json_calls_write(tool->name, key, &(struct buf){0}, false, &head);
        grammar_add_literal(calls->grammar, heads, head.data, head.size, arguments);
    }
    return grammar_enclose(calls->grammar, "", heads, "}");
}
