#include "libkv/chat/formats/reader.h"

#include "common/base/alloc.h"
#include "common/base/random.h"
#include "libkv/chat/formats/parser.h"
#include "libkv/chat/formats/tools.h"

/* A schema is copied whole, since json-c's reference counts are not atomic. */
static void add_tool(struct call_reader *reader, struct json_object *tool)
{
    json_object_object_add(reader->is_strict, tool_name(tool),
                           json_object_new_boolean(tool_is_strict(tool)));
    struct json_object *schema = NULL;
    if (reader->rules.syntax.format->needs_schemas && tool_parameters(tool) &&
        json_object_deep_copy(tool_parameters(tool), &schema, NULL) == 0)
        json_object_object_add(reader->schemas, tool_name(tool), schema);
}

struct call_reader *call_reader_new(const struct call_rules *rules, struct json_object *tools)
{
    const struct call_format *format = rules->syntax.format;
    struct call_reader reader = {
        .rules = *rules,
        .is_strict = json_object_new_object(),
        .schemas = json_object_new_object(),
        .phase = format->tags[TAG_OPEN] ? READ_TEXT : READ_CALLS,
        .state = xcalloc(1, format->state_size),
    };
    for (int tag = 0; tag < N_TAGS; tag++)
        reader.tags[tag] = call_tag(&rules->syntax, tag);
    for (size_t i = 0; i < json_length(tools); i++)
        add_tool(&reader, json_object_array_get_idx(tools, i));
    return xmemdup(&reader, sizeof reader);
}

static void pending_call_free(struct pending_call *call)
{
    free(call->name);
    buf_free(&call->arguments);
    *call = (struct pending_call){0};
}

void call_reader_free(struct call_reader *reader)
{
    if (!reader)
        return;
    json_object_put(reader->is_strict);
    json_object_put(reader->schemas);
    buf_free(&reader->unread);
    buf_free(&reader->held);
    pending_call_free(&reader->call);
    free(reader->state);
    free(reader);
}

void parser_unmark(const struct call_reader *reader, const char *bytes, size_t size,
                   struct buf *out)
{
    for (size_t i = 0; i < size; i++) {
        int tag = call_tag_of_mark(bytes[i]);
        if (tag >= 0)
            buf_add_string(out, call_tag_text(&reader->rules.syntax, tag));
        else
            buf_add(out, &bytes[i], 1);
    }
}

bool parser_is_tool(const struct call_reader *reader, const char *name)
{
    return json_object_object_get_ex(reader->is_strict, name, NULL);
}

struct json_object *parser_schema(const struct call_reader *reader)
{
    return json_get(reader->schemas, reader->call.name);
}

void parser_begin_call(struct call_reader *reader)
{
    struct call *call = calls_at(reader->deltas, reader->n_calls);
    call->id = call_id_from(random_at(reader->rules.seed, reader->n_calls++));
    call->name = xstrdup(reader->call.name);
    reader->call.has_begun = true;
}

struct buf *parser_arguments(struct call_reader *reader)
{
    return &calls_at(reader->deltas, reader->n_calls - 1)->arguments;
}

void parser_end_call(struct call_reader *reader)
{
    buf_truncate(&reader->held, 0);
    pending_call_free(&reader->call);
    if (reader->rules.only_one && !*reader->tags[TAG_CLOSE])
        reader->phase = READ_DONE;
}

/* Text that starts after a call loses its leading blanks. */
static void release_held(struct call_reader *reader)
{
    const char *held = buf_string(&reader->held);
    enum call_mix mix = reader->rules.mix;
    bool is_markup = mix == MIX_NO_TEXT || (mix == MIX_NEVER && reader->n_calls > 0);
    size_t start = reader->n_calls > 0 && !reader->has_text ? strspn(held, BLANKS) : 0;
    start = is_markup ? reader->held.size : start;
    parser_unmark(reader, held + start, reader->held.size - start, reader->text);
    reader->has_text |= reader->held.size > start;
    buf_truncate(&reader->held, 0);
}

void parser_give_up(struct call_reader *reader)
{
    release_held(reader);
    pending_call_free(&reader->call);
    bool may_call = reader->rules.mix != MIX_NEVER && *reader->tags[TAG_OPEN];
    reader->phase = may_call ? READ_TEXT : READ_ONLY_TEXT;
}

