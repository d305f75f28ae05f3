/*
 * Finds the page files that earlier runs or other daemons left, and detects a lost folder.
 *
 * A scan reads only names, so that startup is quick with many files. Modes and times are read
 * later, when eviction or a listing first needs them.
 */
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/cache/tiers_internal.h"

static void add_found(void *context, const struct disk_file *file)
{
    struct tiers *tiers = context;
    pthread_mutex_lock(&tiers->lock);
    struct tier_entry *entry = tier_find(tiers, &file->key);
    bool has_other_name = entry && entry->owner != file->owner;
    if (!entry) {
        entry = tier_add_entry_locked(tiers, file, LRU_UNEXAMINED);
        entry->unchecked = true;
    }
    if (!has_other_name)
        tier_link_locked(tiers, entry, TIER_DISK);
    pthread_mutex_unlock(&tiers->lock);
    /* Two daemons wrote the page under different owners. Erasing removes one file, so keep one. */
    if (has_other_name)
        disk_remove(tiers->config.folder, file, &(struct error){0});
}

void tiers_scan(struct tiers *tiers)
{
    if (!tiers->folder.inode)
        disk_identify(tiers->config.folder, &tiers->folder);
    tiers->folder_seen_ms = tiers->folder_seen_ms ?: clock_unix_ms();
    disk_list(tiers->config.folder, add_found, tiers);
}

/* Whoever deleted the folder wants its contents gone, so RAM must not spill them back to disk. */
static void drop_all(struct tiers *tiers)
{
    for (int tier = 0; tier < N_TIERS; tier++)
        for (struct tier_tenant *tenant; (tenant = tier_largest_tenant(tiers, tier, NULL, 0));)
            for (struct tier_entry *entry;
                 (entry = tier_least_recent(tiers, tenant, tier, LRU_UNEXAMINED));)
                tier_unlink(tiers, entry, tier);
}

void tiers_check_folder(struct tiers *tiers)
{
    struct disk_identity now;
    int64_t now_ms = clock_unix_ms();
    if (!disk_identify(tiers->config.folder, &now))
        return;
    if (memcmp(&now, &tiers->folder, sizeof now) != 0) {
        if (tiers->folder.inode) {
            tiers->config.warn("the folder of KV pages was deleted or replaced; its pages are "
                               "recomputed when they are needed");
            drop_all(tiers);
            tiers->untaken_loss_ms = tiers->lost_ms = tiers->folder_seen_ms;
        }
        tiers->folder = now;
        tiers_scan(tiers);
        if (now.inode && tiers->config.on_unchecked)
            tiers->config.on_unchecked(tiers->config.context);
    }
    tiers->folder_seen_ms = now_ms;
}

int64_t tiers_take_loss(struct tiers *tiers)
{
    return atomic_exchange(&tiers->untaken_loss_ms, 0);
}

struct found_file {
    struct tier_entry *entry;
    struct disk_status status;
};

static int newest_first(const void *a, const void *b)
{
    const struct disk_status *x = &((const struct found_file *)a)->status,
                             *y = &((const struct found_file *)b)->status;
    return (x->used_ms < y->used_ms) - (x->used_ms > y->used_ms)
               ?: (x->changed_ns < y->changed_ns) - (x->changed_ns > y->changed_ns);
}

static struct tier_entry *take_unexamined(struct tiers *tiers)
{
    TIERS_LOCK(tiers);
    list_for_each (struct tier_tenant, tenant, &tiers->tenants, link) {
        struct list *unexamined = &tenant->lists[TIER_DISK][LRU_UNEXAMINED];
        if (list_empty(unexamined))
            continue;
        struct tier_entry *entry = entry_of_link(unexamined->next, TIER_DISK);
        entry->lru_class = LRU_UNHELD;
        tier_touch_locked(entry);
        return entry;
    }
    return NULL;
}

/* Files from earlier runs enter the LRU lists by last use, to be evicted before this run's. */
void tier_examine_files(struct tiers *tiers)
{
    CLEANUP(freep) struct found_file *found = NULL;
    size_t n = 0, capacity = 0;
    for (struct tier_entry *entry; (entry = take_unexamined(tiers)); n++) {
        struct disk_file file = entry_file(entry);
        struct disk_status status = disk_examine(tiers->config.folder, &file);
        GROW(found, capacity, n + 1);
        found[n] = (struct found_file){entry, status};
        TIERS_LOCK(tiers);
        entry->lru_class = status.held ? LRU_HELD : LRU_UNHELD;
        entry->mtime_ms = status.used_ms;
        entry->used_ms = MAX(entry->used_ms, status.used_ms);
    }
    if (n > 0)
        qsort(found, n, sizeof *found, newest_first);
    for (size_t i = 0; i < n; i++) {
        TIERS_LOCK(tiers);
        struct list *link = &found[i].entry->links[TIER_DISK];
        list_remove(link);
        list_insert_before(found[i].entry->tenant->lists[TIER_DISK][found[i].entry->lru_class].next,
                           link);
    }
}
