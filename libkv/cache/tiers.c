#include "libkv/cache/tiers.h"

#include <errno.h>
#include <pthread.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/cache/disk.h"
#include "libkv/cache/record.h"
#include "libkv/cache/retention.h"

enum { BLOCK_BYTES = 4096 };

/* In the order of eviction. A file that was found is unseen until `survey` examines it. */
enum grade { GRADE_SPARE, GRADE_HELD, GRADE_UNSEEN, N_GRADES };

/* One tenant's pages. */
struct stock {
    struct list link;
    uint32_t tenant;
    const struct account *account;        /* NULL until it has put a page in this run */
    struct list lists[N_TIERS][N_GRADES]; /* in order of use */
    struct tier_usage usage[N_TIERS];
};

struct entry {
    struct index_entry index;
    struct stock *stock;
    struct list links[N_TIERS]; /* Each is in a list while that tier has the page. */
    size_t size;
    enum grade grade;
    char *in_ram;
    int64_t owner;                 /* in its file's name */
    int64_t used_ms, file_used_ms; /* The second is the file's modification time. */
    bool damaged;                  /* its file */
    bool unchecked;
};

struct tiers {
    struct tiers_config config;
    bool failing; /* The last write failed, and that has been told. */
    struct disk_identity folder;
    int64_t folder_seen_ms;
    atomic_int_least64_t lost_ms, untaken_loss_ms; /* See tiers_take_loss. */

    /* For all that follows. The saver reads without it what only the saver changes: the index, and
     * entries but for their links, times and flags. */
    pthread_mutex_t lock;
    struct index index;
    struct list stocks;
    struct tier_usage usage[N_TIERS];
    bool damage_told;

    pthread_rwlock_t ram_lock; /* Readers keep any `in_ram` from being freed. Taken first. */
};

static pthread_mutex_t *lock(struct tiers *tiers)
{
    pthread_mutex_lock(&tiers->lock);
    return &tiers->lock;
}

DEFINE_CLEANUP(pthread_mutex_t *, pthread_mutex_unlock)

/* To the end of the scope. */
#define LOCK(tiers) \
    CLEANUP(pthread_mutex_unlockp) __attribute__((unused)) pthread_mutex_t *locked = lock(tiers)

struct tiers *tiers_new(const struct tiers_config *config)
{
    struct tiers *tiers = xcalloc(1, sizeof *tiers);
    tiers->config = *config;
    pthread_mutex_init(&tiers->lock, NULL);
    pthread_rwlock_init(&tiers->ram_lock, NULL);
    list_init(&tiers->stocks);
    for (int tier = 0; tier < N_TIERS; tier++)
        tiers->usage[tier].budget = config->budgets[tier];
    return tiers;
}

static struct entry *find(const struct tiers *tiers, const struct page_key *key)
{
    return (struct entry *)index_find(&tiers->index, key);
}

static struct entry *entry_at(struct list *link, enum tier tier)
{
    return CONTAINER_OF(link - tier, struct entry, links);
}

static struct disk_file file_of(const struct entry *entry)
{
    return (struct disk_file){entry->index.key, entry->size, entry->stock->tenant, entry->owner};
}

static uint64_t cost_of(const struct entry *entry, enum tier tier)
{
    return tier == TIER_DISK ? ROUND_UP(entry->size, BLOCK_BYTES) : entry->size;
}

static bool may_write(const struct tiers *tiers, bool held, int64_t used_ms)
{
    return held || used_ms > MAX(tiers->lost_ms, retention_cutoff_ms(tiers->config.ttl_ms));
}

static void tell_expiring(const struct tiers *tiers, int64_t used_ms)
{
    if (tiers->config.on_expiring)
        tiers->config.on_expiring(tiers->config.context, used_ms);
}

/* These need the lock. */

static bool is_in(const struct entry *entry, enum tier tier)
{
    return !list_empty(&entry->links[tier]);
}

static bool is_on_disk(const struct entry *entry)
{
    return is_in(entry, TIER_DISK) && !entry->damaged;
}

/* Whether its file's time lags so far that the next run would expire it early. */
static bool is_behind(const struct tiers *tiers, const struct entry *entry)
{
    return is_on_disk(entry) &&
           entry->used_ms - entry->file_used_ms > retention_slack_ms(tiers->config.ttl_ms);
}

