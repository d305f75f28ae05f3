#include "libkv/cache/tiers.h"

#include "common/base/alloc.h"
#include "libkv/cache/record.h"
#include "libkv/cache/tiers_internal.h"

struct tiers *tiers_new(const struct tiers_config *config)
{
    struct tiers *tiers = xcalloc(1, sizeof *tiers);
    tiers->config = *config;
    pthread_mutex_init(&tiers->lock, NULL);
    pthread_rwlock_init(&tiers->ram_lock, NULL);
    list_init(&tiers->tenants);
    for (int tier = 0; tier < N_TIERS; tier++)
        tiers->usage[tier].budget = config->budgets[tier];
    return tiers;
}

void tiers_free(struct tiers *tiers)
{
    if (!tiers)
        return;
    list_for_each (struct tier_tenant, tenant, &tiers->tenants, link) {
        for (int tier = 0; tier < N_TIERS; tier++)
            for (struct tier_entry *entry;
                 (entry = tier_least_recent(tiers, tenant, tier, LRU_UNEXAMINED));)
                tier_unlink(tiers, entry, tier);
        free(tenant);
    }
    prefix_index_free(&tiers->index);
    pthread_mutex_destroy(&tiers->lock);
    pthread_rwlock_destroy(&tiers->ram_lock);
    free(tiers);
}

struct tier_usage tiers_usage(struct tiers *tiers, const struct account *account, enum tier tier)
{
    TIERS_LOCK(tiers);
    if (!account)
        return tiers->usage[tier];
    struct tier_usage usage = tier_tenant_locked(tiers, account->id)->usage[tier];
    usage.budget =
        MIN(tiers->usage[tier].budget, tier == TIER_DISK ? account->disk_limit : UINT64_MAX);
    return usage;
}

bool tiers_has(struct tiers *tiers, const struct page_key *key)
{
    TIERS_LOCK(tiers);
    const struct tier_entry *entry = tier_find(tiers, key);
    return entry && (entry->in_ram || entry_is_on_disk(entry));
}

uint64_t tiers_disk_bytes(struct tiers *tiers, const struct page_key *key)
{
    TIERS_LOCK(tiers);
    const struct tier_entry *entry = tier_find(tiers, key);
    return entry && entry_is_in(entry, TIER_DISK) ? entry_bytes(entry, TIER_DISK) : 0;
}

bool tiers_touch_and_check(struct tiers *tiers, const struct page_key *key, bool held,
                           int64_t used_ms)
{
    const uint64_t *budgets = tiers->config.budgets;
    TIERS_LOCK(tiers);
    struct tier_entry *entry = tier_find(tiers, key);
    if (!entry)
        return budgets[TIER_RAM] || (budgets[TIER_DISK] && tier_may_write(tiers, held, used_ms));
    tier_touch_locked(entry);
    entry->used_ms = MAX(entry->used_ms, used_ms);
    entry->unchecked &= !held;
    if (held)
        return entry->lru_class != LRU_HELD || (budgets[TIER_DISK] && !entry_is_on_disk(entry));
    return (!entry->in_ram && !entry_is_on_disk(entry)) || tier_mtime_is_stale_locked(tiers, entry);
}

/* Copies the record from RAM if it is there. Also sets the rest of `file`, for a disk read. */
static bool get_from_ram(struct tiers *tiers, struct disk_file *file, int64_t used_ms,
                         struct buf *record)
{
    pthread_rwlock_rdlock(&tiers->ram_lock);
    pthread_mutex_lock(&tiers->lock);
    struct tier_entry *entry = tier_find(tiers, &file->key);
    const char *bytes = entry && entry->size == record->size ? entry->in_ram : NULL;
    if (entry) {
        file->tenant = entry->tenant->tenant_id;
        file->owner = entry->owner;
        entry->used_ms = MAX(entry->used_ms, used_ms);
        tier_touch_locked(entry);
    }
    pthread_mutex_unlock(&tiers->lock);
    if (bytes)
        memcpy(record->data, bytes, record->size);
    pthread_rwlock_unlock(&tiers->ram_lock);
    return bytes;
}

static void note_damage(struct tiers *tiers, const struct page_key *key)
{
    TIERS_LOCK(tiers);
    struct tier_entry *entry = tier_find(tiers, key);
    if (!entry || !entry_is_on_disk(entry))
        return;
    entry->damaged = true;
    if (!tiers->damage_warned)
        tiers->config.warn("a KV page on disk is missing or damaged; such pages are recomputed");
    tiers->damage_warned = true;
}

int tiers_get(struct tiers *tiers, const struct page_key *key, int64_t used_ms, size_t page_bytes,
              struct buf *record)
{
    record_start(record, key, page_bytes);
    struct disk_file file = {.key = *key, .size = record->size};
    bool was_in_ram = get_from_ram(tiers, &file, used_ms, record);
    tier_update_mtime(tiers, key);
    if (was_in_ram)
        return TIER_RAM;
    if (disk_read(tiers->config.folder, &file, record->data) &&
        record_is_valid(record, key, page_bytes))
        return TIER_DISK;
    note_damage(tiers, key);
    return -1;
}

static void trim_ram(struct tiers *tiers)
{
    while (tiers->usage[TIER_RAM].bytes > tiers->usage[TIER_RAM].budget) {
        struct tier_entry *victim = tier_least_recent(
            tiers, tier_largest_tenant(tiers, TIER_RAM, NULL, 0), TIER_RAM, LRU_HELD);
        tier_spill_to_disk(tiers, victim);
        tier_unlink(tiers, victim, TIER_RAM);
    }
}

