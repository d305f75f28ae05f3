/*
 * Allocation that does not fail: the programs abort when the heap is exhausted.
 *
 * That is sound only because whatever input can size has a limit, checked first, and because
 * weights and KV pages are mapped by code that does report failure. libkvclient uses none of this.
 */
#pragma once

#include "common/base/macros.h"

#define ALLOCATOR __attribute__((returns_nonnull, warn_unused_result))

void *xmalloc(size_t size) ALLOCATOR;
void *xcalloc(size_t n, size_t size) ALLOCATOR;
void *xreallocarray(void *memory, size_t n, size_t size) ALLOCATOR;
char *xstrdup(const char *text) ALLOCATOR;
/* Copies `size` bytes, NULs included, and adds a NUL. */
void *xmemdup(const void *bytes, size_t size) ALLOCATOR;
char *xasprintf(const char *format, ...) PRINTF(1, 2) ALLOCATOR;

/* Makes room for `n` items, at least doubling *capacity when it has to grow. */
void *xgrow(void *array, size_t *capacity, size_t n, size_t size) ALLOCATOR;
#define GROW(array, capacity, n) ((array) = xgrow(array, &(capacity), n, sizeof *(array)))
