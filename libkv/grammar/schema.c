#include "libkv/grammar/schema.h"

#include <errno.h>
#include <json-c/linkhash.h>
#include <math.h>
#include <string.h>

#include "common/base/alloc.h"
#include "libkv/grammar/pointer.h"

enum { SCHEMAS_MAX = 1 << 15, CHAIN_DEPTH_MAX = 32, IGNORED_BYTES_MAX = 200 };

struct reader {
    struct json_object *root;
    struct schemas *all;
    struct lh_table *known; /* maps JSON objects to their schemas */
    struct buf *ignored;
    struct error *error;

    /* The keyword being read. */
    struct schema *schema;
    const char *keyword;
    struct json_object *value;
};

void schemas_add(struct schemas *list, struct schema *schema)
{
    GROW(list->items, list->capacity, list->n + 1);
    list->items[list->n++] = schema;
}

void schemas_free(struct schemas *all)
{
    for (size_t i = 0; i < all->n; i++) {
        struct schema *schema = all->items[i];
        json_object_put(schema->values);
        json_object_put(schema->properties);
        free(schema->prefix_items.items);
        free(schema->all_of.items);
        free(schema->any_of.items);
        free(schema->path);
        free(schema);
    }
    free(all->items);
    *all = (struct schemas){0};
}

struct schema *schema_of_property(const struct schemas *all, const struct schema *schema,
                                  const char *name)
{
    struct json_object *index = json_get(schema->properties, name);
    return index ? all->items[json_object_get_int(index)] : schema->additional;
}

/* A schema that allows anything. Takes ownership of `path`. */
static struct schema *schema_new(struct schemas *all, char *path)
{
    struct schema *schema = xmalloc(sizeof *schema);
    *schema = (struct schema){
        .index = (int)all->n,
        .types = TYPE_ANY,
        .minimum.value = -INFINITY,
        .maximum.value = INFINITY,
        .length.max = UINT32_MAX,
        .n_items.max = UINT32_MAX,
        .path = path,
    };
    schemas_add(all, schema);
    return schema;
}

/* Adds an empty schema to the current schema's `all_of`, for a keyword that needs its own. */
static struct schema *add_condition(struct reader *r)
{
    struct schema *condition = schema_new(r->all, xstrdup(r->schema->path));
    schemas_add(&r->schema->all_of, condition);
    return condition;
}

static int refuse(const struct reader *r, const char *problem)
{
    return error_set(r->error, EINVAL, "'%.64s' at %s %s", r->keyword, r->schema->path, problem);
}

#define REQUIRE(r, condition, what) ((condition) ? 0 : refuse(r, "must be " what))

/*
 * Finds or creates the schema for `json`. Its keywords are read later, so that a long chain of
 * references needs no recursion. Takes ownership of `path`.
 */
static int schema_for(struct reader *r, struct json_object *json, char *path, struct schema **out)
{
    CLEANUP(freep) char *owned = path;
    if (!json_object_is_type(json, json_type_object) &&
        !json_object_is_type(json, json_type_boolean))
        return error_set(r->error, EINVAL, "%s must be a schema: an object, true or false", path);
    if (r->all->n >= SCHEMAS_MAX)
        return error_set(r->error, E2BIG, "it has over %d parts", SCHEMAS_MAX);
    void *known;
    if (lh_table_lookup_ex(r->known, json, &known)) {
        *out = known;
        return 0;
    }
    *out = schema_new(r->all, TAKE(owned));
    (*out)->source = json;
    lh_table_insert(r->known, json, *out);
    return 0;
}

static int read_one(struct reader *r, struct schema **out)
{
    return schema_for(r, r->value, xasprintf("%.200s/%s", r->schema->path, r->keyword), out);
}

static int read_list(struct reader *r, struct schemas *out)
{
    int result = REQUIRE(r, json_length(r->value) > 0, "an array of schemas");
    for (size_t i = 0; result >= 0 && i < json_length(r->value); i++) {
        struct schema *schema;
        char *path = xasprintf("%.200s/%s/%zu", r->schema->path, r->keyword, i);
        if ((result = schema_for(r, json_object_array_get_idx(r->value, i), path, &schema)) >= 0)
            schemas_add(out, schema);
    }
    return result;
}

static int read_type(struct reader *r)
{
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
                 {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                 {"object", TYPE_OBJECT}};
    size_t n = json_length(r->value);
    unsigned types = 0;
    for (size_t i = 0; i < MAX(n, 1); i++) {
        struct json_object *name = n ? json_object_array_get_idx(r->value, i) : r->value;
        size_t known = 0;
        while (known < ARRAY_SIZE(names) &&
               strcmp(json_object_get_string(name) ?: "", names[known].name) != 0)
            known++;
        if (known == ARRAY_SIZE(names))
            return refuse(r, "must name null, boolean, integer, number, string, array or object");
        types |= names[known].types;
    }
    r->schema->types = types;
    return 0;
}

#define INEXACT "holds a number that is not finite, or an integer of over 64 bits"

