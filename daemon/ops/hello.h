/* The `hello` operation, which admits a connection to its tenant. */
#pragma once

#include "daemon/request/request.h"

/* Before the request starts. After a failure the connection is to be closed. */
int hello_admit(struct connection *connection, struct error *error);

extern const struct request_class hello_class;
