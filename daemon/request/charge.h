/* Charging the memory that a request allocates, beyond its frame, to its tenant's limit. */
#pragma once

#include "daemon/request/request.h"

/*
 * Call from a step or its work, before allocating. The charge lasts until it is refunded or the
 * request ends. Fails with -EBUSY if the tenant's other requests hold too much.
 *
 * A request counts for at most half of the tenant's limit. So a stored session of any size can be
 * opened, but only one very large session at a time.
 */
int request_charge(struct request *request, size_t bytes, struct error *error);
void request_refund(struct request *request, size_t bytes);