static int read_enum(struct reader *r)
{
    if (!json_object_is_type(r->value, json_type_array))
        return refuse(r, "must be an array");
    if (!json_is_exact(r->value))
        return refuse(r, INEXACT);
    add_condition(r)->values = json_object_get(r->value);
    return 0;
}

static int read_const(struct reader *r)
{
    if (!json_is_exact(r->value))
        return refuse(r, INEXACT);
    struct json_object *values = add_condition(r)->values = json_object_new_array();
    json_object_array_add(values, json_object_get(r->value));
    return 0;
}

void schema_tighten(struct bound *bound, struct bound other, int sign)
{
    if (sign * other.value > sign * bound->value ||
        (other.value == bound->value && other.exclusive))
        *bound = other;
}

static int read_bound(struct reader *r)
{
    if (!json_is_number(r->value) || isnan(json_number(r->value)))
        return refuse(r, "must be a number");
    int sign = strcasestr(r->keyword, "minimum") ? 1 : -1;
    struct bound bound = {json_number(r->value), strstr(r->keyword, "exclusive") != NULL};
    /* A hugely negative minimum or positive maximum may be clamped, which narrows the range. */
    if (sign * bound.value > 0 && !json_is_exact(r->value))
        return refuse(r, INEXACT);
    schema_tighten(sign > 0 ? &r->schema->minimum : &r->schema->maximum, bound, sign);
    return 0;
}

static int read_count(struct reader *r)
{
    long double count = json_number(r->value);
    if (!json_is_number(r->value) || count < 0 || count != floorl(count))
        return refuse(r, "must be a whole number from 0");
    struct count_range *range =
        strstr(r->keyword, "Length") ? &r->schema->length : &r->schema->n_items;
    uint32_t *limit = strstr(r->keyword, "min") ? &range->min : &range->max;
    *limit = (uint32_t)fminl(count, UINT32_MAX);
    return 0;
}

static int read_prefix_items(struct reader *r)
{
    if (r->schema->prefix_items.n > 0)
        return refuse(r, "gives the positions a second time");
    return read_list(r, &r->schema->prefix_items);
}

/* Up to draft 7, a tuple is an array of `items`, and `additionalItems` follow it. */
static int read_items(struct reader *r)
{
    return json_object_is_type(r->value, json_type_array) ? read_prefix_items(r)
                                                          : read_one(r, &r->schema->items);
}

static int read_additional_items(struct reader *r)
{
    bool is_tuple = json_object_is_type(json_get(r->schema->source, "items"), json_type_array);
    return is_tuple ? read_one(r, &r->schema->items) : 0;
}

static int read_properties(struct reader *r)
{
    if (!json_object_is_type(r->value, json_type_object))
        return refuse(r, "must be an object");
    r->schema->properties = json_object_new_object();
    json_object_object_foreach (r->value, name, json) {
        struct schema *schema;
        int result = schema_for(
            r, json, xasprintf("%.200s/properties/%.64s", r->schema->path, name), &schema);
        if (result < 0)
            return result;
        json_object_object_add(r->schema->properties, name, json_object_new_int(schema->index));
    }
    return 0;
}

static int read_required(struct reader *r)
{
    bool are_names = json_object_is_type(r->value, json_type_array);
    for (size_t i = 0; i < json_length(r->value); i++) {
        struct json_object *name = json_object_array_get_idx(r->value, i);
        are_names &=
            json_object_is_type(name, json_type_string) &&
            strlen(json_object_get_string(name)) == (size_t)json_object_get_string_len(name);
    }
    r->schema->required = are_names ? r->value : NULL;
    return REQUIRE(r, are_names, "an array of names");
}

static int read_additional(struct reader *r)
{
    return read_one(r, &r->schema->additional);
}

static int read_all_of(struct reader *r)
{
    return read_list(r, &r->schema->all_of);
}

static int read_any_of(struct reader *r)
{
    return json_length(r->value) == 1 ? read_all_of(r) : read_list(r, &add_condition(r)->any_of);
}

static int read_reference(struct reader *r)
{
    const char *reference = json_get_string(r->schema->source, r->keyword);
    struct json_object *target;
    struct schema *schema;
    if (!reference || !pointer_resolve(r->root, reference, &target))
        return refuse(r, "must point to a part of this schema, as \"#/$defs/NAME\" does");
    int result = schema_for(r, target, xasprintf("%.200s", reference), &schema);
    if (result >= 0)
        schemas_add(&r->schema->all_of, schema);
    return result;
}

static const struct keyword {
    const char *name;
    int (*read)(struct reader *r);
    unsigned types; /* that the keyword applies to; 0 for all */
} keywords[] = {
    {"type", .read = read_type},
    {"enum", .read = read_enum},
    {"const", .read = read_const},
    {"minimum", read_bound, TYPE_NUMBER},
    {"maximum", read_bound, TYPE_NUMBER},
    {"exclusiveMinimum", read_bound, TYPE_NUMBER},
    {"exclusiveMaximum", read_bound, TYPE_NUMBER},
    {"minLength", read_count, TYPE_STRING},
    {"maxLength", read_count, TYPE_STRING},
    {"minItems", read_count, TYPE_ARRAY},
    {"maxItems", read_count, TYPE_ARRAY},
    {"items", read_items, TYPE_ARRAY},
    {"prefixItems", read_prefix_items, TYPE_ARRAY},
    {"additionalItems", read_additional_items, TYPE_ARRAY},
    {"properties", read_properties, TYPE_OBJECT},
    {"required", read_required, TYPE_OBJECT},
    {"additionalProperties", read_additional, TYPE_OBJECT},
    {"allOf", .read = read_all_of},
    {"anyOf", .read = read_any_of},
    {"$ref", .read = read_reference},
};

