/* Charts, as SVG documents. */
#pragma once

#include "common/base/buf.h"
#include "common/base/json.h"

/* The sweep as curves, and each technique's gain as a pair of bars. */
void chart_run(struct json_object *results, struct buf *out);

/* A pair of bars for each cell that both runs measured. */
void chart_comparison(struct json_object *old, struct json_object *new, struct buf *out);