static void touch(struct entry *entry)
{
    for (int tier = 0; tier < N_TIERS; tier++) {
        if (is_in(entry, tier)) {
            list_remove(&entry->links[tier]);
            list_insert_before(&entry->stock->lists[tier][entry->grade], &entry->links[tier]);
        }
    }
}

static struct stock *stock_of(struct tiers *tiers, uint32_t tenant)
{
    list_for_each (struct stock, stock, &tiers->stocks, link)
        if (stock->tenant == tenant)
            return stock;
    struct stock *stock = xcalloc(1, sizeof *stock);
    stock->tenant = tenant;
    for (int tier = 0; tier < N_TIERS; tier++)
        for (int grade = 0; grade < N_GRADES; grade++)
            list_init(&stock->lists[tier][grade]);
    list_insert_before(&tiers->stocks, &stock->link);
    return stock;
}

static void count(struct tiers *tiers, const struct entry *entry, enum tier tier, int change)
{
    struct tier_usage *both[] = {&tiers->usage[tier], &entry->stock->usage[tier]};
    for (int i = 0; i < 2; i++) {
        both[i]->n_pages += change;
        both[i]->bytes += change * cost_of(entry, tier);
    }
}

static void enter(struct tiers *tiers, struct entry *entry, enum tier tier)
{
    if (is_in(entry, tier))
        return;
    list_insert_before(&entry->stock->lists[tier][entry->grade], &entry->links[tier]);
    count(tiers, entry, tier, 1);
}

static struct entry *add_entry(struct tiers *tiers, const struct disk_file *file, enum grade grade)
{
    struct entry *entry = xmalloc(sizeof *entry);
    *entry = (struct entry){.index.key = file->key,
                            .stock = stock_of(tiers, file->tenant),
                            .size = file->size,
                            .owner = file->owner,
                            .grade = grade};
    for (int tier = 0; tier < N_TIERS; tier++)
        list_init(&entry->links[tier]);
    index_add(&tiers->index, &entry->index);
    return entry;
}

/* These take it. */

/* Frees the entry if no tier is left. */
static void leave(struct tiers *tiers, struct entry *entry, enum tier tier)
{
    pthread_mutex_lock(&tiers->lock);
    char *bytes = tier == TIER_RAM ? TAKE(entry->in_ram) : NULL;
    if (is_in(entry, tier)) {
        list_remove(&entry->links[tier]);
        count(tiers, entry, tier, -1);
    }
    if (!is_in(entry, TIER_RAM) && !is_in(entry, TIER_DISK)) {
        index_remove(&tiers->index, &entry->index);
        free(entry);
    }
    pthread_mutex_unlock(&tiers->lock);
    if (bytes) {
        pthread_rwlock_wrlock(&tiers->ram_lock);
        free(bytes);
        pthread_rwlock_unlock(&tiers->ram_lock);
    }
}

static struct entry *oldest(struct tiers *tiers, struct stock *stock, enum tier tier,
                            enum grade most)
{
    LOCK(tiers);
    for (enum grade grade = 0; stock && grade <= most; grade++)
        if (!list_empty(&stock->lists[tier][grade]))
            return entry_at(stock->lists[tier][grade].next, tier);
    return NULL;
}

/* For its weight, counting `size` more bytes for `taker`. NULL if all are empty. */
static struct stock *richest(struct tiers *tiers, enum tier tier, const struct stock *taker,
                             uint64_t size)
{
    LOCK(tiers);
    struct stock *found = NULL;
    double most = 0;
    list_for_each (struct stock, stock, &tiers->stocks, link) {
        double share = (double)(stock->usage[tier].bytes + (stock == taker ? size : 0)) /
                       (stock->account ? stock->account->weight : 1);
        if (share > most && stock->usage[tier].bytes) {
            found = stock;
            most = share;
        }
    }
    return found;
}

static struct stock *find_stock(struct tiers *tiers, uint32_t tenant)
{
    LOCK(tiers);
    return stock_of(tiers, tenant);
}

static bool has_file(struct tiers *tiers, const struct entry *entry)
{
    LOCK(tiers);
    return is_on_disk(entry);
}

