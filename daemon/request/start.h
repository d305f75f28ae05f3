/* Creating requests, with the parts that their operations need. */
#pragma once

#include "daemon/request/request.h"

/* Admits a client's request and takes its first step. On success, takes over `input` and `params`,
 * and zeroes both. */
int request_start(struct connection *connection, uint64_t id, const struct operation *op,
                  struct input_frame *input, struct params *params, struct error *error);

/* Creates an internal request, whose first step the caller takes. It has no keys. Returns NULL if
 * the daemon is draining or has too many. */
struct request *request_new_internal(struct daemon *daemon, struct tenant *tenant,
                                     const struct operation *op);
