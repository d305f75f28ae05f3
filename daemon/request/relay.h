/* From the engine's events to requests, and on to their clients. */
#pragma once

#include "daemon/request/request.h"

/* Takes what it needs out of the event. */
void relay_event(struct request *request, struct engine_event *event);

/* Writes `text`, and the generation's tokens from `first_token`. */
void relay_write_output(struct writer *writer, const struct generation *generation,
                        const struct reply_text *text, size_t first_token);
