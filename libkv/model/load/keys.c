#include "libkv/model/load/keys.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"

void key_fail(struct key_reader *reader, int code, const char *format, ...)
{
    if (reader->result < 0)
        return;
    char cause[sizeof reader->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    reader->result = error_set(reader->error, code, "%s: %s", reader->source, cause);
}

const char *key_name(const struct key_reader *reader, struct key key)
{
    return reader->gguf ? key.gguf : key.json;
}

/* JSON. */

struct json_object *key_json(const struct key_reader *reader, struct key key)
{
    if (!key.json)
        return NULL;
    if (key.json_section)
        return json_get(key_json(reader, JSON_KEY(key.json_section)), key.json);
    return json_get(reader->json, key.json);
}

static void fail_json(struct key_reader *reader, struct key key, const char *wanted)
{
    struct json_object *value = key_json(reader, key);
    if (value)
        key_fail(reader, EINVAL, "%s is %.64s, not %s", key.json, json_quote(value).text, wanted);
    else
        key_fail(reader, EINVAL, "%s is missing", key.json);
}

static bool is_in_range(struct json_object *value, double min, double max)
{
    double number = json_object_get_double(value);
    return json_is_number(value) && number >= min && number <= max;
}

static double read_json_number(struct key_reader *reader, struct key key, double fallback,
                               double min, double max)
{
    struct json_object *value = key_json(reader, key);
    if (is_in_range(value, min, max))
        return json_object_get_double(value);
    if (!value && !isnan(fallback))
        return fallback;
    CLEANUP(freep) char *wanted = xasprintf("a number from %g to %g", min, max);
    fail_json(reader, key, wanted);
    return min;
}

bool key_list(struct key_reader *reader, struct key key, int n, double min, double max, float *out)
{
    struct json_object *list = key_json(reader, key);
    bool is_valid = json_object_is_type(list, json_type_array) && json_length(list) == (size_t)n;
    for (int i = 0; is_valid && i < n; i++)
        is_valid = is_in_range(json_object_array_get_idx(list, i), min, max);
    for (int i = 0; is_valid && i < n; i++)
        out[i] = (float)json_object_get_double(json_object_array_get_idx(list, i));
    if (list && !is_valid) {
        CLEANUP(freep) char *wanted = xasprintf("a list of %d numbers from %g to %g", n, min, max);
        fail_json(reader, key, wanted);
    }
    return is_valid;
}

static bool is_neutral(struct json_object *value, double neutral)
{
    switch (json_object_get_type(value)) {
    case json_type_null:
        return true;
    case json_type_array:
        return json_length(value) == 0;
    case json_type_object:
        return json_object_object_length(value) == 0;
    case json_type_string:
        return false;
    default:
        return json_object_get_double(value) == neutral;
    }
}

/* GGUF. */

static struct gguf_reader start_gguf(const struct key_reader *reader, struct error *cause)
{
    return (struct gguf_reader){reader->gguf, reader->gguf_prefix, .error = cause};
}

static void finish_gguf(struct key_reader *reader, const struct gguf_reader *gguf)
{
    if (gguf->result < 0)
        key_fail(reader, -gguf->result, "%s", gguf->error->message);
}

/* The names that were read are kept end to end, each with its NUL. */
static bool was_read(const struct key_reader *reader, const char *name)
{
    const struct buf *names = reader->gguf_names_read;
    for (size_t at = 0; names && at < names->size; at += strlen(names->data + at) + 1)
        if (strcmp(names->data + at, name) == 0)
            return true;
    return false;
}

static double read_gguf_number(struct key_reader *reader, const char *name, double fallback,
                               double min, double max)
{
    if (reader->gguf_names_read && !was_read(reader, name))
        buf_add(reader->gguf_names_read, name, strlen(name) + 1);
    struct gguf_reader gguf = start_gguf(reader, &(struct error){0});
    double number = gguf_number(&gguf, name, fallback, min, max);
    finish_gguf(reader, &gguf);
    if (!isnan(number))
        return number;
    key_fail(reader, EINVAL, "%s.%s is missing", reader->gguf_prefix, name);
    return min;
}

static int read_uniform_count(struct key_reader *reader, struct key key, struct gguf_array counts,
                              int max)
{
    double first = gguf_next_number(&counts);
    while (first == 0 && key.skips_zeros && counts.n > 0)
        first = gguf_next_number(&counts);
    bool is_valid = first >= 1 && first <= max;
    while (counts.n > 0) {
        double count = gguf_next_number(&counts);
        is_valid &= count == first || (count == 0 && key.skips_zeros);
    }
    if (!is_valid)
        key_fail(reader, ENOTSUP, "%s.%s is not one number from 1 to %d for all layers",
                 reader->gguf_prefix, key.gguf, max);
    return is_valid ? (int)first : 1;
}

/* Either format. */

double key_number(struct key_reader *reader, struct key key, double fallback, double min,
                  double max)
{
    if (!key_name(reader, key))
        return fallback;
    return reader->gguf ? read_gguf_number(reader, key.gguf, fallback, min, max)
                        : read_json_number(reader, key, fallback, min, max);
}

/* Empty unless the key is a list in a GGUF file. */
static struct gguf_array gguf_list(const struct key_reader *reader, struct key key)
{
    struct gguf_reader probe = start_gguf(reader, &(struct error){0});
    return reader->gguf && key.gguf ? gguf_numbers(&probe, key.gguf) : (struct gguf_array){0};
}

int key_count(struct key_reader *reader, struct key key, double fallback, int max)
{
    struct gguf_array counts = gguf_list(reader, key);
    return counts.n > 0 ? read_uniform_count(reader, key, counts, max)
                        : (int)key_number(reader, key, fallback, 1, max);
}

bool key_is_gguf_list(const struct key_reader *reader, struct key key)
{
    return gguf_list(reader, key).n > 0;
}

double key_layer_number(struct key_reader *reader, struct key key, int layer, double fallback,
                        double min, double max)
{
    struct gguf_array list = gguf_list(reader, key);
    if (list.n == 0)
        return key_number(reader, key, fallback, min, max);
    double number = NAN;
    for (int i = 0; i <= layer; i++)
        number = list.n > 0 ? gguf_next_number(&list) : NAN;
    if (number >= min && number <= max)
        return number;
    key_fail(reader, EINVAL, "%s.%s has no number from %g to %g for layer %d", reader->gguf_prefix,
             key.gguf, min, max, layer);
    return min;
}

bool key_flag(struct key_reader *reader, struct key key, bool fallback)
{
    if (reader->gguf)
        return key_number(reader, key, fallback, 0, 1) != 0;
    struct json_object *value = key_json(reader, key);
    if (json_object_is_type(value, json_type_boolean))
        return json_object_get_boolean(value);
    if (value)
        fail_json(reader, key, "true or false");
    return fallback;
}

const char *key_string(struct key_reader *reader, struct key key, const char *fallback)
{
    if (reader->gguf && key.gguf) {
        struct gguf_reader gguf = start_gguf(reader, &(struct error){0});
        const char *string = gguf_string(&gguf, key.gguf, NULL);
        finish_gguf(reader, &gguf);
        return string ?: fallback;
    }
    struct json_object *value = key_json(reader, key);
    if (json_object_is_type(value, json_type_string))
        return json_object_get_string(value);
    if (value)
        fail_json(reader, key, "a string");
    return fallback;
}

void key_refuse(struct key_reader *reader, const struct unsupported_key *keys, size_t n)
{
    for (const struct unsupported_key *key = keys; key < keys + n; key++) {
        struct json_object *value = key_json(reader, JSON_KEY(key->json));
        if (!is_neutral(value, key->neutral))
            key_fail(reader, EINVAL,
                     "%s is %.64s, which is not supported; remove it to run without it", key->json,
                     json_quote(value).text);

        if (!reader->gguf || !key->gguf || was_read(reader, key->gguf))
            continue;
        double number = read_gguf_number(reader, key->gguf, key->neutral, -INFINITY, INFINITY);
        if (number != key->neutral)
            key_fail(reader, ENOTSUP,
                     "%s.%s is %g, which is not supported; use a file without that key",
                     reader->gguf_prefix, key->gguf, number);
    }
}
