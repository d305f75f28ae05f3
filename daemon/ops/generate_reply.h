/* The keys of `generate` that shape its reply: stops, a schema or choices, and the use of tools. */
#pragma once

#include "daemon/request/request.h"

/* On a worker, once the prompt is encoded: makes the request's reply. `tools` are the prompt's. */
int demands_prepare_reply(struct request *request, struct json_object *tools, uint64_t seed,
                          struct error *error);
