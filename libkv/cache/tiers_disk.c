/* The disk tier: writes and removes page files, within the budgets and the disk's free space. */
#include <errno.h>

#include "libkv/cache/retention.h"
#include "libkv/cache/tiers_internal.h"

bool tier_may_write(const struct tiers *tiers, bool held, int64_t used_ms)
{
    return held || used_ms > MAX(tiers->lost_ms, retention_cutoff_ms(tiers->config.ttl_ms));
}

void tier_notify_expiring(const struct tiers *tiers, int64_t used_ms)
{
    if (tiers->config.on_expiring)
        tiers->config.on_expiring(tiers->config.context, used_ms);
}

bool tier_mtime_is_stale_locked(const struct tiers *tiers, const struct tier_entry *entry)
{
    return entry_is_on_disk(entry) &&
           entry->used_ms - entry->mtime_ms > retention_slack_ms(tiers->config.ttl_ms);
}

void tier_update_mtime(struct tiers *tiers, const struct page_key *key)
{
    pthread_mutex_lock(&tiers->lock);
    struct tier_entry *entry = tier_find(tiers, key);
    bool is_stale = entry && tier_mtime_is_stale_locked(tiers, entry);
    struct disk_file file = is_stale ? entry_file(entry) : (struct disk_file){0};
    int64_t used_ms = is_stale ? entry->mtime_ms = entry->used_ms : 0;
    pthread_mutex_unlock(&tiers->lock);
    if (is_stale)
        disk_set_used(tiers->config.folder, &file, used_ms);
}

int tier_remove_file(struct tiers *tiers, struct tier_entry *entry, struct error *error)
{
    struct disk_file file = entry_file(entry);
    pthread_mutex_lock(&tiers->lock);
    entry->damaged = true; /* so that a concurrent load gives no warning */
    pthread_mutex_unlock(&tiers->lock);
    int r = disk_remove(tiers->config.folder, &file, error);
    if (r >= 0)
        tier_unlink(tiers, entry, TIER_DISK);
    return r;
}

/*
 * Evicts files until `requester` can add `size` bytes, but evicts none of the requester's own above
 * `lru_class`. Returns 1 if the bytes fit, 0 if a budget forbids them, or a negative errno.
 */
static int evict_from_disk(struct tiers *tiers, struct tier_tenant *requester, uint64_t size,
                           enum lru_class lru_class, struct error *error)
{
    const struct tier_usage *usage = &tiers->usage[TIER_DISK];
    int64_t on_disk = disk_available_bytes(tiers->config.folder) + (int64_t)usage->bytes;
    uint64_t limit = MIN(usage->budget, (uint64_t)MAX(on_disk, 0));
    for (;;) {
        bool over_quota = requester && requester->account &&
                          requester->usage[TIER_DISK].bytes + size > requester->account->disk_limit;
        if (!over_quota && usage->bytes + size <= limit)
            return 1;
        tier_examine_files(tiers);
        struct tier_tenant *tenant =
            over_quota ? requester : tier_largest_tenant(tiers, TIER_DISK, requester, size);
        struct tier_entry *victim =
            size <= limit ? tier_least_recent(tiers, tenant, TIER_DISK,
                                              tenant == requester ? lru_class : LRU_HELD)
                          : NULL;
        if (!victim)
            return over_quota || limit == usage->budget
                       ? 0
                       : error_set(error, ENOSPC, "the disk of %s is nearly full",
                                   tiers->config.folder);
        int r = tier_remove_file(tiers, victim, error);
        if (r < 0)
            return r;
    }
}

static void warn_once_on_failure(struct tiers *tiers, int result, struct error *error)
{
    if (result < 0 && !tiers->failing) {
        error_prepend(error, "KV pages are not being saved, and will be recomputed");
        tiers->config.warn(error->message);
    }
    tiers->failing = result < 0;
}

void tier_write_file(struct tiers *tiers, const struct disk_file *file, const char *bytes,
                     enum lru_class lru_class, int64_t used_ms)
{
    bool held = lru_class == LRU_HELD;
    if (!tier_may_write(tiers, held, used_ms))
        return;
    struct error error;
    int r = evict_from_disk(tiers, tier_tenant(tiers, file->tenant),
                            ROUND_UP(file->size, DISK_BLOCK_BYTES), lru_class, &error);
    bool written =
        r > 0 && (r = disk_write(tiers->config.folder, file, bytes, held, used_ms, &error)) >= 0;
    if (written) {
        TIERS_LOCK(tiers);
        struct tier_entry *entry =
            tier_find(tiers, &file->key) ?: tier_add_entry_locked(tiers, file, lru_class);
        entry->damaged = false;
        entry->mtime_ms = used_ms;
        entry->used_ms = MAX(entry->used_ms, used_ms);
        tier_link_locked(tiers, entry, TIER_DISK);
    }
    if (written && !held)
        tier_notify_expiring(tiers, used_ms);
    if (!tiers->folder.inode) /* The write may have created the folder. */
        disk_identify(tiers->config.folder, &tiers->folder);
    warn_once_on_failure(tiers, r, &error);
}

void tier_spill_to_disk(struct tiers *tiers, const struct tier_entry *entry)
{
    struct disk_file file = entry_file(entry);
    if (!tier_has_file(tiers, entry))
        tier_write_file(tiers, &file, entry->in_ram, entry->lru_class, tier_last_use(tiers, entry));
}

void tiers_trim(struct tiers *tiers)
{
    struct error error;
    warn_once_on_failure(tiers, evict_from_disk(tiers, NULL, 0, LRU_HELD, &error), &error);
}
