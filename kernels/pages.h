/* KV pages in host memory, for the ref and cpu back ends. Here a page is only bytes. */
#pragma once

#include "kernels/backend.h"

/* The first member of such a back end's state. */
struct host_backend {
    struct backend backend;
    uint8_t *pages; /* [n_pages][page_bytes] */
    size_t page_bytes;
    int n_pages;
};

/* Reserves addresses only: a page is committed when it is written. */
int pages_map(struct host_backend *host, int n_pages, size_t page_bytes, struct error *error);
void pages_unmap(struct host_backend *host);

/* The members of struct backend_class that move pages. */
void pages_copy(struct backend *backend, int from, int to);
bool pages_read(struct backend *backend, int page, void *bytes);
bool pages_write(struct backend *backend, int page, const void *bytes);
void pages_release(struct backend *backend, int page);
