/*
 * The tiers under the pool, RAM and then disk, which all models share. They hold records by key.
 *
 * Each evicts from the tenant who has most for their weight: the least recently used, held pages
 * last. What leaves RAM goes to disk. A held page
 * goes to disk at once, so that a crash finds it there.
 *
 * One thread, the saver, makes every change. The rest may be called from any, and only tiers_get
 * waits for I/O.
 */
#pragma once

#include "base/error.h"
#include "cache/cache.h"

struct tiers_config {
    const char *folder; /* borrowed */
    uint64_t budgets[N_TIERS];
    void (*warn)(const char *message); /* Trouble here fails no request, so it is only told. */
};

struct tier_usage {
    uint64_t n_pages, bytes, budget;
};

struct tiers;

struct tiers *tiers_new(const struct tiers_config *config);
void tiers_free(struct tiers *tiers);

/* One tenant's, or for NULL everyone's. */
struct tier_usage tiers_usage(struct tiers *tiers, const struct account *account, enum tier tier);
bool tiers_has(struct tiers *tiers, const struct page_key *key);

/* Counts as a use of the page, and says whether tiers_put would add anything. */
bool tiers_want(struct tiers *tiers, const struct page_key *key, bool held);

/* Fills `record` with a sound one and returns where it was, or else returns -1. */
int tiers_get(struct tiers *tiers, const struct page_key *key, size_t page_bytes,
              struct buf *record);

/* On the saver. */

/* Learns which pages are on disk: first of all, and again to see those of another daemon. */
void tiers_scan(struct tiers *tiers);

/* Evicts until the budgets are kept. */
void tiers_trim(struct tiers *tiers);

void tiers_put(struct tiers *tiers, const struct account *account, const struct buf *record,
               bool held);

/* For a page that may be here. */
void tiers_hold(struct tiers *tiers, const struct page_key *key, bool held);
int tiers_erase(struct tiers *tiers, const struct page_key *key, struct error *error);

/* Erases a tenant's pages that are not held, or `all` of them, and counts them. */
int tiers_clear(struct tiers *tiers, const struct account *account, bool all, struct error *error);
