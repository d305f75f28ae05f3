/* The cache as a whole: listing its pins, keeping them in step with the store, and clearing it. */
#pragma once

#include "daemon/request.h"
#include "session/store.h"

/* `bytes` is what it has in the pool. */
void cache_write_pin(struct writer *writer, const struct server *server,
                     const struct stored_pin *pin, size_t bytes);
