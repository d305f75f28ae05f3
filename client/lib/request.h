/* The private interface of kvc_request. */
#pragma once

#include "client/lib/kvclient.h"
#include "common/wire/writer.h"

/* Completes the request's frame with this id. *bytes is valid until the request next changes. */
int request_finish_frame(kvc_request *request, int64_t id, const char **bytes, size_t *size,
                         struct error *error);
