#include "libkv/model/load/reader.h"

double reader_number(struct json_reader *reader, const struct json_object *object, const char *key,
                     double fallback, double min, double max)
{
    struct json_object *value = json_get(object, key);
    double number = json_object_get_double(value);
    if (!value && !isnan(fallback))
        return fallback;
    if (!value)
        READER_FAIL(reader, "%s is missing", key);
    else if (!json_is_number(value) || !(number >= min && number <= max))
        READER_FAIL(reader, "%s is %s, not a number from %g to %g", key,
                    json_object_to_json_string(value), min, max);
    else
        return number;
    return min;
}

bool reader_flag(struct json_reader *reader, const struct json_object *object, const char *key,
                 bool fallback)
{
    struct json_object *value = json_get(object, key);
    if (value && !json_object_is_type(value, json_type_boolean))
        READER_FAIL(reader, "%s is %s, not true or false", key, json_object_to_json_string(value));
    return json_get_bool(object, key, fallback);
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

void reader_refuse(struct json_reader *reader, const struct json_object *object,
                   const struct unsupported_key *keys, size_t n)
{
    for (const struct unsupported_key *key = keys; key < keys + n; key++) {
        struct json_object *value = json_get(object, key->name);
        if (!is_neutral(value, key->neutral))
            READER_FAIL(reader, "%s is %.64s, which is not supported; remove it to run without it",
                        key->name, json_object_to_json_string(value));
    }
}
