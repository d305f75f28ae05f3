#include "libkv/chat/call_reader.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/random.h"

#define BLANKS " \t\r\n"

enum state {
    IN_TEXT,
    IN_GROUP, /* after an opening tag, and between its calls */
    IN_OBJECT,
    IN_NAME, /* This and the next two are the parts of a call that is no JSON object. */
    IN_ID,
    AT_ARGUMENTS,
    IN_PLAIN, /* text in which no call can start */
    DONE,
};

/* One JSON object, of which only the outermost members are told apart. Offsets are in `held`. */
struct object {
    int depth;
    bool in_string, escaped;
    enum { KEY_PENDING, KEY_NAME, KEY_ARGUMENTS, KEY_OTHER } key;
    size_t start; /* of the key or the value */
    bool has_value, has_strange_key, has_begun, streams;
    char *name;
    struct buf arguments; /* that could not be streamed */
};

struct call_reader {
    struct call_rules rules;
    const char *tags[N_TAGS];
    enum state state;
    struct buf unread; /* It may be the start of a tag. */
    struct buf held;   /* It is text, unless a call follows. */
    struct object object;
    int n_calls;
    bool has_text, group_has_call;

    struct buf *text; /* during call_reader_add */
    struct calls *pieces;
};

struct call_reader *call_reader_new(const struct call_rules *rules)
{
    struct call_reader reader = {
        .rules = *rules,
        .state = rules->syntax.form == CALL_LLAMA ? IN_GROUP : IN_TEXT,
    };
    for (int tag = 0; tag < N_TAGS; tag++)
        reader.tags[tag] = call_tag(&rules->syntax, tag);
    return xmemdup(&reader, sizeof reader);
}

static void object_free(struct object *object)
{
    free(object->name);
    buf_free(&object->arguments);
    *object = (struct object){0};
}

void call_reader_free(struct call_reader *reader)
{
    if (!reader)
        return;
    json_object_put(reader->rules.names);
    buf_free(&reader->unread);
    buf_free(&reader->held);
    object_free(&reader->object);
    free(reader);
}

static bool is_among(char byte, const char *set)
{
    return byte && strchr(set, byte);
}

/* Marks are spelt out again. */
static void spell(const struct call_reader *r, const char *bytes, size_t size, struct buf *out)
{
    for (size_t i = 0; i < size; i++) {
        int tag = call_tag_of_mark(bytes[i]);
        if (tag >= 0)
            buf_add_string(out, call_tag_spelling(r->rules.syntax.form, tag));
        else
            buf_add(out, &bytes[i], 1);
    }
}

static void release(struct call_reader *r)
{
    const char *held = buf_string(&r->held);
    bool is_markup = r->rules.mix == MIX_NO_TEXT || (r->rules.mix == MIX_NEVER && r->n_calls > 0);
    size_t start = r->n_calls > 0 && !r->has_text ? strspn(held, BLANKS) : 0;
    start = is_markup ? r->held.size : start;
    spell(r, held + start, r->held.size - start, r->text);
    r->has_text |= r->held.size > start;
    buf_truncate(&r->held, 0);
}

/* What is held has turned out to be text. */
static void give_up(struct call_reader *r)
{
    release(r);
    object_free(&r->object);
    r->state = r->rules.mix == MIX_NEVER || r->rules.syntax.form == CALL_LLAMA ? IN_PLAIN : IN_TEXT;
}

static struct buf *arguments_out(struct call_reader *r)
{
    return &calls_at(r->pieces, r->n_calls - 1)->arguments;
}

static void begin_call(struct call_reader *r)
{
    struct call *call = calls_at(r->pieces, r->n_calls);
    call->id = call_id_from(random_at(r->rules.seed, r->n_calls++));
    call->name = xstrdup(r->object.name);
    r->object.has_begun = r->group_has_call = true;
}

/* Without tags, only a tool's name and arguments set a call apart from any other JSON. */
static bool is_bare(const struct call_reader *r)
{
    return !*r->tags[TAG_OPEN];
}

/* Tags then part a call's name from its arguments, and no object holds the two. */
static bool has_parts(const struct call_reader *r)
{
    return *r->tags[TAG_ARGUMENTS];
}

static void end_object(struct call_reader *r)
{
    struct object *object = &r->object;
    const char *arguments = buf_string(&object->arguments);
    bool may_lack_arguments = !is_bare(r) && !object->has_strange_key;
    if (object->name && !object->has_begun && (*arguments || may_lack_arguments)) {
        begin_call(r);
        buf_add_string(arguments_out(r),
                       *arguments && strcmp(arguments, "null") != 0 ? arguments : "{}");
    }
    if (object->has_begun) {
        buf_truncate(&r->held, 0);
        r->state = r->rules.only_one && !*r->tags[TAG_CLOSE] ? DONE
                   : has_parts(r)                            ? IN_TEXT
                                                             : IN_GROUP;
        object_free(object);
    } else {
        give_up(r);
    }
}