/* Whether the current keyword constrains nothing, and so can be skipped. */
static bool is_annotation(const struct reader *r)
{
    static const char *const annotations[] = {"$schema",
                                              "$comment",
                                              "$defs",
                                              "definitions",
                                              "title",
                                              "description",
                                              "default",
                                              "examples",
                                              "deprecated",
                                              "readOnly",
                                              "writeOnly",
                                              "nullable",
                                              "example",
                                              "$anchor",
                                              "discriminator",
                                              "markdownDescription",
                                              "contentMediaType",
                                              "contentEncoding"};
    for (size_t i = 0; i < ARRAY_SIZE(annotations); i++)
        if (strcmp(r->keyword, annotations[i]) == 0)
            return true;
    if (strcmp(r->keyword, "$id") == 0) /* Any other $id would change what references mean. */
        return r->schema->source == r->root || *(json_object_get_string(r->value) ?: "") == '#';
    if (strcmp(r->keyword, "uniqueItems") == 0)
        return !json_get_bool(r->schema->source, r->keyword, true);
    if (strcmp(r->keyword, "propertyNames") == 0)
        return strcmp(json_get_string(r->value, "type") ?: "", "string") == 0 &&
               json_object_object_length(r->value) == 1;
    return strncmp(r->keyword, "x-", 2) == 0;
}

static int read_keyword(struct reader *r)
{
    for (const struct keyword *it = keywords; it < keywords + ARRAY_SIZE(keywords); it++) {
        if (strcmp(r->keyword, it->name) == 0) {
            r->schema->hinted_types |= it->types;
            return it->read(r);
        }
    }
    if (is_annotation(r))
        return 0;
    if (strcmp(r->keyword, "oneOf") != 0)
        return refuse(r, "cannot be enforced; see the keywords in kvserved-protocol(7)");
    int result = r->ignored ? read_any_of(r) : 0; /* anyOf is the closest enforceable keyword. */
    return result ?: refuse(r, "cannot be enforced; anyOf can");
}

static void note_ignored(const struct reader *r)
{
    CLEANUP(freep) char *name = xasprintf("'%.64s'", r->keyword);
    if (r->ignored->size < IGNORED_BYTES_MAX && !strstr(buf_string(r->ignored), name))
        buf_printf(r->ignored, "%s%s", r->ignored->size ? ", " : "", name);
}

static int read_schema(struct reader *r)
{
    struct json_object *source = r->schema->source;
    if (json_object_is_type(source, json_type_boolean))
        r->schema->types = json_object_get_boolean(source) ? TYPE_ANY : 0;
    if (!json_object_is_type(source, json_type_object))
        return 0;
    json_object_object_foreach (source, keyword, value) {
        r->keyword = keyword;
        r->value = value;
        int result = read_keyword(r);
        if (result == -EINVAL && r->ignored)
            note_ignored(r);
        else if (result < 0)
            return result;
    }
    return 0;
}

/* False if a chain of all_of and any_of is longer than `n_left`, as any cycle is. */
static bool measure_chain(struct schema *schema, int n_left)
{
    if (schema->chain_depth > 0 || n_left == 0)
        return schema->chain_depth > 0 && schema->chain_depth <= n_left;
    int chain_depth = 0;
    const struct schemas *lists[] = {&schema->all_of, &schema->any_of};
    for (size_t list = 0; list < ARRAY_SIZE(lists); list++) {
        for (size_t i = 0; i < lists[list]->n; i++) {
            if (!measure_chain(lists[list]->items[i], n_left - 1))
                return false;
            chain_depth = MAX(chain_depth, lists[list]->items[i]->chain_depth);
        }
    }
    schema->chain_depth = chain_depth + 1;
    return true;
}

int schemas_read(struct json_object *json, struct buf *ignored, struct schemas *out,
                 struct error *error)
{
    struct reader r = {json, out, lh_kptr_table_new(16, NULL), ignored, .error = error};
    int result = schema_for(&r, json, xstrdup("#"), &r.schema);
    for (size_t i = 0; result >= 0 && i < out->n; i++) {
        r.schema = out->items[i];
        result = read_schema(&r);
    }
    lh_table_free(r.known);
    for (size_t i = 0; result >= 0 && i < out->n; i++)
        if (!measure_chain(out->items[i], CHAIN_DEPTH_MAX))
            return error_set(error, EINVAL,
                             "'$ref', 'allOf' and 'anyOf' at %s go in a circle, or over %d deep, "
                             "with no array or object between",
                             out->items[i]->path, CHAIN_DEPTH_MAX);
    return result;
}
