/* Conversions between msgpack on the wire and the daemon's own values. For any thread. */
#pragma once

#include "common/base/json.h"
#include "common/wire/writer.h"

/* The memory that convert_to_json would take. One byte on the wire can become hundreds. */
size_t convert_tree_bytes(const msgpack_object *value);

/* Adds to *n_values, and fails once that passes TREE_VALUES_MAX. The caller frees *out even after a
 * failure. */
int convert_to_json(const msgpack_object *value, struct json_object **out, int *n_values,
                    struct error *error);

void convert_from_json(struct writer *writer, const char *key, struct json_object *value);

/* Writes a path as text. A path may hold any bytes, so what is not UTF-8 is replaced. */
void convert_path(struct writer *writer, const char *key, const char *path);