static void drop_object(struct call_reader *r)
{
    free(TAKE(r->object.name));
    end_object(r);
}

/* The key or the value that ends here, without blanks. If it is a JSON string, gives its text. */
static bool read_part(const struct call_reader *r, size_t end, struct buf *out)
{
    const char *held = r->held.data;
    size_t start = r->object.start;
    while (start < end && is_among(held[start], BLANKS))
        start++;
    while (start < end && is_among(held[end - 1], BLANKS))
        end--;
    spell(r, held + start, end - start, out);
    CLEANUP(json_object_putp) struct json_object *json = NULL;
    if (*buf_string(out) != '"' || json_parse(out->data, out->size, &json, &(struct error){0}) < 0)
        return false;
    buf_truncate(out, 0);
    buf_add_string(out, json_object_get_string(json));
    return true;
}

static void end_key(struct call_reader *r, size_t end)
{
    CLEANUP(buf_free) struct buf text = {0};
    const char *key = read_part(r, end, &text) ? buf_string(&text) : "";
    r->object.key = strcmp(key, "name") == 0 ? KEY_NAME
                    : strcmp(key, "arguments") == 0 || strcmp(key, "parameters") == 0
                        ? KEY_ARGUMENTS
                        : KEY_OTHER;
    r->object.has_strange_key |=
        r->object.key == KEY_OTHER && strcmp(key, "type") != 0 && strcmp(key, "id") != 0;
    if (r->object.has_strange_key && is_bare(r) && !r->object.has_begun)
        drop_object(r);
}

static void end_value(struct call_reader *r, size_t end)
{
    struct object *object = &r->object;
    CLEANUP(buf_free) struct buf text = {0};
    if (object->key == KEY_ARGUMENTS && !object->has_begun) {
        buf_truncate(&object->arguments, 0);
        read_part(r, end, &object->arguments);
    } else if (object->key == KEY_NAME && !object->name) {
        if (!read_part(r, end, &text) || text.size == 0 ||
            (is_bare(r) && !json_object_object_get_ex(r->rules.names, text.data, NULL))) {
            drop_object(r);
            return;
        }
        object->name = TAKE(text.data);
    }
    object->key = KEY_PENDING;
    object->has_value = false;
}

/* A byte of the object's own, outside any string or inner value. It is the last that is held. */
static void read_outermost(struct call_reader *r, char byte)
{
    struct object *object = &r->object;
    bool ends_key = byte == ':' && object->key == KEY_PENDING;
    if (ends_key || is_among(byte, ",}]")) {
        (ends_key ? end_key : end_value)(r, r->held.size - 1);
        object->start = r->held.size;
    } else if (object->key != KEY_PENDING && !object->has_value && !is_among(byte, BLANKS)) {
        object->has_value = true;
        object->streams =
            byte == '{' && object->key == KEY_ARGUMENTS && object->name && !object->has_begun;
        if (object->streams)
            begin_call(r);
    }
}

static void read_object(struct call_reader *r, char byte)
{
    struct object *object = &r->object;
    buf_add(&r->held, &byte, 1);
    if (object->depth == 1 && !object->in_string)
        read_outermost(r, byte);
    if (r->state != IN_OBJECT)
        return;
    if (object->streams)
        spell(r, &byte, 1, arguments_out(r));

    if (object->in_string) {
        object->in_string = object->escaped || byte != '"';
        object->escaped = !object->escaped && byte == '\\';
    } else {
        object->in_string = byte == '"';
        object->depth += is_among(byte, "{[") - is_among(byte, "}]");
        object->streams &= object->depth > 1;
    }
    if (object->depth == (has_parts(r) ? 1 : 0))
        end_object(r);
}

/* Returns whether the tag leads from one part of a call to the next. */
static bool pass_part(struct call_reader *r, int tag)
{
    if (r->state == IN_NAME && (tag == TAG_ID || tag == TAG_ARGUMENTS)) {
        CLEANUP(buf_free) struct buf name = {0};
        spell(r, r->held.data + r->object.start, r->held.size - r->object.start, &name);
        bool is_word = name.size > 0 && strcspn(name.data, BLANKS) == name.size;
        if (!is_word && !json_object_object_get_ex(r->rules.names, buf_string(&name), NULL))
            return false;
        r->object.name = TAKE(name.data);
    } else if (r->state != IN_ID || tag != TAG_ARGUMENTS) {
        return false;
    }
    buf_add_string(&r->held, r->tags[tag]);
    r->state = tag == TAG_ID ? IN_ID : AT_ARGUMENTS;
    return true;
}

