/*
 * Reads the fields of a request's JSON body. The first fault is kept and the rest are ignored, so
 * callers read on and check once. Null is as good as absent. Every `name` is a literal.
 */
#pragma once

#include "client/common/json.h"
#include "client/gateway/http/failure.h"

struct fields {
    struct json_object *body;
    bool has_failed;
    struct failure failure;
};

/* Converts `text` to UTF-8 if need be. */
void fields_parse(struct fields *fields, struct buf *text);
void fields_free(struct fields *fields);

void fields_fail(struct fields *fields, enum fault fault, const char *name, const char *format, ...)
    PRINTF(4, 5);

/*
 * A field of the body, or with a name such as "stream_options.include_usage", of an object in it.
 * NULL if it is absent, or fails for having another type. Any number counts as a double.
 */
struct json_object *fields_get(struct fields *fields, const char *name, enum json_type type);

bool fields_bool(struct fields *fields, const char *name, bool fallback);
int64_t fields_int(struct fields *fields, const char *name, int64_t min, int64_t max,
                   int64_t fallback);
const char *fields_string(struct fields *fields, const char *name, const char *fallback);

/* Fails if the field says anything: if it is there, and is not false, 0 or empty. */
void fields_refuse(struct fields *fields, const char *name, const char *advice);