bool parser_hold_between(struct call_reader *reader, char byte)
{
    buf_add(&reader->held, &byte, 1);
    if (reader->rules.only_one && reader->n_calls > 0 && !is_among(byte, BLANKS))
        reader->phase = READ_DONE;
    return reader->phase != READ_DONE;
}

void parser_track_json(struct pending_call *call, char byte)
{
    if (call->in_string) {
        call->in_string = call->is_escaped || byte != '"';
        call->is_escaped = !call->is_escaped && byte == '\\';
    } else {
        call->in_string = byte == '"';
        call->depth += is_among(byte, "{[") - is_among(byte, "}]");
    }
}

static void read_tag(struct call_reader *reader, int tag)
{
    const struct call_format *format = reader->rules.syntax.format;
    if ((reader->phase == READ_CALLS && format->read_tag(reader, tag)) ||
        reader->phase == READ_DONE)
        return;
    buf_add_string(&reader->held, reader->tags[tag]);
    if (tag != TAG_OPEN || reader->phase == READ_ONLY_TEXT) {
        parser_give_up(reader);
        return;
    }
    reader->phase = READ_CALLS;
    reader->start = reader->held.size;
    memset(reader->state, 0, format->state_size);
}

/* Blanks in text are held, so that those before a call are dropped. */
static void read_byte(struct call_reader *reader, char byte)
{
    if (reader->phase == READ_CALLS)
        reader->rules.syntax.format->read_byte(reader, byte);
    else if (parser_hold_between(reader, byte) &&
             (reader->phase == READ_ONLY_TEXT || !is_among(byte, BLANKS)))
        parser_give_up(reader);
}

/* Reads one tag or one byte, and returns its size; or 0 if the bytes may be the start of a tag. */
static size_t read_next(struct call_reader *reader, const char *bytes, size_t size, bool last)
{
    bool sees_tags = reader->phase != READ_ONLY_TEXT && !reader->call.in_string;
    for (int tag = 0; tag < N_TAGS && sees_tags; tag++) {
        size_t tag_size = strlen(reader->tags[tag]);
        if (tag_size == 0 || memcmp(bytes, reader->tags[tag], MIN(size, tag_size)) != 0)
            continue;
        if (size >= tag_size) {
            read_tag(reader, tag);
            return tag_size;
        }
        if (!last)
            return 0;
    }
    read_byte(reader, *bytes);
    return 1;
}

void call_reader_add(struct call_reader *reader, const char *bytes, size_t size, bool last,
                     struct buf *text, struct calls *deltas)
{
    struct buf *unread = &reader->unread;
    reader->text = text;
    reader->deltas = deltas;
    buf_add(unread, bytes, size);
    size_t at = 0;
    for (size_t n = 1; n > 0 && at < unread->size && reader->phase != READ_DONE; at += n)
        n = read_next(reader, unread->data + at, unread->size - at, last);
    buf_drop_front(unread, at);
    if (!last || reader->phase == READ_DONE)
        return;
    if (reader->call.has_begun)
        parser_end_call(reader);
    else if (reader->n_calls == 0 || strspn(buf_string(&reader->held), BLANKS) < reader->held.size)
        parser_give_up(reader);
}

const struct call_syntax *call_reader_syntax(const struct call_reader *reader)
{
    return &reader->rules.syntax;
}

bool call_reader_is_strict(const struct call_reader *reader, const char *name)
{
    return json_get_bool(reader->is_strict, name, false);
}

bool call_reader_is_streaming(const struct call_reader *reader)
{
    return reader->call.is_streaming;
}

void call_reader_unread(const struct call_reader *reader, struct buf *out)
{
    buf_add(out, reader->unread.data, reader->unread.size);
}

int call_reader_count(const struct call_reader *reader)
{
    return reader->n_calls;
}

bool call_reader_is_done(const struct call_reader *reader)
{
    return reader->phase == READ_DONE;
}

bool call_reader_opening(const struct call_reader *reader, struct buf *out)
{
    if (reader->phase != READ_CALLS || !*reader->tags[TAG_OPEN] || reader->n_calls > 0)
        return false;
    const char *held = buf_string(&reader->held);
    size_t start = strspn(held, BLANKS);
    buf_add(out, held + start, reader->held.size - start);
    call_reader_unread(reader, out);
    return true;
}
