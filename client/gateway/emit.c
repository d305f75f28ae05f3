#include "client/gateway/emit.h"

#include <inttypes.h>
#include <string.h>

#include "client/common/json.h"
#include "common/base/encoding.h"

/* No value ends with one of these. The space is that after an event's "data:". */
static void start_value(struct buf *out, const char *key)
{
    if (out->size && !strchr("{[: ", out->data[out->size - 1]))
        buf_add_string(out, ",");
    if (key)
        buf_printf(out, "\"%s\":", key);
}

static void emit_word(struct buf *out, const char *key, const char *word)
{
    start_value(out, key);
    buf_add_string(out, word);
}

void emit_object(struct buf *out, const char *key)
{
    emit_word(out, key, "{");
}

void emit_end_object(struct buf *out)
{
    buf_add_string(out, "}");
}

void emit_array(struct buf *out, const char *key)
{
    emit_word(out, key, "[");
}

void emit_end_array(struct buf *out)
{
    buf_add_string(out, "]");
}

void emit_null(struct buf *out, const char *key)
{
    emit_word(out, key, "null");
}

void emit_bool(struct buf *out, const char *key, bool value)
{
    emit_word(out, key, value ? "true" : "false");
}

void emit_int(struct buf *out, const char *key, int64_t value)
{
    start_value(out, key);
    buf_printf(out, "%" PRId64, value);
}

void emit_number(struct buf *out, const char *key, double value)
{
    start_value(out, key);
    size_t start = out->size;
    buf_printf(out, "%.9g", value);
    if (!strpbrk(out->data + start, ".e"))
        buf_add_string(out, ".0");
}

void emit_text(struct buf *out, const char *key, const char *text, size_t size)
{
    CLEANUP(buf_free) struct buf valid = {0};
    buf_add(&valid, text, size);
    encoding_mend_utf8(&valid);
    CLEANUP(json_object_putp)
    struct json_object *string = json_object_new_string_len(buf_string(&valid), (int)valid.size);
    start_value(out, key);
    json_format(out, string);
}

void emit_string(struct buf *out, const char *key, const char *text)
{
    if (text)
        emit_text(out, key, text, strlen(text));
    else
        emit_null(out, key);
}

void emit_value(struct buf *out, const char *key, const kvc_value *value)
{
    const char *text = kvc_value_string(value) ?: kvc_value_bytes(value);
    emit_text(out, key, text ?: "", text ? kvc_value_size(value) : 0);
}

void emit_items(struct buf *out, const char *key, const struct buf *items)
{
    emit_array(out, key);
    buf_add_string(out, buf_string(items));
    emit_end_array(out);
}

void emit_key(struct buf *out, const char *key)
{
    emit_string(out, NULL, key);
    buf_add_string(out, ":");
}