static int64_t last_use(struct tiers *tiers, const struct entry *entry)
{
    LOCK(tiers);
    return entry->used_ms;
}

/* Gives the page's file the time of its last use, if it is behind. */
static void update_file_time(struct tiers *tiers, const struct page_key *key)
{
    pthread_mutex_lock(&tiers->lock);
    struct entry *entry = find(tiers, key);
    bool behind = entry && is_behind(tiers, entry);
    struct disk_file file = behind ? file_of(entry) : (struct disk_file){0};
    int64_t used_ms = behind ? entry->file_used_ms = entry->used_ms : 0;
    pthread_mutex_unlock(&tiers->lock);
    if (behind)
        disk_set_used(tiers->config.folder, &file, used_ms);
}

void tiers_free(struct tiers *tiers)
{
    if (!tiers)
        return;
    list_for_each (struct stock, stock, &tiers->stocks, link) {
        for (int tier = 0; tier < N_TIERS; tier++)
            for (struct entry *entry; (entry = oldest(tiers, stock, tier, GRADE_UNSEEN));)
                leave(tiers, entry, tier);
        free(stock);
    }
    index_free(&tiers->index);
    pthread_mutex_destroy(&tiers->lock);
    pthread_rwlock_destroy(&tiers->ram_lock);
    free(tiers);
}

struct tier_usage tiers_usage(struct tiers *tiers, const struct account *account, enum tier tier)
{
    LOCK(tiers);
    if (!account)
        return tiers->usage[tier];
    struct tier_usage usage = stock_of(tiers, account->id)->usage[tier];
    usage.budget =
        MIN(tiers->usage[tier].budget, tier == TIER_DISK ? account->disk_limit : UINT64_MAX);
    return usage;
}

bool tiers_has(struct tiers *tiers, const struct page_key *key)
{
    LOCK(tiers);
    const struct entry *entry = find(tiers, key);
    return entry && (entry->in_ram || is_on_disk(entry));
}

uint64_t tiers_disk_bytes(struct tiers *tiers, const struct page_key *key)
{
    LOCK(tiers);
    const struct entry *entry = find(tiers, key);
    return entry && is_in(entry, TIER_DISK) ? cost_of(entry, TIER_DISK) : 0;
}

int64_t tiers_take_loss(struct tiers *tiers)
{
    return atomic_exchange(&tiers->untaken_loss_ms, 0);
}

bool tiers_want(struct tiers *tiers, const struct page_key *key, bool held, int64_t used_ms)
{
    const uint64_t *budgets = tiers->config.budgets;
    LOCK(tiers);
    struct entry *entry = find(tiers, key);
    if (!entry)
        return budgets[TIER_RAM] || (budgets[TIER_DISK] && may_write(tiers, held, used_ms));
    touch(entry);
    entry->used_ms = MAX(entry->used_ms, used_ms);
    entry->unchecked &= !held;
    if (held)
        return entry->grade != GRADE_HELD || (budgets[TIER_DISK] && !is_on_disk(entry));
    return (!entry->in_ram && !is_on_disk(entry)) || is_behind(tiers, entry);
}

/* Otherwise `file` says where it would be. */
static bool get_from_ram(struct tiers *tiers, struct disk_file *file, int64_t used_ms,
                         struct buf *record)
{
    pthread_rwlock_rdlock(&tiers->ram_lock);
    pthread_mutex_lock(&tiers->lock);
    struct entry *entry = find(tiers, &file->key);
    const char *bytes = entry && entry->size == record->size ? entry->in_ram : NULL;
    if (entry) {
        file->tenant = entry->stock->tenant;
        file->owner = entry->owner;
        entry->used_ms = MAX(entry->used_ms, used_ms);
        touch(entry);
    }
    pthread_mutex_unlock(&tiers->lock);
    if (bytes)
        memcpy(record->data, bytes, record->size);
    pthread_rwlock_unlock(&tiers->ram_lock);
    return bytes;
}

static void note_damage(struct tiers *tiers, const struct page_key *key)
{
    LOCK(tiers);
    struct entry *entry = find(tiers, key);
    if (!entry || !is_on_disk(entry))
        return;
    entry->damaged = true;
    if (!tiers->damage_told)
        tiers->config.warn("a KV page on disk is missing or damaged; such pages are recomputed");
    tiers->damage_told = true;
}

