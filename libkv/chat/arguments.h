/*
 * A tool call's arguments, parsed and put in a canonical form.
 *
 * Clients send a call back with its arguments serialised in their own way. Rendering the canonical
 * form gives the bytes that the model most likely wrote, so the call is found in the prefix cache.
 */
#pragma once

#include "common/base/json.h"

/* What is left for the arguments of all of a request's calls: JSON values, and steps in schemas. */
struct arguments_budget {
    int64_t n_values, work;
};

#define ARGUMENTS_BUDGET ((struct arguments_budget){JSON_EMBEDDED_VALUES_MAX, 4 << 20})

/*
 * The object that `text` holds; blank text is an empty object. NULL if the text holds anything
 * else, if parsing would change a number, or if the object is too large. The caller owns the
 * result.
 */
struct json_object *arguments_parse(const char *text, size_t size, struct arguments_budget *budget);

/*
 * A copy that is the same however the value was serialised. Members come in the order of `schema`,
 * in which models and grammars write them, and any others are sorted by name. Whole numbers become
 * integers. Once the budget's work is spent, the schema is ignored.
 */
struct json_object *arguments_canonical(struct json_object *value, struct json_object *schema,
                                        struct arguments_budget *budget);
