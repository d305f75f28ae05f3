/*
 * Which pages the lower tiers may keep: erasing on request, expiry, and the audit of found files.
 *
 * A file that is not held expires a time to live after its last use. Whether a file is held is only
 * a mark on it, and the store has the truth; a crash or a restored backup can part the two. So each
 * file that a scan finds is unchecked until the store has given its verdict.
 *
 * All that takes `tiers` runs on the saver.
 */
#pragma once

#include "libkv/cache/tiers.h"

/* How much early anything may expire, so that expiry goes in batches and times are seldom stored.
 */
int64_t retention_slack_ms(int64_t ttl_ms);

/* What was last used by this time has now expired. With no time to live it is 0. */
int64_t retention_cutoff_ms(int64_t ttl_ms);

/* Erases `keys` and, unless `owner` is 0, that owner's pages that are not held. Counts them. */
int retention_erase(struct tiers *tiers, const struct account *account, int64_t owner,
                    const struct keys *keys, struct error *error);

/* Erases `keys`, and a tenant's pages that are not held or `all` of them. Counts them. */
int retention_clear(struct tiers *tiers, const struct account *account, const struct keys *keys,
                    bool all, struct error *error);

struct expiry_result {
    int64_t oldest_ms; /* the earliest last use of a file that is yet to expire, or INT64_MAX */
    int result;        /* of removing files */
    struct error error;
};

/* With `unclaimed`, held files that are still unchecked go too: no store has spoken for them. */
struct expiry_result retention_expire(struct tiers *tiers, int64_t cutoff_ms, bool unclaimed);

/* A tenant's files that are not held. */
struct disk_measure {
    uint64_t n_pages, bytes;
    int64_t newest_ms;
    uint64_t key_bytes[]; /* on disk, for each key that was asked about */
};

void retention_measure(struct tiers *tiers, const struct account *account, const struct keys *keys,
                       struct buf *out);

struct audited_page {
    struct stored_page page;
    enum { VERDICT_UNKNOWN, VERDICT_HELD, VERDICT_ERASE } verdict; /* The first changes nothing. */
};

/* Makes `out` an array of struct audited_page: a batch, which is empty when all are checked. */
void retention_list_unchecked(struct tiers *tiers, const struct account *account, struct buf *out);

/* Pages that a request has held meanwhile are left alone. */
void retention_apply_verdicts(struct tiers *tiers, const struct buf *pages);
