/* A JSON Schema (2020-12) with its keywords checked and its references resolved. */
#pragma once

#include "common/base/buf.h"
#include "common/base/json.h"
#include "libkv/grammar/number.h"

enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8, /* any other number */
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_ANY = 127,
};

struct schemas {
    struct schema **items;
    size_t n, capacity;
};

struct count_range {
    uint32_t min, max;
};

/* A value must satisfy all the fields. A schema with `any_of` has no other constraint. */
struct schema {
    int index;
    unsigned types;
    unsigned hinted_types;      /* the types that its other keywords apply to */
    struct json_object *values; /* the array of allowed values (enum or const), or NULL */
    struct bound minimum, maximum;
    struct count_range length, n_items;
    struct schemas prefix_items, all_of, any_of;
    struct schema *items, *additional; /* NULL allows anything */
    struct json_object *properties;    /* maps names to schema indices; or NULL */
    struct json_object *required;      /* an array of names, or NULL */

    /* Used only while reading. `path` locates the schema for error messages. */
    struct json_object *source;
    char *path;
    int chain_depth; /* of the longest chain of all_of and any_of from here; 0 until known */
};

/*
 * Fills `out` with the root schema, at index 0, and every schema that it leads to. They borrow from
 * `json`. A keyword that is malformed or cannot be enforced gives -EINVAL, unless `ignored` is set,
 * in which case the keyword is named there and skipped.
 */
int schemas_read(struct json_object *json, struct buf *ignored, struct schemas *out,
                 struct error *error);
void schemas_free(struct schemas *all);

void schemas_add(struct schemas *list, struct schema *schema);

/* Keeps the stricter of two bounds. `sign` is 1 for lower bounds and -1 for upper bounds. */
void schema_tighten(struct bound *bound, struct bound other, int sign);

/* The schema of one member or item; NULL if any value is allowed. */
struct schema *schema_of_property(const struct schemas *all, const struct schema *schema,
                                  const char *name);

static inline struct schema *schema_of_item(const struct schema *schema, size_t index)
{
    return index < schema->prefix_items.n ? schema->prefix_items.items[index] : schema->items;
}
