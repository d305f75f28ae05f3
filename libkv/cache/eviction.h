/* Chooses which idle page of a pool to evict. `tenants` is a list of struct tenant_kv_usage. */
#pragma once

#include "libkv/cache/page.h"

/* Adds a page to one of its tenant's idle lists. */
void eviction_insert(struct page *page, int priority);

/* Takes a page out of whichever list it is in. */
void eviction_remove(struct page *page);

/* Starts a walk over the idle pages in eviction order. Any change to the idle lists ends it. */
void eviction_start(const struct list *tenants);

/*
 * The walk's next victim, or NULL after the last. Nothing is evicted: the order is computed as if
 * the earlier victims were gone and `requester`, which may be NULL, had `n_taken` more pages.
 */
struct page *eviction_next(const struct list *tenants, const struct tenant_kv_usage *requester,
                           int n_taken);

/*
 * Counts the idle pages that are protected from `requester`: those within another tenant's weighted
 * share of a pool of `n_pages`. A tenant with `has_excess_demand` gets no protection.
 */
int eviction_count_protected(const struct list *tenants, const struct tenant_kv_usage *requester,
                             int n_pages);
