/* The cache as a whole: listing what it keeps, and keeping its pins in step with the store. */
#pragma once

#include "daemon/request/request.h"
#include "libkv/session/pins.h"

/* `bytes` is what it has in the pool. */
void cache_write_pin(struct writer *writer, const struct server *server,
                     const struct stored_pin *pin, size_t bytes);
