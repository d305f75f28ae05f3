/* The protocol's operations: from a frame to whatever handles it. */
#pragma once

#include "daemon/net/connection.h"

/* Takes over `bytes`. Whatever is wrong with them is answered with an error. */
void ops_dispatch(struct connection *connection, char *bytes, size_t size);

void ops_write_features(struct writer *done);
