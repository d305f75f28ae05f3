/* Resolves JSON Pointers in the URI fragments of `$ref`, such as "#/$defs/a~1b%20c". */
#pragma once

#include "common/base/json.h"

/* False if the reference is to another document, or its target is missing. *out is borrowed. */
bool pointer_resolve(struct json_object *root, const char *reference, struct json_object **out);
