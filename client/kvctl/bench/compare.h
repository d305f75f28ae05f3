/* Two runs side by side: what differed in their set-ups, and the cells that both measured. */
#pragma once

#include "common/base/buf.h"
#include "common/base/json.h"

/* The caller owns the result, whose `cells` are entries as in results.h. */
struct json_object *compare_runs(struct json_object *old, struct json_object *new);

void compare_format(struct json_object *comparison, struct buf *out);
