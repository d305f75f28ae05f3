/* The lower tiers' bookkeeping: entries, each tenant's LRU lists and usage, and victims. No I/O. */
#include "common/base/alloc.h"
#include "libkv/cache/tiers_internal.h"

void tier_touch_locked(struct tier_entry *entry)
{
    for (int tier = 0; tier < N_TIERS; tier++) {
        if (entry_is_in(entry, tier)) {
            list_remove(&entry->links[tier]);
            list_insert_before(&entry->tenant->lists[tier][entry->lru_class], &entry->links[tier]);
        }
    }
}

struct tier_tenant *tier_tenant_locked(struct tiers *tiers, uint32_t tenant_id)
{
    list_for_each (struct tier_tenant, tenant, &tiers->tenants, link)
        if (tenant->tenant_id == tenant_id)
            return tenant;
    struct tier_tenant *tenant = xcalloc(1, sizeof *tenant);
    tenant->tenant_id = tenant_id;
    for (int tier = 0; tier < N_TIERS; tier++)
        for (int lru_class = 0; lru_class < N_LRU_CLASSES; lru_class++)
            list_init(&tenant->lists[tier][lru_class]);
    list_insert_before(&tiers->tenants, &tenant->link);
    return tenant;
}

static void update_usage(struct tiers *tiers, const struct tier_entry *entry, enum tier tier,
                         int change)
{
    struct tier_usage *both[] = {&tiers->usage[tier], &entry->tenant->usage[tier]};
    for (int i = 0; i < 2; i++) {
        both[i]->n_pages += change;
        both[i]->bytes += change * entry_bytes(entry, tier);
    }
}

void tier_link_locked(struct tiers *tiers, struct tier_entry *entry, enum tier tier)
{
    if (entry_is_in(entry, tier))
        return;
    list_insert_before(&entry->tenant->lists[tier][entry->lru_class], &entry->links[tier]);
    update_usage(tiers, entry, tier, 1);
}

struct tier_entry *tier_add_entry_locked(struct tiers *tiers, const struct disk_file *file,
                                         enum lru_class lru_class)
{
    struct tier_entry *entry = xmalloc(sizeof *entry);
    *entry = (struct tier_entry){.index.key = file->key,
                                 .tenant = tier_tenant_locked(tiers, file->tenant),
                                 .size = file->size,
                                 .owner = file->owner,
                                 .lru_class = lru_class};
    for (int tier = 0; tier < N_TIERS; tier++)
        list_init(&entry->links[tier]);
    prefix_index_add(&tiers->index, &entry->index);
    return entry;
}

void tier_unlink(struct tiers *tiers, struct tier_entry *entry, enum tier tier)
{
    pthread_mutex_lock(&tiers->lock);
    char *bytes = tier == TIER_RAM ? TAKE(entry->in_ram) : NULL;
    if (entry_is_in(entry, tier)) {
        list_remove(&entry->links[tier]);
        update_usage(tiers, entry, tier, -1);
    }
    if (!entry_is_in(entry, TIER_RAM) && !entry_is_in(entry, TIER_DISK)) {
        prefix_index_remove(&tiers->index, &entry->index);
        free(entry);
    }
    pthread_mutex_unlock(&tiers->lock);
    if (bytes) {
        pthread_rwlock_wrlock(&tiers->ram_lock);
        free(bytes);
        pthread_rwlock_unlock(&tiers->ram_lock);
    }
}

struct tier_entry *tier_least_recent(struct tiers *tiers, struct tier_tenant *tenant,
                                     enum tier tier, enum lru_class last_class)
{
    TIERS_LOCK(tiers);
    for (enum lru_class lru_class = 0; tenant && lru_class <= last_class; lru_class++)
        if (!list_empty(&tenant->lists[tier][lru_class]))
            return entry_of_link(tenant->lists[tier][lru_class].next, tier);
    return NULL;
}

struct tier_tenant *tier_largest_tenant(struct tiers *tiers, enum tier tier,
                                        const struct tier_tenant *requester, uint64_t size)
{
    TIERS_LOCK(tiers);
    struct tier_tenant *found = NULL;
    double most = 0;
    list_for_each (struct tier_tenant, tenant, &tiers->tenants, link) {
        double share = (double)(tenant->usage[tier].bytes + (tenant == requester ? size : 0)) /
                       (tenant->account ? tenant->account->weight : 1);
        if (share > most && tenant->usage[tier].bytes) {
            found = tenant;
            most = share;
        }
    }
    return found;
}

struct tier_tenant *tier_tenant(struct tiers *tiers, uint32_t tenant_id)
{
    TIERS_LOCK(tiers);
    return tier_tenant_locked(tiers, tenant_id);
}

bool tier_has_file(struct tiers *tiers, const struct tier_entry *entry)
{
    TIERS_LOCK(tiers);
    return entry_is_on_disk(entry);
}

int64_t tier_last_use(struct tiers *tiers, const struct tier_entry *entry)
{
    TIERS_LOCK(tiers);
    return entry->used_ms;
}
