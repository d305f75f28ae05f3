/*
 * Which pages the lower tiers may keep: erasing on request, expiry, and the audit.
 *
 * An unheld file expires when its last use is older than the time to live (TTL). A held file does
 * not expire. The session store is the authority on which pages are held, and a file's mode is only
 * a copy of that fact; a crash or a restored backup can make the two disagree. So each file that a
 * scan finds is "unchecked" until the audit has asked the store for a verdict on it.
 *
 * Every function that takes `tiers` runs on the saver thread.
 */
#pragma once

#include "libkv/cache/tiers.h"

/*
 * How much earlier than its TTL a page may expire. This slack lets expiry run in batches, and makes
 * most uses of a page need no update to its file's time.
 */
int64_t retention_slack_ms(int64_t ttl_ms);

/* Anything last used at or before this Unix time has expired. 0 if there is no TTL. */
int64_t retention_cutoff_ms(int64_t ttl_ms);

/* Erases `keys` and, unless `owner` is 0, that owner's unheld pages. Returns how many pages. */
int retention_erase(struct tiers *tiers, const struct account *account, int64_t owner,
                    const struct keys *keys, struct error *error);

/* Erases `keys` and a tenant's pages, the held pages only if `all`. Returns how many pages. */
int retention_clear(struct tiers *tiers, const struct account *account, const struct keys *keys,
                    bool all, struct error *error);

struct expiry_result {
    int64_t oldest_ms; /* the earliest last use among the unheld files left, or INT64_MAX */
    int result;        /* files removed, or a negative errno */
    struct error error;
};

/*
 * Removes expired files. With `unclaimed`, also removes held files that are still unchecked, since
 * no store has claimed them.
 */
struct expiry_result retention_expire(struct tiers *tiers, int64_t cutoff_ms, bool unclaimed);

/* Totals of a tenant's unheld files. */
struct disk_measure {
    uint64_t n_pages, bytes;
    int64_t newest_ms;
    uint64_t key_bytes[]; /* [keys->n]: each key's size on disk */
};

/* Appends a struct disk_measure to `out`. */
void retention_measure(struct tiers *tiers, const struct account *account, const struct keys *keys,
                       struct buf *out);

struct audited_page {
    struct stored_page page;
    /* VERDICT_UNKNOWN leaves the page as it is. */
    enum { VERDICT_UNKNOWN, VERDICT_HELD, VERDICT_ERASE } verdict;
};

/* Sets `out` to the next batch of struct audited_page, which is empty once all are checked. */
void retention_list_unchecked(struct tiers *tiers, const struct account *account, struct buf *out);

/* Skips any page that a request has held since it was listed. */
void retention_apply_verdicts(struct tiers *tiers, const struct buf *pages);
