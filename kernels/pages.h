/* KV pages in the host's memory, and the entries of backend_class that treat them as bytes. */
#pragma once

#include "kernels/backend.h"

/* The first member of the state of a back end that uses them. */
struct host_backend {
    struct backend backend;
    uint8_t *pages;
    size_t page_bytes;
    int n_pages;
};

/* Reserves addresses only: a page is committed when it is written. */
int pages_map(struct host_backend *host, int n_pages, size_t page_bytes, struct error *error);
void pages_unmap(struct host_backend *host);

void pages_copy(struct backend *backend, int from, int to);
bool pages_read(struct backend *backend, int page, void *bytes);
bool pages_write(struct backend *backend, int page, const void *bytes);
void pages_release(struct backend *backend, int page);
