#include "client/gateway/core/fields.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "client/gateway/http/server.h"
#include "common/base/alloc.h"
#include "common/base/encoding.h"

enum { VALUES_MAX = 1 << 19 };

void fields_parse(struct fields *fields, struct buf *text)
{
    *fields = (struct fields){0};
    ssize_t bad = encoding_check_utf8(text);
    if (bad >= 0) {
        fields_fail(fields, FAULT_INVALID, NULL, "the body is not UTF-8, at byte %zd", bad);
        return;
    }
    const struct json_limits limits = {
        .max_bytes = HTTP_BODY_MAX,
        .max_depth = JSON_DEPTH_MAX,
        .n_values_left = &(int64_t){VALUES_MAX},
        .object_surcharge = JSON_OBJECT_SURCHARGE,
    };
    struct error error;
    int r = json_parse_bounded(buf_string(text), text->size, &limits, &fields->body, &error);
    if (r == -E2BIG)
        fields_fail(fields, FAULT_TOO_LARGE, NULL,
                    "the body has over %d values, with an object counted as %d", VALUES_MAX,
                    1 + JSON_OBJECT_SURCHARGE);
    else if (r < 0)
        fields_fail(fields, FAULT_INVALID, NULL, "%s", error.message);
    else if (!json_object_is_type(fields->body, json_type_object))
        fields_fail(fields, FAULT_INVALID, NULL, "the body must be a JSON object");
}

void fields_free(struct fields *fields)
{
    json_object_put(TAKE(fields->body));
}

void fields_fail(struct fields *fields, enum fault fault, const char *name, const char *format, ...)
{
    if (fields->has_failed)
        return;
    char text[2 * sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    failure_set(&fields->failure, fault, "%s", text);
    fields->failure.field = name;
    fields->has_failed = true;
}

static struct json_object *look_up(struct fields *fields, const char *name)
{
    CLEANUP(freep) char *path = xstrdup(name);
    struct json_object *value = fields->body;
    for (char *rest = path; value && rest;) {
        if (!json_object_is_type(value, json_type_object) && rest != path)
            fields_fail(fields, FAULT_INVALID, name, "%.*s must be an object",
                        (int)(rest - path - 1), name);
        value = json_get(value, strsep(&rest, "."));
    }
    return value;
}

struct json_object *fields_get(struct fields *fields, const char *name, enum json_type type)
{
    static const char *const kinds[] = {
        [json_type_boolean] = "true or false", [json_type_double] = "a number",
        [json_type_object] = "an object",      [json_type_array] = "an array",
        [json_type_string] = "a string",
    };
    struct json_object *value = look_up(fields, name);
    if (!value || json_object_is_type(value, type) ||
        (type == json_type_double && json_is_number(value)))
        return value;
    fields_fail(fields, FAULT_INVALID, name, "%s must be %s", name, kinds[type]);
    return NULL;
}

bool fields_bool(struct fields *fields, const char *name, bool fallback)
{
    struct json_object *value = fields_get(fields, name, json_type_boolean);
    return value ? json_object_get_boolean(value) : fallback;
}

int64_t fields_int(struct fields *fields, const char *name, int64_t min, int64_t max,
                   int64_t fallback)
{
    struct json_object *value = look_up(fields, name);
    if (!value)
        return fallback;
    double number = json_is_number(value) ? json_object_get_double(value) : NAN;
    if (number == floor(number) && number >= (double)min && number <= (double)max)
        return json_object_get_int64(value);
    fields_fail(fields, FAULT_INVALID, name,
                "%s must be a whole number from %" PRId64 " to %" PRId64, name, min, max);
    return fallback;
}

const char *fields_string(struct fields *fields, const char *name, const char *fallback)
{
    return json_object_get_string(fields_get(fields, name, json_type_string)) ?: fallback;
}

void fields_refuse(struct fields *fields, const char *name, const char *advice)
{
    struct json_object *value = look_up(fields, name);
    bool is_object = json_object_is_type(value, json_type_object);
    if (json_object_get_boolean(value) || json_length(value) ||
        (is_object && json_object_object_length(value)))
        fields_fail(fields, FAULT_UNSUPPORTED, name, "%s is not supported; %s", name, advice);
}
