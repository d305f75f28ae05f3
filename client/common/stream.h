/* Streams one generation: the answer to stdout; progress and reasoning to stderr. */
#pragma once

#include "client/common/connect.h"

struct stream_style {
    bool quiet;         /* Print no text: the caller prints the result. */
    bool end_of_line;   /* End the answer with a newline, if it has none. */
    int interrupts;     /* A signalfd whose signals cancel the request, or -1. */
    int64_t timeout_ms; /* from --timeout, or 0 */
};

/* Returns an exit status, and on success the `done` event. */
int stream_generate(kvc_client *client, kvc_request *request, struct stream_style style,
                    kvc_event **done);
