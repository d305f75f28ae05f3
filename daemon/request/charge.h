/* Counting the memory that a request holds towards its tenant's limit. */
#pragma once

#include "daemon/request/request.h"

/*
 * From a step or its work, before allocating: the request takes so much more memory, until it is
 * refunded or the request ends. -EBUSY if its tenant's others have too much.
 *
 * A request counts for at most half of the tenant's limit. So any stored session can be opened, but
 * only one that is larger than that at a time.
 */
int request_charge(struct request *request, size_t bytes, struct error *error);
void request_refund(struct request *request, size_t bytes);

/* The memory that the values of these keys would take as JSON trees. */
size_t request_tree_bytes(const struct params *params);
