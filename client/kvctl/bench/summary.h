/* A run's results as tables, with notes on what they leave out. */
#pragma once

#include "base/buf.h"
#include "base/json.h"

void summary_format(struct json_object *results, struct buf *out);
