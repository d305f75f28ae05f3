/* The table of requests in flight, and admission control for it. For the event loop. */
#pragma once

#include "daemon/request/request.h"

/* `limit` is how many requests clients may have in flight together. */
struct requests *requests_new(int limit);
void requests_free(struct requests *requests);
int requests_limit(const struct requests *requests);

/* Of struct request, linked by `in_all`, in order of arrival. */
const struct list *requests_list(const struct requests *requests);

/* -EBUSY if the daemon or the tenant is too loaded for a request that holds `n_bytes`. */
int requests_admit(const struct connection *connection, const struct operation *op, size_t n_bytes,
                   struct error *error);
bool requests_admit_internal(const struct daemon *daemon);

/* Gives an admitted request its serial number. */
void requests_add(struct requests *requests, struct request *request);
void requests_remove(struct requests *requests, struct request *request);

/* Call after a request has been freed. Once the daemon is idle, this returns the heap that a burst
 * of requests or a large request needed to the system. */
void requests_trim_heap(struct requests *requests, bool was_large);

/* The request must exist. */
struct request *request_by_serial(const struct requests *requests, uint64_t serial);

/* NULL if the connection has no such request in flight. */
struct request *request_by_id(const struct connection *connection, uint64_t id);
