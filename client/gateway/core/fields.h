/*
 * Typed access to the fields of a request's JSON body. Errors are sticky, so callers read every
 * field and check `has_failed` once. A null counts as absent. Every `name` must be a string
 * literal, since the failure keeps the pointer.
 */
#pragma once

#include "client/common/json.h"
#include "client/gateway/http/failure.h"

struct fields {
    struct json_object *body;
    bool has_failed;
    struct failure failure;
};

/* Parses the body, which must be UTF-8. Removes a byte-order mark from `text`. */
void fields_parse(struct fields *fields, struct buf *text);
void fields_free(struct fields *fields);

void fields_fail(struct fields *fields, enum fault fault, const char *name, const char *format, ...)
    PRINTF(4, 5);

/*
 * Looks up a field, or a nested one by a path such as "stream_options.include_usage". Returns NULL
 * if it is absent, or records an error if it has another type. json_type_double matches any number.
 */
struct json_object *fields_get(struct fields *fields, const char *name, enum json_type type);

bool fields_bool(struct fields *fields, const char *name, bool fallback);
int64_t fields_int(struct fields *fields, const char *name, int64_t min, int64_t max,
                   int64_t fallback);
const char *fields_string(struct fields *fields, const char *name, const char *fallback);

/* Rejects an unsupported field, unless it is absent, false, 0 or empty. */
void fields_refuse(struct fields *fields, const char *name, const char *advice);
