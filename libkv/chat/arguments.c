#include "libkv/chat/arguments.h"

#include <math.h>
#include <string.h>

#include "common/base/alloc.h"
#include "libkv/grammar/pointer.h"
#include "libkv/grammar/validate.h"

/* Deeper arguments stay text, so that their message fits within a frame's nesting limit. */
enum { DEPTH_MAX = 24 };

/* The most subschemas that are tried for one value. */
enum { SUBSCHEMAS_MAX = 64 };

static bool is_shallow(struct json_object *value, int depth_left)
{
    bool shallow = depth_left > 0;
    for (size_t i = 0; i < json_length(value); i++)
        shallow &= is_shallow(json_object_array_get_idx(value, i), depth_left - 1);
    if (json_object_is_type(value, json_type_object)) {
        json_object_object_foreach (value, name, member)
            shallow &= name && is_shallow(member, depth_left - 1);
    }
    return shallow;
}

struct json_object *arguments_parse(const char *text, size_t size, struct arguments_budget *budget)
{
    CLEANUP(json_object_putp) struct json_object *parsed = NULL;
    if (strspn(text, " \t\r\n") == size)
        return json_object_new_object();
    if (json_parse_embedded(text, size, &budget->n_values, &parsed, &(struct error){0}) < 0 ||
        !json_object_is_type(parsed, json_type_object) || !json_is_exact(parsed) ||
        !is_shallow(parsed, DEPTH_MAX))
        return NULL;
    return TAKE(parsed);
}

struct schema_walk {
    struct json_object *root; /* against which $ref is resolved */
    int64_t *work;
};

/* Whether `schema` names all the members of an object, or gives the items of an array. */
static bool describes(const struct schema_walk *walk, struct json_object *schema,
                      struct json_object *value)
{
    if (!json_object_is_type(value, json_type_object))
        return json_get(schema, "items") != NULL;
    struct json_object *properties = json_get(schema, "properties");
    json_object_object_foreach (value, name, member) {
        (void)member;
        if (!charge_name_lookup(walk->work, name) || !json_get(properties, name))
            return false;
    }
    return true;
}

/* Searches depth first, through $ref and allOf, anyOf or oneOf, for a schema of `value`. */
static struct json_object *find_subschema(const struct schema_walk *walk,
                                          struct json_object *schema, struct json_object *value,
                                          int *n_tried)
{
    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    struct json_object *found = NULL, *target, *reference = json_get(schema, "$ref");
    if (++*n_tried > SUBSCHEMAS_MAX || !schema ||
        (*walk->work -= 4 + json_object_get_string_len(reference)) <= 0)
        return NULL;
    if (describes(walk, schema, value))
        return schema;
    if (pointer_resolve(walk->root, json_get_string(schema, "$ref") ?: "", &target))
        found = find_subschema(walk, target, value, n_tried);
    for (size_t list = 0; list < ARRAY_SIZE(lists); list++) {
        struct json_object *branches = json_get(schema, lists[list]);
        for (size_t i = 0; !found && i < json_length(branches) && *n_tried < SUBSCHEMAS_MAX; i++)
            found = find_subschema(walk, json_object_array_get_idx(branches, i), value, n_tried);
    }
    return found;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static struct json_object *canonical(const struct schema_walk *walk, struct json_object *schema,
                                     struct json_object *value);

static struct json_object *canonical_object(const struct schema_walk *walk,
                                            struct json_object *schema, struct json_object *value)
{
    struct json_object *copy = json_object_new_object();
    struct json_object *properties = json_get(schema, "properties");
    struct json_object *additional = json_get(schema, "additionalProperties");
    if (json_object_is_type(properties, json_type_object) && *walk->work > 0) {
        json_object_object_foreach (properties, name, own)
            if (charge_name_lookup(walk->work, name) &&
                json_object_object_get_ex(value, name, NULL))
                json_object_object_add(copy, name, canonical(walk, own, json_get(value, name)));
    }
    CLEANUP(freep)
    const char **others = xcalloc(json_object_object_length(value) + 1, sizeof *others);
    size_t n = 0;
    json_object_object_foreach (value, key, member) {
        (void)member;
        if (!json_object_object_get_ex(copy, key, NULL))
            others[n++] = key;
    }
    qsort(others, n, sizeof *others, by_name);
    for (size_t i = 0; i < n; i++)
        json_object_object_add(copy, others[i],
                               canonical(walk, additional, json_get(value, others[i])));
    return copy;
}

static struct json_object *canonical(const struct schema_walk *walk, struct json_object *schema,
                                     struct json_object *value)
{
    if (json_object_is_type(value, json_type_double)) {
        double number = json_object_get_double(value);
        return number == floor(number) && fabs(number) < 0x1p63
                   ? json_object_new_int64((int64_t)number)
                   : json_object_new_double(number);
    }
    if (!json_object_is_type(value, json_type_object) &&
        !json_object_is_type(value, json_type_array))
        return json_object_get(value);
    schema = find_subschema(walk, schema, value, &(int){0}) ?: schema;
    if (json_object_is_type(value, json_type_object))
        return canonical_object(walk, schema, value);
    struct json_object *copy = json_object_new_array(), *items = json_get(schema, "items");
    for (size_t i = 0; i < json_length(value); i++)
        json_object_array_add(copy, canonical(walk, items, json_object_array_get_idx(value, i)));
    return copy;
}

struct json_object *arguments_canonical(struct json_object *value, struct json_object *schema,
                                        struct arguments_budget *budget)
{
    return canonical(&(struct schema_walk){schema, &budget->work}, schema, value);
}