int tiers_get(struct tiers *tiers, const struct page_key *key, int64_t used_ms, size_t page_bytes,
              struct buf *record)
{
    record_start(record, key, page_bytes);
    struct disk_file file = {.key = *key, .size = record->size};
    bool was_in_ram = get_from_ram(tiers, &file, used_ms, record);
    update_file_time(tiers, key);
    if (was_in_ram)
        return TIER_RAM;
    if (disk_read(tiers->config.folder, &file, record->data) &&
        record_is_sound(record, key, page_bytes))
        return TIER_DISK;
    note_damage(tiers, key);
    return -1;
}

static void add_found(void *context, const struct disk_file *file)
{
    struct tiers *tiers = context;
    pthread_mutex_lock(&tiers->lock);
    struct entry *entry = find(tiers, &file->key);
    bool has_other_name = entry && entry->owner != file->owner;
    if (!entry) {
        entry = add_entry(tiers, file, GRADE_UNSEEN);
        entry->unchecked = true;
    }
    if (!has_other_name)
        enter(tiers, entry, TIER_DISK);
    pthread_mutex_unlock(&tiers->lock);
    if (has_other_name) /* Two daemons wrote the page. Erasing it would miss a second file. */
        disk_remove(tiers->config.folder, file, &(struct error){0});
}

void tiers_scan(struct tiers *tiers)
{
    if (!tiers->folder.inode)
        disk_identify(tiers->config.folder, &tiers->folder);
    tiers->folder_seen_ms = tiers->folder_seen_ms ?: clock_unix_ms();
    disk_list(tiers->config.folder, add_found, tiers);
}

