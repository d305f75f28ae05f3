/*
 * The lower tiers of the KV cache, host RAM and then disk, which all models share. They store
 * records (record.h) by page key.
 *
 * Each tier evicts from the tenant with the most bytes for its weight, least recently used first
 * and held pages last. A page evicted from RAM spills to disk. A held page is written through to
 * disk at once, so that it survives a crash. An unheld page is written only within the time to live
 * after its last use, and retention.h removes it afterwards.
 *
 * Only the saver thread adds or removes pages. The functions above "On the saver" may be called
 * from any thread, and of those only tiers_get waits for I/O.
 */
#pragma once

#include "common/base/error.h"
#include "libkv/cache/cache.h"

struct tiers_config {
    const char *folder; /* borrowed */
    uint64_t budgets[N_TIERS];
    /* A fault in a tier fails no request, so it only gives a warning. */
    void (*warn)(const char *message);
    int64_t ttl_ms; /* time to live; 0 for no limit */

    /* Called on the saver thread. Either may be NULL. */
    void (*on_expiring)(void *context, int64_t used_ms); /* There is a new unheld file. */
    void (*on_unchecked)(void *context);                 /* Some pages have become unchecked. */
    void *context;
};

/* A page in a lower tier, as tiers_list reports it. */
struct stored_page {
    struct page_key key;
    int64_t owner, used_ms;
    uint64_t disk_bytes; /* 0 if it is only in RAM */
    bool held;
    bool unchecked; /* The session store has yet to confirm `held`. See retention.h. */
};

struct tier_usage {
    uint64_t n_pages, bytes, budget;
};

struct tiers;

struct tiers *tiers_new(const struct tiers_config *config);
void tiers_free(struct tiers *tiers);

/* One tenant's usage, or the total if `account` is NULL. */
struct tier_usage tiers_usage(struct tiers *tiers, const struct account *account, enum tier tier);
bool tiers_has(struct tiers *tiers, const struct page_key *key);

/* Records a use of the page, and returns whether tiers_put would change anything for it. */
bool tiers_touch_and_check(struct tiers *tiers, const struct page_key *key, bool held,
                           int64_t used_ms);

/* The page's size on disk, or 0 if it has no file. */
uint64_t tiers_disk_bytes(struct tiers *tiers, const struct page_key *key);

/*
 * If the folder has been deleted or replaced since the last call, returns the Unix time at which
 * the old folder was last seen; otherwise 0. Pages last used by then are not written to the new
 * folder.
 */
int64_t tiers_take_loss(struct tiers *tiers);

/* Fills `record` with a valid record and returns the tier that had it; or returns -1. */
int tiers_get(struct tiers *tiers, const struct page_key *key, int64_t used_ms, size_t page_bytes,
              struct buf *record);

/* On the saver. */

/* Indexes the files in the folder. Call it first, and again to find another daemon's files. */
void tiers_scan(struct tiers *tiers);

/* Forgets every page if the folder has been deleted or replaced. Call it before each operation. */
void tiers_check_folder(struct tiers *tiers);

/* Evicts files until the disk tier is within its budget and leaves the disk's reserve free. */
void tiers_trim(struct tiers *tiers);

/* Stores a sealed record. If a tier has the page already, only its hold and file time change. */
void tiers_put(struct tiers *tiers, const struct account *account, const struct buf *record,
               bool held, const struct page_use *use);

/*
 * Marks a page held or unheld, if a tier has it. A page with no recorded owner is erased when it
 * stops being held.
 */
void tiers_hold(struct tiers *tiers, const struct page_key *key, bool held);
int tiers_erase(struct tiers *tiers, const struct page_key *key, struct error *error);

/* Lists one tenant's pages, or all if `account` is NULL. The caller frees *out. */
size_t tiers_list(struct tiers *tiers, const struct account *account, struct stored_page **out);

/* Makes all of a tenant's held pages unchecked. */
void tiers_uncheck(struct tiers *tiers, const struct account *account);

/* Marks an unchecked page as checked, and holds it if `held`. False if it was not unchecked. */
bool tiers_check_page(struct tiers *tiers, const struct page_key *key, bool held);
