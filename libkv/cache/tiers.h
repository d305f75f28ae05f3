/*
 * The tiers under the pool, RAM and then disk, which all models share. They hold records by key.
 *
 * Each evicts from the tenant who has most for their weight: the least recently used, held pages
 * last. What leaves RAM goes to disk. A held page goes to disk at once, so that a crash finds it
 * there. A page that is not held is written only within the time to live of its last use, and
 * retention.h removes it after that.
 *
 * One thread, the saver, makes every change. The rest may be called from any, and only tiers_get
 * waits for I/O.
 */
#pragma once

#include "common/base/error.h"
#include "libkv/cache/cache.h"

struct tiers_config {
    const char *folder; /* borrowed */
    uint64_t budgets[N_TIERS];
    void (*warn)(const char *message); /* Trouble here fails no request, so it is only told. */
    int64_t ttl_ms;                    /* 0: no limit */

    /* On the saver; either may be NULL. */
    void (*on_expiring)(void *context, int64_t used_ms); /* A file is there that is not held. */
    void (*on_unchecked)(void *context);                 /* Some pages have become unchecked. */
    void *context;
};

/* What is known of a page that a tier has. */
struct stored_page {
    struct page_key key;
    int64_t owner, used_ms;
    uint64_t disk_bytes; /* 0 if it is only in RAM */
    bool held;
    bool unchecked; /* Its file was found, and nobody has since said whether it is held. */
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
bool tiers_touch_and_check(struct tiers *tiers, const struct page_key *key, bool held,
                           int64_t used_ms);

/* Whether the page is on disk, and then its size there. */
uint64_t tiers_disk_bytes(struct tiers *tiers, const struct page_key *key);

/*
 * If the folder has been deleted or replaced since the last call: the last time at which the old
 * one was seen. Otherwise 0. No page whose last use was by then is written to the new folder.
 */
int64_t tiers_take_loss(struct tiers *tiers);

/* Fills `record` with a sound one and returns where it was, or else returns -1. */
int tiers_get(struct tiers *tiers, const struct page_key *key, int64_t used_ms, size_t page_bytes,
              struct buf *record);

/* On the saver. */

/* Learns which pages are on disk: first of all, and again to see those of another daemon. */
void tiers_scan(struct tiers *tiers);

/* Starts afresh if the folder has been deleted or replaced. Call it before each piece of work. */
void tiers_check_folder(struct tiers *tiers);

/* Evicts until the budgets are kept. */
void tiers_trim(struct tiers *tiers);

void tiers_put(struct tiers *tiers, const struct account *account, const struct buf *record,
               bool held, const struct page_use *use);

/* For a page that may be here. A file that stops being held stays only if it names its owner. */
void tiers_hold(struct tiers *tiers, const struct page_key *key, bool held);
int tiers_erase(struct tiers *tiers, const struct page_key *key, struct error *error);

/* One tenant's pages, or for NULL everyone's. The caller frees the array. */
size_t tiers_list(struct tiers *tiers, const struct account *account, struct stored_page **out);

/* Makes all of a tenant's held pages unchecked. */
void tiers_uncheck(struct tiers *tiers, const struct account *account);

/* Settles whether an unchecked page is held. False if it was no longer unchecked. */
bool tiers_check_page(struct tiers *tiers, const struct page_key *key, bool held);
