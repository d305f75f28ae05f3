#include "libkv/grammar/validate.h"

#include <math.h>

#include "common/base/utf8.h"

static unsigned type_of(struct json_object *value)
{
    static const unsigned types[] = {[json_type_null] = TYPE_NULL,
                                     [json_type_boolean] = TYPE_BOOLEAN,
                                     [json_type_string] = TYPE_STRING,
                                     [json_type_array] = TYPE_ARRAY,
                                     [json_type_object] = TYPE_OBJECT};
    if (json_is_number(value))
        return json_number(value) == floorl(json_number(value)) ? TYPE_INTEGER : TYPE_FRACTION;
    return types[json_object_get_type(value)];
}

static bool is_within(struct count_range range, size_t n)
{
    return n >= range.min && n <= range.max;
}

static bool is_above(long double value, long double bound, bool exclusive)
{
    return exclusive ? value > bound : value >= bound;
}

static size_t count_characters(struct json_object *string)
{
    const char *text = json_object_get_string(string);
    size_t n = 0;
    for (int i = json_object_get_string_len(string); i-- > 0;)
        n += !utf8_is_continuation(text[i]);
    return n;
}

static bool is_in_enum(struct json_object *values, struct json_object *value, int64_t *work)
{
    int64_t cost = 1 + (int64_t)json_estimate_size(value) / BYTES_PER_WORK;
    for (size_t i = 0; (*work -= cost) > 0 && i < json_length(values); i++) {
        struct json_object *other = json_object_array_get_idx(values, i);
        if (json_is_number(value) && json_is_number(other)
                ? json_number(value) == json_number(other)
                : json_object_equal(value, other))
            return true;
    }
    return false;
}

static bool has_valid_members(const struct schemas *all, const struct schema *schema,
                              struct json_object *object, int64_t *work)
{
    for (size_t i = 0; i < json_length(schema->required); i++) {
        const char *name = json_object_get_string(json_object_array_get_idx(schema->required, i));
        if (!charge_name_lookup(work, name) || !json_object_object_get_ex(object, name, NULL))
            return false;
    }
    json_object_object_foreach (object, name, member)
        if (!charge_name_lookup(work, name) ||
            !validate(all, schema_of_property(all, schema, name), member, work))
            return false;
    return true;
}

static bool satisfies_type_keywords(const struct schemas *all, const struct schema *schema,
                                    struct json_object *value, int64_t *work)
{
    switch (type_of(value) & schema->types) {
    case 0:
        return false;
    case TYPE_INTEGER:
    case TYPE_FRACTION:
        return is_above(json_number(value), schema->minimum.value, schema->minimum.exclusive) &&
               is_above(schema->maximum.value, json_number(value), schema->maximum.exclusive);
    case TYPE_STRING:
        *work -= json_object_get_string_len(value) / BYTES_PER_WORK;
        return is_within(schema->length, count_characters(value));
    case TYPE_ARRAY:
        for (size_t i = 0; i < json_length(value); i++)
            if (!validate(all, schema_of_item(schema, i), json_object_array_get_idx(value, i),
                          work))
                return false;
        return is_within(schema->n_items, json_length(value));
    case TYPE_OBJECT:
        return has_valid_members(all, schema, value, work);
    default:
        return true;
    }
}

bool validate(const struct schemas *all, const struct schema *schema, struct json_object *value,
              int64_t *work)
{
    if (--*work <= 0 || !schema)
        return *work > 0;
    for (size_t i = 0; i < schema->any_of.n; i++)
        if (validate(all, schema->any_of.items[i], value, work))
            return true;
    for (size_t i = 0; i < schema->all_of.n; i++)
        if (!validate(all, schema->all_of.items[i], value, work))
            return false;
    return schema->any_of.n == 0 && satisfies_type_keywords(all, schema, value, work) &&
           (!schema->values || is_in_enum(schema->values, value, work));
}
