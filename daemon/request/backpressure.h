/* Holding a request back while its client has paused it, or is slow to read. */
#pragma once

#include "daemon/request/request.h"

/* Ends a step. `next` runs once the client has read most of what it was sent. */
void request_drain(struct request *request, request_step *next);

/* Call when request_is_paused may have changed. */
void request_update_pause(struct request *request);
