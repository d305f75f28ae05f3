/* Whether a given value satisfies a schema: for the members of an enum that has other conditions.
 */
#pragma once

#include <string.h>

#include "libkv/grammar/schema.h"

enum { BYTES_PER_WORK = 16 };

/* Pays for looking a name up. False if the work has run out. */
static inline bool charge_name_lookup(int64_t *work, const char *name)
{
    return (*work -= 1 + (int64_t)strlen(name) / BYTES_PER_WORK) > 0;
}

/* Spends *work. If that runs out, the answer is false. */
bool validate(const struct schemas *all, const struct schema *schema, struct json_object *value,
              int64_t *work);

/* Old names. */
#define spend_on charge_name_lookup
