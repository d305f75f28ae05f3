/* Whether a given value satisfies a schema: for the members of an enum that has other conditions.
 */
#pragma once

#include "grammar/schema.h"

/* Spends *work. If that runs out, the answer is false. */
bool validate(const struct schemas *all, const struct schema *schema, struct json_object *value,
              int64_t *work);
