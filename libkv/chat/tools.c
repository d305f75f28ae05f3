#include "libkv/chat/tools.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "common/base/alloc.h"
#include "libkv/grammar/pointer.h"
#include "libkv/grammar/validate.h"

enum { SCHEMA_VISITS_MAX = 64 };

int tools_read(struct json_object *tools, struct error *error)
{
    int64_t n_values_left = JSON_EMBEDDED_VALUES_MAX;
    for (size_t i = 0; i < json_length(tools); i++) {
        struct json_object *function = tools_function(json_object_array_get_idx(tools, i));
        struct json_object *given = json_get(function, "parameters"), *parsed;
        if (!*tools_name(function))
            return error_set(error, EINVAL, "tools[%zu] needs a function with a name", i);
        if (json_object_is_type(given, json_type_string)) {
            int r = json_parse_embedded(json_object_get_string(given),
                                        json_object_get_string_len(given), &n_values_left, &parsed,
                                        error);
            if (r < 0)
                return error_wrap(error, r, "the parameters of '%.64s'", tools_name(function));
            json_object_object_add(function, "parameters", parsed);
        }
    }
    return 0;
}

struct json_object *tools_find(struct json_object *tools, const char *name)
{
    for (size_t i = 0; i < json_length(tools); i++)
        if (strcmp(tools_name(json_object_array_get_idx(tools, i)), name) == 0)
            return json_object_array_get_idx(tools, i);
    return NULL;
}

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

struct json_object *tools_parse_arguments(const char *text, size_t size,
                                          struct tools_budget *budget)
{
    enum { DEPTH_MAX = 24 }; /* so that its message fits a frame */
    CLEANUP(json_object_putp) struct json_object *parsed = NULL;
    if (strspn(text, " \t\r\n") == size)
        return json_object_new_object();
    if (json_parse_embedded(text, size, &budget->n_values, &parsed, &(struct error){0}) < 0 ||
        !json_object_is_type(parsed, json_type_object) || !json_is_exact(parsed) ||
        !is_shallow(parsed, DEPTH_MAX))
        return NULL;
    return TAKE(parsed);
}

struct orderer {
    struct json_object *root; /* of the schema */
    int64_t *work;
};

static bool describes(const struct orderer *o, struct json_object *schema,
                      struct json_object *value)
{
    if (!json_object_is_type(value, json_type_object))
        return json_get(schema, "items") != NULL;
    struct json_object *properties = json_get(schema, "properties");
    json_object_object_foreach (value, name, member) {
        (void)member;
        if (!charge_name_lookup(o->work, name) || !json_get(properties, name))
            return false;
    }
    return true;
}

/* Of a schema and those that it leads to, the first that has all of a container's members. */
static struct json_object *find_fitting(const struct orderer *o, struct json_object *schema,
                                        struct json_object *value, int *n_visits)
{
    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    struct json_object *found = NULL, *target, *reference = json_get(schema, "$ref");
    if (++*n_visits > SCHEMA_VISITS_MAX || !schema ||
        (*o->work -= 4 + json_object_get_string_len(reference)) <= 0)
        return NULL;
    if (describes(o, schema, value))
        return schema;
    if (pointer_resolve(o->root, json_get_string(schema, "$ref") ?: "", &target))
        found = find_fitting(o, target, value, n_visits);
    for (size_t list = 0; list < ARRAY_SIZE(lists); list++) {
        struct json_object *branches = json_get(schema, lists[list]);
        for (size_t i = 0; !found && i < json_length(branches) && *n_visits < SCHEMA_VISITS_MAX;
             i++)
            found = find_fitting(o, json_object_array_get_idx(branches, i), value, n_visits);
    }
    return found;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static struct json_object *canonical(const struct orderer *o, struct json_object *schema,
                                     struct json_object *value);

static struct json_object *canonical_object(const struct orderer *o, struct json_object *schema,
                                            struct json_object *value)
{
    struct json_object *copy = json_object_new_object();
    struct json_object *properties = json_get(schema, "properties");
    struct json_object *additional = json_get(schema, "additionalProperties");
    if (json_object_is_type(properties, json_type_object) && *o->work > 0) {
        json_object_object_foreach (properties, name, own)
            if (charge_name_lookup(o->work, name) && json_object_object_get_ex(value, name, NULL))
                json_object_object_add(copy, name, canonical(o, own, json_get(value, name)));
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
                               canonical(o, additional, json_get(value, others[i])));
    return copy;
}

static struct json_object *canonical(const struct orderer *o, struct json_object *schema,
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
    schema = find_fitting(o, schema, value, &(int){0}) ?: schema;
    if (json_object_is_type(value, json_type_object))
        return canonical_object(o, schema, value);
    struct json_object *copy = json_object_new_array(), *items = json_get(schema, "items");
    for (size_t i = 0; i < json_length(value); i++)
        json_object_array_add(copy, canonical(o, items, json_object_array_get_idx(value, i)));
    return copy;
}

struct json_object *tools_canonical(struct json_object *value, struct json_object *schema,
                                    struct tools_budget *budget)
{
    return canonical(&(struct orderer){schema, &budget->work}, schema, value);
}

struct json_object *tools_calls_as_json(const struct calls *calls)
{
    struct json_object *all = json_object_new_array();
    for (size_t i = 0; i < calls->n; i++) {
        const struct call *call = &calls->items[i];
        const char *text = buf_string(&call->arguments);
        struct json_object *one = json_object_new_object(), *function = json_object_new_object();
        json_object_object_add(function, "name", json_object_new_string(call->name));
        json_object_object_add(function, "arguments",
                               tools_parse_arguments(text, call->arguments.size, &TOOLS_BUDGET)
                                   ?: json_object_new_string_len(text, (int)call->arguments.size));
        json_object_object_add(one, "id", json_object_new_string(call->id.text));
        json_object_object_add(one, "type", json_object_new_string("function"));
        json_object_object_add(one, "function", function);
        json_object_array_add(all, one);
    }
    return all;
}
