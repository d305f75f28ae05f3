/* Between the wire's values and JSON, in which messages are rendered and stored. */
#pragma once

#include "common/base/json.h"
#include "common/wire/writer.h"

/* The memory that convert_to_json would take: hundreds of bytes for what may be one on the wire. */
size_t convert_tree_bytes(const msgpack_object *value);

/* `n_values` counts towards a limit. On failure *out holds what was made so far. */
int convert_to_json(const msgpack_object *value, struct json_object **out, int *n_values,
                    struct error *error);

void convert_from_json(struct writer *writer, const char *key, struct json_object *value);
