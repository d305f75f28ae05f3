/*
 * Attribute, item and slice access, as in Jinja's sandbox. `a.b` looks for a method before an item,
 * and `a['b']` for an item before a method. A missing attribute or item gives an undefined value,
 * and any access to an undefined value fails.
 */
#pragma once

#include "libkv/jinja/value.h"

struct value access_attribute(struct vm *vm, struct value object, struct str *name);
struct value access_item(struct vm *vm, struct value object, struct value key);

/*
 * Follows a filter's `attribute` argument, such as "function.name" or 0. Returns `object` itself if
 * `path` is absent or none.
 */
struct value access_path(struct vm *vm, struct value object, struct value path);
/* As access_path, but `otherwise`, unless absent or none, replaces each step that is undefined. */
struct value access_path_or(struct vm *vm, struct value object, struct value path,
                            struct value otherwise);

/* object[start:stop:step]. Any of the three bounds may be absent or none. */
struct value access_slice(struct vm *vm, struct value object, struct value start, struct value stop,
                          struct value step);
