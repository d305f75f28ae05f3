/* Conversions between JSON and libkvclient's requests and values. */
#pragma once

#include "client/lib/kvclient.h"

#include "client/common/output.h"
#include "common/base/json.h"

void json_add_to_request(kvc_request *request, const char *key, struct json_object *value);

/* Adds each member of the object to the map that is open. */
void json_add_members(kvc_request *request, struct json_object *object);

/* The caller owns the result. An event loses its `id` and `event`; binary data becomes null. */
struct json_object *json_from_value(const kvc_value *value);
struct json_object *json_from_event(const kvc_event *event);
struct json_object *json_from_buf(const struct buf *text);

/* A kvc_visitor that adds each value to a JSON array. */
int json_collect(const kvc_value *value, void *array);

/* Writes a string or binary value as a JSON string. Any other value is written as "". */
void json_write_kvc_text(struct json_writer *writer, const char *key, const kvc_value *value);

/* These print one line, and return an exit status. */
int json_print_event(const kvc_event *event);
int json_print(struct json_object *value);
