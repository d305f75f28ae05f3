/* What tiers.c, tiers_lru.c, tiers_disk.c and tiers_scan.c share. */
#pragma once

#include <pthread.h>

#include "libkv/cache/disk.h"
#include "libkv/cache/tiers.h"

/* A file is counted as a whole number of file-system blocks. */
enum { DISK_BLOCK_BYTES = 4096 };

/* Each tenant has one LRU list for each tier and class. Unheld pages are evicted before held. */
enum lru_class {
    LRU_UNHELD,
    LRU_HELD,
    LRU_UNEXAMINED, /* a file that a scan has found, and whose mode and time are not yet read */
    N_LRU_CLASSES,
};

/* One tenant's pages in the lower tiers. */
struct tier_tenant {
    struct list link;
    uint32_t tenant_id;
    const struct account *account;             /* NULL until the tenant saves a page in this run */
    struct list lists[N_TIERS][N_LRU_CLASSES]; /* of entries, least recently used first */
    struct tier_usage usage[N_TIERS];
};

/* A page that is in RAM, on disk, or both. */
struct tier_entry {
    struct prefix_entry index;
    struct tier_tenant *tenant;
    struct list links[N_TIERS]; /* links[tier] is in an LRU list while that tier has the page. */
    size_t size;                /* of the record, in bytes */
    enum lru_class lru_class;
    char *in_ram;     /* [size]: the record; or NULL */
    int64_t owner;    /* as in the file's name */
    int64_t used_ms;  /* the last use, in Unix time */
    int64_t mtime_ms; /* the file's modification time, which may lag `used_ms` */
    bool damaged;     /* The file is missing, corrupt or being removed. */
    bool unchecked;   /* See struct stored_page. */
};

struct tiers {
    struct tiers_config config;

    /* Only the saver uses these. */
    bool failing; /* The last write failed, and the warning has been given. */
    struct disk_identity folder;
    int64_t folder_seen_ms; /* when `folder` was last confirmed */

    /*
     * `lost_ms` is the Unix time at which a folder that has since been deleted or replaced was last
     * seen; or 0. `untaken_loss_ms` is a copy that tiers_take_loss clears.
     */
    atomic_int_least64_t lost_ms, untaken_loss_ms;

    /*
     * Guards the fields below, the tenants and the entries. The saver may read without the lock
     * what no other thread changes: the index, and each entry apart from its links, times and
     * flags.
     */
    pthread_mutex_t lock;
    struct prefix_index index;
    struct list tenants;
    struct tier_usage usage[N_TIERS];
    bool damage_warned;

    /* Read-locked while an `in_ram` is copied, so that it is not freed. Take before `lock`. */
    pthread_rwlock_t ram_lock;
};

static inline pthread_mutex_t *tiers_lock(struct tiers *tiers)
{
    pthread_mutex_lock(&tiers->lock);
    return &tiers->lock;
}

DEFINE_CLEANUP(pthread_mutex_t *, pthread_mutex_unlock)

/* Holds `tiers->lock` to the end of the scope. */
#define TIERS_LOCK(tiers)          \
    CLEANUP(pthread_mutex_unlockp) \
    __attribute__((unused)) pthread_mutex_t *locked = tiers_lock(tiers)

static inline struct tier_entry *tier_find(const struct tiers *tiers, const struct page_key *key)
{
    return (struct tier_entry *)prefix_index_find(&tiers->index, key);
}

static inline struct tier_entry *entry_of_link(struct list *link, enum tier tier)
{
    return CONTAINER_OF(link - tier, struct tier_entry, links);
}

static inline struct disk_file entry_file(const struct tier_entry *entry)
{
    return (struct disk_file){entry->index.key, entry->size, entry->tenant->tenant_id,
                              entry->owner};
}

static inline uint64_t entry_bytes(const struct tier_entry *entry, enum tier tier)
{
    return tier == TIER_DISK ? ROUND_UP(entry->size, DISK_BLOCK_BYTES) : entry->size;
}

static inline bool entry_is_in(const struct tier_entry *entry, enum tier tier)
{
    return !list_empty(&entry->links[tier]);
}

static inline bool entry_is_on_disk(const struct tier_entry *entry)
{
    return entry_is_in(entry, TIER_DISK) && !entry->damaged;
}

/* In tiers_lru.c. The caller holds the lock for a `_locked` function, and for no other. */

/* Returns the tenant with this id, creating it if necessary. */
struct tier_tenant *tier_tenant_locked(struct tiers *tiers, uint32_t tenant_id);
struct tier_tenant *tier_tenant(struct tiers *tiers, uint32_t tenant_id);

/* Indexes a new entry. The caller must then link it into a tier. */
struct tier_entry *tier_add_entry_locked(struct tiers *tiers, const struct disk_file *file,
                                         enum lru_class lru_class);
void tier_link_locked(struct tiers *tiers, struct tier_entry *entry, enum tier tier);

/* Takes the entry out of one tier, and frees it if it is in no other. Removes no file. */
void tier_unlink(struct tiers *tiers, struct tier_entry *entry, enum tier tier);

/* Makes the entry the most recently used of its class, in each tier that has it. */
void tier_touch_locked(struct tier_entry *entry);

/*
 * The tenant with the most bytes in `tier` for its weight, counting `size` more for `requester`.
 * NULL if the tier is empty.
 */
struct tier_tenant *tier_largest_tenant(struct tiers *tiers, enum tier tier,
                                        const struct tier_tenant *requester, uint64_t size);

/* The tenant's next victim among the classes up to `last_class`. NULL if none, or no tenant. */
struct tier_entry *tier_least_recent(struct tiers *tiers, struct tier_tenant *tenant,
                                     enum tier tier, enum lru_class last_class);

bool tier_has_file(struct tiers *tiers, const struct tier_entry *entry);
int64_t tier_last_use(struct tiers *tiers, const struct tier_entry *entry);

/* In tiers_disk.c. */

/* True for a held page, and for an unexpired page that was used after any loss of the folder. */
bool tier_may_write(const struct tiers *tiers, bool held, int64_t used_ms);
void tier_notify_expiring(const struct tiers *tiers, int64_t used_ms);

/* Whether the file's time lags the last use so far that a restart would expire the page early. */
bool tier_mtime_is_stale_locked(const struct tiers *tiers, const struct tier_entry *entry);

/* Sets the time of the page's file to the page's last use, if the time is stale. */
void tier_update_mtime(struct tiers *tiers, const struct page_key *key);

/* Evicts other files to make room, and writes the record. A failure only gives a warning. */
void tier_write_file(struct tiers *tiers, const struct disk_file *file, const char *bytes,
                     enum lru_class lru_class, int64_t used_ms);

/* Writes an entry that is in RAM to disk, unless it has a good file already. */
void tier_spill_to_disk(struct tiers *tiers, const struct tier_entry *entry);

/* On success, frees the entry unless it is also in RAM. */
int tier_remove_file(struct tiers *tiers, struct tier_entry *entry, struct error *error);

/* In tiers_scan.c. */

/* Reads the mode and time of each LRU_UNEXAMINED file, and moves its entry to the right list. */
void tier_examine_files(struct tiers *tiers);
