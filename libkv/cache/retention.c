#include "libkv/cache/retention.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"

/* The slack is 1/SLACK_SHARE of the TTL, up to SLACK_MS_MAX. */
enum { SLACK_SHARE = 64, SLACK_MS_MAX = 60 * 1000 };

/* The session store audits a batch in one task, and the tenant's turns wait meanwhile. */
enum { AUDIT_BATCH_PAGES = 4096 };

int64_t retention_slack_ms(int64_t ttl_ms)
{
    return ttl_ms ? MIN(ttl_ms / SLACK_SHARE, SLACK_MS_MAX) : SLACK_MS_MAX;
}

int64_t retention_cutoff_ms(int64_t ttl_ms)
{
    return ttl_ms ? MAX(clock_unix_ms() - ttl_ms + retention_slack_ms(ttl_ms), 0) : 0;
}

/* Erases many pages, and carries on after a file that cannot be removed. */
struct eraser {
    struct tiers *tiers;
    struct error *error;
    int result; /* pages erased, or the first negative errno */
};

static void erase(struct eraser *eraser, const struct page_key *key)
{
    bool existed = tiers_has(eraser->tiers, key);
    int r =
        tiers_erase(eraser->tiers, key, eraser->result < 0 ? &(struct error){0} : eraser->error);
    if (eraser->result >= 0)
        eraser->result = r < 0 ? r : eraser->result + existed;
}

int retention_erase(struct tiers *tiers, const struct account *account, int64_t owner,
                    const struct keys *keys, struct error *error)
{
    struct eraser eraser = {tiers, error, 0};
    for (size_t i = 0; i < keys->n; i++)
        erase(&eraser, &keys->items[i]);

    CLEANUP(freep) struct stored_page *pages = NULL;
    size_t n = owner ? tiers_list(tiers, account, &pages) : 0;
    for (size_t i = 0; i < n; i++)
        if (pages[i].owner == owner && !pages[i].held)
            erase(&eraser, &pages[i].key);
    return eraser.result;
}

int retention_clear(struct tiers *tiers, const struct account *account, const struct keys *keys,
                    bool all, struct error *error)
{
    struct eraser eraser = {tiers, error, 0};
    CLEANUP(freep) struct stored_page *pages = NULL;
    for (size_t i = 0; i < keys->n; i++)
        erase(&eraser, &keys->items[i]);
    size_t n = tiers_list(tiers, account, &pages);
    for (size_t i = 0; i < n; i++)
        if (all || !pages[i].held)
            erase(&eraser, &pages[i].key);
    return eraser.result;
}

struct expiry_result retention_expire(struct tiers *tiers, int64_t cutoff_ms, bool unclaimed)
{
    struct expiry_result result = {.oldest_ms = INT64_MAX};
    struct eraser eraser = {tiers, &result.error, 0};
    CLEANUP(freep) struct stored_page *pages = NULL;
    size_t n = tiers_list(tiers, NULL, &pages);
    for (size_t i = 0; i < n; i++) {
        const struct stored_page *page = &pages[i];
        if (!page->disk_bytes)
            continue;
        if (page->held ? unclaimed && page->unchecked : cutoff_ms && page->used_ms <= cutoff_ms)
            erase(&eraser, &page->key);
        else if (!page->held)
            result.oldest_ms = MIN(result.oldest_ms, page->used_ms);
    }
    result.result = eraser.result;
    return result;
}

void retention_measure(struct tiers *tiers, const struct account *account, const struct keys *keys,
                       struct buf *out)
{
    struct disk_measure measure = {0};
    CLEANUP(freep) struct stored_page *pages = NULL;
    size_t n = tiers_list(tiers, account, &pages);
    for (size_t i = 0; i < n; i++) {
        if (pages[i].disk_bytes && !pages[i].held) {
            measure.n_pages++;
            measure.bytes += pages[i].disk_bytes;
            measure.newest_ms = MAX(measure.newest_ms, pages[i].used_ms);
        }
    }
    buf_add(out, &measure, sizeof measure);
    for (size_t i = 0; i < keys->n; i++)
        buf_add(out, &(uint64_t){tiers_disk_bytes(tiers, &keys->items[i])}, sizeof(uint64_t));
}

void retention_list_unchecked(struct tiers *tiers, const struct account *account, struct buf *out)
{
    CLEANUP(freep) struct stored_page *pages = NULL;
    size_t n = tiers_list(tiers, account, &pages);
    buf_truncate(out, 0);
    for (size_t i = 0; i < n && out->size < AUDIT_BATCH_PAGES * sizeof(struct audited_page); i++)
        if (pages[i].unchecked)
            buf_add(out, &(struct audited_page){.page = pages[i]}, sizeof(struct audited_page));
}

void retention_apply_verdicts(struct tiers *tiers, const struct buf *pages)
{
    const struct audited_page *all = (const struct audited_page *)pages->data;
    for (size_t i = 0; i < pages->size / sizeof *all; i++)
        if (tiers_check_page(tiers, &all[i].page.key, all[i].verdict == VERDICT_HELD) &&
            all[i].verdict == VERDICT_ERASE)
            tiers_erase(tiers, &all[i].page.key, &(struct error){0});
}