/* Arguments are read as the member of an object that ends with them. */
static void read_parts(struct call_reader *r, char byte)
{
    if (r->state == AT_ARGUMENTS && byte == '{') {
        r->state = IN_OBJECT;
        r->object = (struct object){.depth = 1, .key = KEY_ARGUMENTS, .name = r->object.name};
        read_object(r, byte);
        return;
    }
    buf_add(&r->held, &byte, 1);
    if (r->state == AT_ARGUMENTS && !is_among(byte, BLANKS))
        give_up(r);
}

static bool is_in_parts(const struct call_reader *r)
{
    return r->state == IN_NAME || r->state == IN_ID || r->state == AT_ARGUMENTS;
}

static void read_tag(struct call_reader *r, int tag)
{
    if (pass_part(r, tag))
        return;
    if (is_in_parts(r))
        give_up(r);
    if (r->state == IN_OBJECT) { /* It lacks a closing brace. */
        end_value(r, r->held.size);
        if (r->state == IN_OBJECT)
            end_object(r);
    }
    if (r->state == IN_GROUP && r->group_has_call) {
        buf_truncate(&r->held, 0);
        r->state = r->rules.only_one ? DONE : IN_TEXT;
        if (tag == TAG_CLOSE)
            return;
    }
    if (r->state == DONE)
        return;
    buf_add_string(&r->held, r->tags[tag]);
    if (tag != TAG_OPEN || r->state == IN_PLAIN) {
        give_up(r);
    } else {
        r->state = has_parts(r) ? IN_NAME : IN_GROUP;
        r->object.start = r->held.size;
        r->group_has_call = false;
    }
}

static void read_byte(struct call_reader *r, char byte)
{
    if (r->state == IN_OBJECT || is_in_parts(r)) {
        (r->state == IN_OBJECT ? read_object : read_parts)(r, byte);
        return;
    }
    bool in_group = r->state == IN_GROUP;
    buf_add(&r->held, &byte, 1);
    if (r->rules.only_one && r->n_calls > 0 && !is_among(byte, BLANKS)) {
        r->state = DONE;
    } else if (in_group && byte == '{') {
        r->state = IN_OBJECT;
        r->object = (struct object){.depth = 1, .start = r->held.size};
    } else if (in_group && r->group_has_call && is_among(byte, "],;")) {
        buf_truncate(&r->held, 0);
    } else if (r->state == IN_PLAIN || !is_among(byte, in_group ? "[" BLANKS : BLANKS)) {
        give_up(r);
    }
}

/* Returns how many bytes it took: none if they may be the start of a tag. */
static size_t read_some(struct call_reader *r, const char *bytes, size_t size, bool last)
{
    bool sees_tags = r->state != IN_PLAIN && !r->object.in_string;
    for (int tag = 0; tag < N_TAGS && sees_tags; tag++) {
        size_t tag_size = strlen(r->tags[tag]);
        if (tag_size == 0 || memcmp(bytes, r->tags[tag], MIN(size, tag_size)) != 0)
            continue;
        if (size >= tag_size) {
            read_tag(r, tag);
            return tag_size;
        }
        if (!last)
            return 0;
    }
    read_byte(r, *bytes);
    return 1;
}

void call_reader_add(struct call_reader *r, const char *bytes, size_t size, bool last,
                     struct buf *text, struct calls *pieces)
{
    r->text = text;
    r->pieces = pieces;
    buf_add(&r->unread, bytes, size);
    size_t at = 0;
    for (size_t n = 1; n > 0 && at < r->unread.size && r->state != DONE; at += n)
        n = read_some(r, r->unread.data + at, r->unread.size - at, last);
    buf_drop_front(&r->unread, at);
    if (!last || r->state == DONE)
        return;
    if (r->state == IN_OBJECT)
        drop_object(r);
    else if (r->n_calls == 0 || strspn(buf_string(&r->held), BLANKS) < r->held.size)
        release(r);
}

const struct call_rules *call_reader_rules(const struct call_reader *reader)
{
    return &reader->rules;
}

bool call_reader_is_streaming(const struct call_reader *reader)
{
    return reader->object.streams;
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
    return reader->state == DONE;
}

bool call_reader_opening(const struct call_reader *r, struct buf *out)
{
    bool is_open = r->state == IN_GROUP || r->state == IN_OBJECT || is_in_parts(r);
    if (!is_open || is_bare(r) || r->n_calls > 0)
        return false;
    size_t start = strspn(buf_string(&r->held), BLANKS);
    buf_add(out, r->held.data + start, r->held.size - start);
    call_reader_unread(r, out);
    return true;
}