/* Whoever deleted the folder wants its contents gone, so RAM must not write them back either. */
static void drop_all(struct tiers *tiers)
{
    for (int tier = 0; tier < N_TIERS; tier++)
        for (struct stock *stock; (stock = richest(tiers, tier, NULL, 0));)
            for (struct entry *entry; (entry = oldest(tiers, stock, tier, GRADE_UNSEEN));)
                leave(tiers, entry, tier);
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

struct sighting {
    struct entry *entry;
    struct disk_status status;
};

static int newest_first(const void *a, const void *b)
{
    const struct disk_status *x = &((const struct sighting *)a)->status,
                             *y = &((const struct sighting *)b)->status;
    return (x->used_ms < y->used_ms) - (x->used_ms > y->used_ms)
               ?: (x->changed_ns < y->changed_ns) - (x->changed_ns > y->changed_ns);
}

static struct entry *take_unseen(struct tiers *tiers)
{
    LOCK(tiers);
    list_for_each (struct stock, stock, &tiers->stocks, link) {
        struct list *unseen = &stock->lists[TIER_DISK][GRADE_UNSEEN];
        if (list_empty(unseen))
            continue;
        struct entry *entry = entry_at(unseen->next, TIER_DISK);
        entry->grade = GRADE_SPARE;
        touch(entry);
        return entry;
    }
    return NULL;
}

/* Puts the files of earlier runs in their order, before those of this one. */
static void survey(struct tiers *tiers)
{
    CLEANUP(freep) struct sighting *seen = NULL;
    size_t n = 0, capacity = 0;
    for (struct entry *entry; (entry = take_unseen(tiers)); n++) {
        struct disk_file file = file_of(entry);
        struct disk_status status = disk_examine(tiers->config.folder, &file);
        GROW(seen, capacity, n + 1);
        seen[n] = (struct sighting){entry, status};
        LOCK(tiers);
        entry->grade = status.held ? GRADE_HELD : GRADE_SPARE;
        entry->file_used_ms = status.used_ms;
        entry->used_ms = MAX(entry->used_ms, status.used_ms);
    }
    if (n > 0)
        qsort(seen, n, sizeof *seen, newest_first);
    for (size_t i = 0; i < n; i++) {
        LOCK(tiers);
        struct list *link = &seen[i].entry->links[TIER_DISK];
        list_remove(link);
        list_insert_before(seen[i].entry->stock->lists[TIER_DISK][seen[i].entry->grade].next, link);
    }
}

static int remove_file(struct tiers *tiers, struct entry *entry, struct error *error)
{
    struct disk_file file = file_of(entry);
    pthread_mutex_lock(&tiers->lock);
    entry->damaged = true; /* so that a load that misses it now is no news */
    pthread_mutex_unlock(&tiers->lock);
    int r = disk_remove(tiers->config.folder, &file, error);
    if (r >= 0)
        leave(tiers, entry, TIER_DISK);
    return r;
}

/* Evicts until `size` more bytes of `taker`'s fit, but none of its own of a higher grade. Returns 1
 * if they do. */
static int make_room(struct tiers *tiers, struct stock *taker, uint64_t size, enum grade grade,
                     struct error *error)
{
    const struct tier_usage *usage = &tiers->usage[TIER_DISK];
    int64_t on_disk = disk_room(tiers->config.folder) + (int64_t)usage->bytes;
    uint64_t limit = MIN(usage->budget, (uint64_t)MAX(on_disk, 0));
    for (;;) {
        bool over_own = taker && taker->account &&
                        taker->usage[TIER_DISK].bytes + size > taker->account->disk_limit;
        if (!over_own && usage->bytes + size <= limit)
            return 1;
        survey(tiers);
        struct stock *stock = over_own ? taker : richest(tiers, TIER_DISK, taker, size);
        struct entry *victim =
            size <= limit ? oldest(tiers, stock, TIER_DISK, stock == taker ? grade : GRADE_HELD)
                          : NULL;
        if (!victim)
            return over_own || limit == usage->budget
                       ? 0
                       : error_set(error, ENOSPC, "the disk of %s is nearly full",
                                   tiers->config.folder);
        int r = remove_file(tiers, victim, error);
        if (r < 0)
            return r;
    }
}

static void note_result(struct tiers *tiers, int result, struct error *error)
{
    if (result < 0 && !tiers->failing) {
        error_prepend(error, "KV pages are not being saved, and will be recomputed");
        tiers->config.warn(error->message);
    }
    tiers->failing = result < 0;
}

static void write_file(struct tiers *tiers, const struct disk_file *file, const char *bytes,
                       enum grade grade, int64_t used_ms)
{
    bool held = grade == GRADE_HELD;
    if (!may_write(tiers, held, used_ms))
        return;
    struct error error;
    int r = make_room(tiers, find_stock(tiers, file->tenant), ROUND_UP(file->size, BLOCK_BYTES),
                      grade, &error);
    bool written =
        r > 0 && (r = disk_write(tiers->config.folder, file, bytes, held, used_ms, &error)) >= 0;
    if (written) {
        LOCK(tiers);
        struct entry *entry = find(tiers, &file->key) ?: add_entry(tiers, file, grade);
        entry->damaged = false;
        entry->file_used_ms = used_ms;
        entry->used_ms = MAX(entry->used_ms, used_ms);
        enter(tiers, entry, TIER_DISK);
    }
    if (written && !held)
        tell_expiring(tiers, used_ms);
    if (!tiers->folder.inode) /* The write may have made it. */
        disk_identify(tiers->config.folder, &tiers->folder);
    note_result(tiers, r, &error);
}

static void write_down(struct tiers *tiers, const struct entry *entry)
{
    struct disk_file file = file_of(entry);
    if (!has_file(tiers, entry))
        write_file(tiers, &file, entry->in_ram, entry->grade, last_use(tiers, entry));
}

static void trim_ram(struct tiers *tiers)
{
    while (tiers->usage[TIER_RAM].bytes > tiers->usage[TIER_RAM].budget) {
        struct entry *victim =
            oldest(tiers, richest(tiers, TIER_RAM, NULL, 0), TIER_RAM, GRADE_HELD);
        write_down(tiers, victim);
        leave(tiers, victim, TIER_RAM);
    }
}

void tiers_trim(struct tiers *tiers)
{
    struct error error;
    note_result(tiers, make_room(tiers, NULL, 0, GRADE_HELD, &error), &error);
}

void tiers_hold(struct tiers *tiers, const struct page_key *key, bool held)
{
    if (!held)
        survey(tiers);
    struct entry *entry = find(tiers, key);
    enum grade grade = held ? GRADE_HELD : GRADE_SPARE;
    if (!entry)
        return;
    bool changes = entry->grade != grade;
    if (changes && !held && !entry->owner) { /* Removing its owner could never find it. */
        tiers_erase(tiers, key, &(struct error){0});
        return;
    }
    struct disk_file file = file_of(entry);
    if (changes)
        disk_hold(tiers->config.folder, &file, held);
    pthread_mutex_lock(&tiers->lock);
    entry->unchecked = false;
    entry->grade = grade;
    if (changes)
        touch(entry);
    pthread_mutex_unlock(&tiers->lock);
    if (held && entry->in_ram)
        write_down(tiers, entry);
    if (!held && has_file(tiers, entry)) {
        update_file_time(tiers, key);
        tell_expiring(tiers, last_use(tiers, entry));
    }
}

void tiers_uncheck(struct tiers *tiers, const struct account *account)
{
    pthread_mutex_lock(&tiers->lock);
    struct stock *stock = stock_of(tiers, account->id);
    for (int tier = 0; tier < N_TIERS; tier++) {
        const struct list *head = &stock->lists[tier][GRADE_HELD];
        for (struct list *link = head->next; link != head; link = link->next)
            entry_at(link, tier)->unchecked = true;
    }
    pthread_mutex_unlock(&tiers->lock);
    if (tiers->config.on_unchecked)
        tiers->config.on_unchecked(tiers->config.context);
}

bool tiers_check_page(struct tiers *tiers, const struct page_key *key, bool held)
{
    struct entry *entry = find(tiers, key);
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
    /* The store knows whose a held page is. Only a cache key's pages outlast their hold. */
    struct disk_file file = {((const struct record *)record->data)->key, record->size, account->id,
                             !held || use->is_cache_key ? use->owner : 0};
    find_stock(tiers, account->id)->account = account;
    if (tiers->lost_ms && use->used_ms && use->used_ms <= tiers->lost_ms)
        return;
    enum grade grade = held ? GRADE_HELD : GRADE_SPARE;
    struct error ignored;
    if (tiers_has(tiers, &file.key) || tiers_erase(tiers, &file.key, &ignored) < 0) {
        update_file_time(tiers, &file.key);
        if (held)
            tiers_hold(tiers, &file.key, true);
        return;
    }
    bool fits_ram = file.size <= tiers->usage[TIER_RAM].budget;
    if (fits_ram) {
        char *copy = xmemdup(record->data, record->size);
        LOCK(tiers);
        struct entry *entry = add_entry(tiers, &file, grade);
        entry->in_ram = copy;
        entry->used_ms = use->used_ms;
        enter(tiers, entry, TIER_RAM);
    }
    if (held || !fits_ram)
        write_file(tiers, &file, record->data, grade, use->used_ms);
    trim_ram(tiers);
}

int tiers_erase(struct tiers *tiers, const struct page_key *key, struct error *error)
{
    struct entry *entry = find(tiers, key);
    if (entry && entry->in_ram)
        leave(tiers, entry, TIER_RAM);
    return (entry = find(tiers, key)) ? remove_file(tiers, entry, error) : 0;
}

static void list_grade(const struct stock *stock, enum tier tier, enum grade grade, struct buf *out)
{
    const struct list *head = &stock->lists[tier][grade];
    for (struct list *link = head->next; link != head; link = link->next) {
        const struct entry *entry = entry_at(link, tier);
        if (tier == TIER_RAM && is_in(entry, TIER_DISK))
            continue;
        struct stored_page page = {
            .key = entry->index.key,
            .owner = entry->owner,
            .used_ms = entry->used_ms,
            .disk_bytes = tier == TIER_DISK ? cost_of(entry, tier) : 0,
            .held = grade == GRADE_HELD,
            .unchecked = entry->unchecked,
        };
        buf_add(out, &page, sizeof page);
    }
}

size_t tiers_list(struct tiers *tiers, const struct account *account, struct stored_page **out)
{
    struct buf pages = {0};
    survey(tiers);
    LOCK(tiers);
    list_for_each (struct stock, stock, &tiers->stocks, link)
        for (int tier = 0; tier < N_TIERS && (!account || account->id == stock->tenant); tier++)
            for (enum grade grade = 0; grade <= GRADE_HELD; grade++)
                list_grade(stock, tier, grade, &pages);
    *out = (struct stored_page *)pages.data;
    return pages.size / sizeof **out;
}
