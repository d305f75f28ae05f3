/*
 * Looking into values, as Jinja's sandbox does: `a.b` prefers a method to an item, `a['b']` an item
 * to a method, and what is missing is undefined. Only looking into the undefined fails.
 */
#pragma once

#include "libkv/jinja/value.h"

struct value access_attribute(struct vm *vm, struct value object, struct str *name);
struct value access_item(struct vm *vm, struct value object, struct value key);

/* Follows a filter's `attribute` argument, such as "function.name" or 0, if that is given. */
struct value access_path(struct vm *vm, struct value object, struct value path);
/* Likewise, but `otherwise`, if that is given, stands in for each step that is undefined. */
struct value access_path_or(struct vm *vm, struct value object, struct value path,
                            struct value otherwise);

/* object[start:stop:step]. Any of the three may be absent or none. */
struct value access_slice(struct vm *vm, struct value object, struct value start, struct value stop,
                          struct value step);
