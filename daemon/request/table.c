/*
 * The table is direct-mapped: a request's slot is its serial number modulo the capacity, and serial
 * numbers whose slot is taken are skipped. So an engine event finds its request in one probe, and
 * no serial number is used twice.
 */
#include "daemon/request/table.h"

#include <assert.h>
#include <errno.h>
#include <malloc.h>

#include "common/base/alloc.h"

/* Slots beyond the limit for lightweight requests, so that a busy daemon can still say how busy. */
enum { SPARE_SLOTS = 64 };

/* Further slots for internal requests, which count towards no other limit. */
enum { INTERNAL_SLOTS = 4096 };

/* A lightweight request under this size is admitted whatever memory its tenant holds. */
enum { LIGHTWEIGHT_BYTES = 64 << 10 };

/* So many requests at once are a burst; see requests_trim_heap. */
enum { BURST_REQUESTS = 32 };

struct requests {
    int capacity, n_used, n_internal;
    bool needs_trim;
    uint64_t next_serial;
    struct list all;
    struct request *slots[];
};

struct requests *requests_new(int limit)
{
    int capacity = limit + SPARE_SLOTS + INTERNAL_SLOTS;
    struct requests *requests = xcalloc(1, sizeof *requests + capacity * sizeof *requests->slots);
    requests->capacity = capacity;
    requests->next_serial = 1; /* The engine takes the id 0 to mean that no answer is wanted. */
    list_init(&requests->all);
    return requests;
}

void requests_free(struct requests *requests)
{
    assert(requests->n_used == 0);
    free(requests);
}

int requests_limit(const struct requests *requests)
{
    return requests->capacity - SPARE_SLOTS - INTERNAL_SLOTS;
}

const struct list *requests_list(const struct requests *requests)
{
    return &requests->all;
}

int requests_admit(const struct connection *connection, const struct operation *op, size_t n_bytes,
                   struct error *error)
{
    const struct daemon *daemon = connection->daemon;
    const struct tenant *tenant = connection->tenant;
    int n_used = daemon->requests->n_used - daemon->requests->n_internal;
    int n_spare = op->is_lightweight ? SPARE_SLOTS : 0;
    if (daemon->draining && !op->is_lightweight)
        return error_set(error, EBUSY, "%s; try again", daemon->stop_reason.message);
    /* The last quarter of a shared queue is reserved for tenants that have few requests. */
    int limit = requests_limit(daemon->requests);
    if (daemon->options->shared && tenant->n_requests > limit / 16)
        limit -= limit / 4;
    if (n_used - n_spare >= limit)
        return error_set(
            error, EBUSY,
            "the daemon already has %d requests; try again later, or raise its --max-queue", limit);
    if (tenant->n_requests - n_spare / 4 >= tenant->quota.n_requests)
        return error_set(
            error, EBUSY,
            "you have %d requests in flight, and your max-requests is %d; try again later",
            tenant->n_requests, tenant->quota.n_requests);
    if (op->is_lightweight && n_bytes < LIGHTWEIGHT_BYTES)
        return 0;
    return tenant_check_bytes(tenant, n_bytes, error);
}

bool requests_admit_internal(const struct daemon *daemon)
{
    return !daemon->draining && daemon->requests->n_internal < INTERNAL_SLOTS;
}

void requests_add(struct requests *requests, struct request *request)
{
    while (requests->slots[requests->next_serial % requests->capacity])
        requests->next_serial++;
    request->serial = requests->next_serial++;
    requests->slots[request->serial % requests->capacity] = request;
    list_insert_before(&requests->all, &request->in_all);
    requests->n_used++;
    requests->n_internal += request->is_internal;
    request->tenant->n_requests += !request->is_internal;
    requests->needs_trim |= requests->n_used >= BURST_REQUESTS;
}

void requests_remove(struct requests *requests, struct request *request)
{
    requests->slots[request->serial % requests->capacity] = NULL;
    list_remove(&request->in_all);
    requests->n_used--;
    requests->n_internal -= request->is_internal;
    request->tenant->n_requests -= !request->is_internal;
}

void requests_trim_heap(struct requests *requests, bool was_large)
{
    requests->needs_trim |= was_large;
    if (requests->n_used == 0 && requests->needs_trim) {
        requests->needs_trim = false;
        malloc_trim(0);
    }
}

struct request *request_by_serial(const struct requests *requests, uint64_t serial)
{
    struct request *request = requests->slots[serial % requests->capacity];
    assert(request && request->serial == serial);
    return request;
}

struct request *request_by_id(const struct connection *connection, uint64_t id)
{
    list_for_each (struct request, request, &connection->requests, link)
        if (request->id == id)
            return request;
    return NULL;
}
