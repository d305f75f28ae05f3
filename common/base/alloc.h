/*
 * Allocation that aborts when the heap is exhausted, so callers never check.
 *
 * This is safe because every size that input controls is checked against a limit first, and because
 * weights and KV pages come from machine_map, which does report failure. libkvclient must not
 * abort, so it uses none of these functions.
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

/* Makes room for `n` items. When the array has to grow, *capacity at least doubles. */
void *xgrow(void *array, size_t *capacity, size_t n, size_t size) ALLOCATOR;
#define GROW(array, capacity, n) ((array) = xgrow(array, &(capacity), n, sizeof *(array)))
