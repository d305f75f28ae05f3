/* Validates a JSON value against a schema, such as an enum value against the keywords beside it. */
#pragma once

#include <string.h>

#include "libkv/grammar/schema.h"

/* Reading this many bytes of text costs one unit of the work budget. */
enum { BYTES_PER_WORK = 16 };

/* Charges *work for looking up a name. False if the budget has run out. */
static inline bool charge_name_lookup(int64_t *work, const char *name)
{
    return (*work -= 1 + (int64_t)strlen(name) / BYTES_PER_WORK) > 0;
}

/* Charges the budget *work, and returns false if the budget runs out. */
bool validate(const struct schemas *all, const struct schema *schema, struct json_object *value,
              int64_t *work);
