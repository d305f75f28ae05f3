/* The `generate` operation: from its keys to a job, and from the job's events to the client's. */
#pragma once

#include "daemon/request.h"

extern const struct request_class generate_class;

void generate_handle(struct request *request, const struct engine_event *event);