void tiers_hold(struct tiers *tiers, const struct page_key *key, bool held)
{
    if (!held)
        tier_examine_files(tiers);
    struct tier_entry *entry = tier_find(tiers, key);
    enum lru_class lru_class = held ? LRU_HELD : LRU_UNHELD;
    if (!entry)
        return;
    bool changes = entry->lru_class != lru_class;
    /* Without an owner in the file's name, removing the session could never find the page. */
    if (changes && !held && !entry->owner) {
        tiers_erase(tiers, key, &(struct error){0});
        return;
    }
    struct disk_file file = entry_file(entry);
    if (changes)
        disk_hold(tiers->config.folder, &file, held);
    pthread_mutex_lock(&tiers->lock);
    entry->unchecked = false;
    entry->lru_class = lru_class;
    if (changes)
        tier_touch_locked(entry);
    pthread_mutex_unlock(&tiers->lock);
    if (held && entry->in_ram)
        tier_spill_to_disk(tiers, entry);
    if (!held && tier_has_file(tiers, entry)) {
        tier_update_mtime(tiers, key);
        tier_notify_expiring(tiers, tier_last_use(tiers, entry));
    }
}

void tiers_uncheck(struct tiers *tiers, const struct account *account)
{
    pthread_mutex_lock(&tiers->lock);
    struct tier_tenant *tenant = tier_tenant_locked(tiers, account->id);
    for (int tier = 0; tier < N_TIERS; tier++) {
        const struct list *head = &tenant->lists[tier][LRU_HELD];
        for (struct list *link = head->next; link != head; link = link->next)
            entry_of_link(link, tier)->unchecked = true;
    }
    pthread_mutex_unlock(&tiers->lock);
    if (tiers->config.on_unchecked)
        tiers->config.on_unchecked(tiers->config.context);
}

bool tiers_check_page(struct tiers *tiers, const struct page_key *key, bool held)
{
    struct tier_entry *entry = tier_find(tiers, key);
    pthread_mutex_lock(&tiers->lock);
    bool was_unchecked = entry && entry->unchecked;
    if (entry)
        entry->unchecked = false;
    pthread_mutex_unlock(&tiers->lock);
    if (was_unchecked && held)
        tiers_hold(tiers, key, true);
    return was_unchecked;
}

void tiers_put(struct tiers *tiers, const struct account *account, const struct buf *record,
               bool held, const struct page_use *use)
{
    /*
     * The session store knows a held page's owner, so the file's name can omit it. A cache key's
     * pages are the exception, because they outlast their hold.
     */
    struct disk_file file = {((const struct record *)record->data)->key, record->size, account->id,
                             !held || use->is_cache_key ? use->owner : 0};
    tier_tenant(tiers, account->id)->account = account;
    /* A page last used before the folder was deleted must not reappear in the new folder. */
    if (tiers->lost_ms && use->used_ms && use->used_ms <= tiers->lost_ms)
        return;
    enum lru_class lru_class = held ? LRU_HELD : LRU_UNHELD;
    struct error ignored;
    /* Keep a good copy if there is one. Otherwise erase any damaged file, to make way. */
    if (tiers_has(tiers, &file.key) || tiers_erase(tiers, &file.key, &ignored) < 0) {
        tier_update_mtime(tiers, &file.key);
        if (held)
            tiers_hold(tiers, &file.key, true);
        return;
    }
    bool fits_ram = file.size <= tiers->usage[TIER_RAM].budget;
    if (fits_ram) {
        char *copy = xmemdup(record->data, record->size);
        TIERS_LOCK(tiers);
        struct tier_entry *entry = tier_add_entry_locked(tiers, &file, lru_class);
        entry->in_ram = copy;
        entry->used_ms = use->used_ms;
        tier_link_locked(tiers, entry, TIER_RAM);
    }
    if (held || !fits_ram)
        tier_write_file(tiers, &file, record->data, lru_class, use->used_ms);
    trim_ram(tiers);
}

int tiers_erase(struct tiers *tiers, const struct page_key *key, struct error *error)
{
    struct tier_entry *entry = tier_find(tiers, key);
    if (entry && entry->in_ram)
        tier_unlink(tiers, entry, TIER_RAM);
    return (entry = tier_find(tiers, key)) ? tier_remove_file(tiers, entry, error) : 0;
}

/* Appends a struct stored_page for each entry. A page in both tiers is listed under the disk. */
static void list_class(const struct tier_tenant *tenant, enum tier tier, enum lru_class lru_class,
                       struct buf *out)
{
    const struct list *head = &tenant->lists[tier][lru_class];
    for (struct list *link = head->next; link != head; link = link->next) {
        const struct tier_entry *entry = entry_of_link(link, tier);
        if (tier == TIER_RAM && entry_is_in(entry, TIER_DISK))
            continue;
        struct stored_page page = {
            .key = entry->index.key,
            .owner = entry->owner,
            .used_ms = entry->used_ms,
            .disk_bytes = tier == TIER_DISK ? entry_bytes(entry, tier) : 0,
            .held = lru_class == LRU_HELD,
            .unchecked = entry->unchecked,
        };
        buf_add(out, &page, sizeof page);
    }
}

size_t tiers_list(struct tiers *tiers, const struct account *account, struct stored_page **out)
{
    struct buf pages = {0};
    tier_examine_files(tiers);
    TIERS_LOCK(tiers);
    list_for_each (struct tier_tenant, tenant, &tiers->tenants, link)
        for (int tier = 0; tier < N_TIERS && (!account || account->id == tenant->tenant_id); tier++)
            for (enum lru_class lru_class = 0; lru_class <= LRU_HELD; lru_class++)
                list_class(tenant, tier, lru_class, &pages);
    *out = (struct stored_page *)pages.data;
    return pages.size / sizeof **out;
}
