/* The inside of a request, for the client that sends it. */
#pragma once

#include "client/lib/kvclient.h"
#include "common/wire/writer.h"

/* Makes the request a whole frame with this id. The bytes are its own, until it next changes. */
int request_seal(kvc_request *request, int64_t id, const char **bytes, size_t *size,
                 struct error *error);
