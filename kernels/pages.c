#include "kernels/pages.h"

#include "common/base/machine.h"

int pages_map(struct host_backend *host, int n_pages, size_t page_bytes, struct error *error)
{
    void *pages;
    int r = machine_map(n_pages * page_bytes, "the KV cache", &pages, error);
    if (r >= 0)
        *host = (struct host_backend){host->backend, pages, page_bytes, n_pages};
    return r;
}

void pages_unmap(struct host_backend *host)
{
    machine_unmap(host->pages, host->n_pages * host->page_bytes);
}

static size_t size_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct host_backend, backend)->page_bytes;
}

static uint8_t *locate(struct backend *backend, int page)
{
    return CONTAINER_OF(backend, struct host_backend, backend)->pages + page * size_of(backend);
}

void pages_copy(struct backend *backend, int from, int to)
{
    if (from == BACKEND_BLANK)
        memset(locate(backend, to), 0, size_of(backend));
    else
        memmove(locate(backend, to), locate(backend, from), size_of(backend));
}

bool pages_read(struct backend *backend, int page, void *bytes)
{
    memcpy(bytes, locate(backend, page), size_of(backend));
    return true;
}

bool pages_write(struct backend *backend, int page, const void *bytes)
{
    memcpy(locate(backend, page), bytes, size_of(backend));
    return true;
}

void pages_release(struct backend *backend, int page)
{
    machine_release(locate(backend, page), size_of(backend));
}
