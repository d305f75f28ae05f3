/* A run's results as tables, with notes on what they leave out. */
#pragma once

#include "common/base/buf.h"
#include "common/base/json.h"

void summary_format(struct json_object *results, struct buf *out);
