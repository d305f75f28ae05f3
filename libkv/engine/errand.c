#include "engine/errand.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "cache/record.h"
#include "cache/retention.h"

struct trip {
    struct move move;
    struct errand errand;
    struct list *events;
    int32_t page; /* that it reads or writes, and has a reference to; or CACHE_MISS */
    int result;   /* a count, or a failure */
    struct error error;
};

static struct trip *trip_of(struct move *move)
{
    return CONTAINER_OF(move, struct trip, move);
}

static void answer(struct move *move)
{
    struct trip *trip = trip_of(move);
    struct errand *errand = &trip->errand;
    if (errand->id && trip->result < 0) {
        engine_event_add_failure(trip->events, EVENT_FAILED, errand->id, -EIO, &trip->error);
    } else if (errand->id) {
        struct engine_event *event = engine_event_add(trip->events, EVENT_ANSWER, errand->id);
        event->answer.count = trip->result;
        event->answer.record = errand->record;
        errand->record = (struct buf){0};
    }
    keys_free(&errand->keys);
    buf_free(&errand->record);
    free(trip);
}

/* Returns how many pages it has freed. */
static int change_pool(const struct errand *errand, struct runner *runner)
{
    struct cache *cache = runner->cache;
    struct holding *holding = cache_holding(cache, errand->account);
    int n_before = holding->n_pages;
    struct page_use use = {.used_ms = clock_unix_ms()};
    for (size_t i = 0; i < errand->keys.n; i++) {
        int32_t page = cache_find(cache, &errand->keys.items[i]);
        if (page == CACHE_MISS)
            continue;
        if (errand->kind == ERRAND_HOLD)
            cache_note_use(cache, page, &use);
        cache_hold(cache, page, errand->kind == ERRAND_HOLD);
        if (errand->kind == ERRAND_ERASE)
            cache_drop(cache, page);
    }
    if (errand->kind == ERRAND_ERASE) {
        history_forget(&runner->history, errand->account, errand->owner, &errand->keys);
        if (errand->owner)
            cache_clear_owner(cache, holding, errand->owner);
    } else if (errand->kind == ERRAND_CLEAR) {
        history_clear(&runner->history, errand->account);
        cache_clear(cache, holding, errand->all);
    } else if (errand->kind == ERRAND_RECHECK) {
        cache_disown(cache, holding, use.used_ms);
    }
    return n_before - holding->n_pages;
}

static void change_tiers(struct move *move, struct buf *scratch)
{
    struct trip *trip = trip_of(move);
    const struct errand *errand = &trip->errand;
    struct tiers *tiers = mover_tiers(move->mover);
    int r = 0;
    /* Whoever waits for an erasure must find another daemon's files gone too. */
    if (errand->id && (errand->kind == ERRAND_ERASE || errand->kind == ERRAND_CLEAR))
        tiers_scan(tiers);
    if (errand->kind == ERRAND_TRIM)
        tiers_trim(tiers);
    else if (errand->kind == ERRAND_RECHECK)
        tiers_uncheck(tiers, errand->account);
    else if (errand->kind == ERRAND_CLEAR)
        r = retention_clear(tiers, errand->account, &errand->keys, errand->all, &trip->error);
    else if (errand->kind == ERRAND_ERASE)
        r = retention_erase(tiers, errand->account, errand->owner, &errand->keys, &trip->error);
    else
        for (size_t i = 0; i < errand->keys.n; i++)
            tiers_hold(tiers, &errand->keys.items[i], errand->kind == ERRAND_HOLD);
    trip->result = r < 0 ? r : trip->result + r;
}

static void run_retention(struct move *move, struct buf *scratch)
{
    struct errand *errand = &trip_of(move)->errand;
    struct tiers *tiers = mover_tiers(move->mover);
    if (errand->kind == ERRAND_MEASURE) {
        retention_measure(tiers, errand->account, &errand->keys, &errand->record);
    } else if (errand->kind == ERRAND_UNCHECKED) {
        retention_apply_verdicts(tiers, &errand->record);
        retention_list_unchecked(tiers, errand->account, &errand->record);
    } else {
        struct expiry_result result = retention_expire(tiers, errand->cutoff_ms, errand->all);
        buf_add(&errand->record, &result, sizeof result);
    }
}

static void give_saver(struct trip *trip, const struct errand_place *place,
                       void (*run)(struct move *move, struct buf *scratch))
{
    trip->move = (struct move){.run = run, .finish = answer, .owner = trip->errand.account};
    mover_give_saver(place->commons->mover, &trip->move);
}

static void start_change(struct trip *trip, const struct errand_place *place)
{
    if (trip->errand.owner)
        pins_remove(&place->commons->pins, trip->errand.account, trip->errand.owner);
    for (int i = 0; i < place->n_runners; i++)
        trip->result += change_pool(&trip->errand, place->runners[i]);
    give_saver(trip, place, change_tiers);
}

static void run_read(struct move *move, struct buf *scratch)
{
    struct trip *trip = trip_of(move);
    struct errand *errand = &trip->errand;
    const struct port *port = move->port;
    if (trip->page == CACHE_MISS) {
        trip->result = tiers_get(mover_tiers(move->mover), &errand->key, 0, port->page_bytes,
                                 &errand->record) >= 0;
    } else {
        struct record *record = record_start(&errand->record, &errand->key, port->page_bytes);
        trip->result = port->backend->class->read_page(port->backend, trip->page, record->bytes);
    }
    ((struct record *)errand->record.data)->key = errand->alias;
    record_seal(&errand->record);
}

static void finish_read(struct move *move)
{
    if (trip_of(move)->page != CACHE_MISS)
        cache_release(move->port->cache, trip_of(move)->page, 0);
    answer(move);
}

static void start_read(struct trip *trip)
{
    struct port *port = &trip->errand.runner->port;
    trip->page = cache_find(port->cache, &trip->errand.key);
    if (trip->page != CACHE_MISS && cache_page(port->cache, trip->page)->n_filled < PAGE_TOKENS)
        trip->page = CACHE_MISS;
    if (trip->page != CACHE_MISS)
        cache_retain(port->cache, trip->page);
    trip->move = (struct move){run_read, finish_read, .port = port, .owner = trip->errand.account};
    mover_give_loader(port->mover, &trip->move);
}

static void run_write(struct move *move, struct buf *scratch)
{
    struct trip *trip = trip_of(move);
    const struct buf *record = &trip->errand.record;
    const struct port *port = move->port;
    trip->result = record_is_sound(record, &trip->errand.alias, port->page_bytes) &&
                   (trip->page == CACHE_MISS ||
                    port->backend->class->write_page(port->backend, trip->page,
                                                     record_in(record, port->page_bytes)->bytes));
}

/* It is held only once its session is stored, but must last until then. */
static void finish_write(struct move *move)
{
    struct trip *trip = trip_of(move);
    struct cache *cache = move->port->cache;
    if (trip->page != CACHE_MISS) {
        cache_loaded(cache, trip->page, trip->result ? PAGE_TOKENS : 0, TIER_POOL);
        cache_swap(cache, trip->page, true);
        cache_release(cache, trip->page, N_WORTHS - 1);
    }
    answer(move);
}

/* A sleeping runner has no pool, so its page goes straight to the lower tiers. */
static void write_to_tiers(struct move *move, struct buf *scratch)
{
    struct trip *trip = trip_of(move);
    struct errand *errand = &trip->errand;
    struct tiers *tiers = mover_tiers(move->mover);
    if (!record_is_sound(&errand->record, &errand->alias, errand->runner->info.page_bytes))
        return;
    ((struct record *)errand->record.data)->key = errand->key;
    record_seal(&errand->record);
    tiers_put(tiers, errand->account, &errand->record, false,
              &(struct page_use){errand->owner, .used_ms = clock_unix_ms()});
    trip->result = tiers_has(tiers, &errand->key);
}

/* A page that the pool has already stays as it is, and the record is only checked. */
static void start_write(struct trip *trip, const struct errand_place *place)
{
    struct port *port = &trip->errand.runner->port;
    trip->move =
        (struct move){run_write, finish_write, .port = port, .owner = trip->errand.account};
    if (trip->errand.runner->sleeps) {
        give_saver(trip, place, write_to_tiers);
        return;
    }
    if (cache_find(port->cache, &trip->errand.key) == CACHE_MISS) {
        for (int i = 0; i < place->n_runners; i++)
            while (cache_available(port->cache) == 0 && cache_shrink(place->runners[i]->cache))
                continue;
        if (cache_available(port->cache) == 0) {
            answer(&trip->move);
            return;
        }
        trip->page = cache_allocate(
            port->cache,
            scheduler_lane(&trip->errand.runner->scheduler, trip->errand.account)->holding);
        cache_note_use(port->cache, trip->page,
                       &(struct page_use){trip->errand.owner, .used_ms = clock_unix_ms()});
        cache_publish(port->cache, trip->page, &trip->errand.key, PAGE_TOKENS);
        cache_start_load(port->cache, trip->page);
    }
    mover_give_loader(port->mover, &trip->move);
}

void errand_start(const struct errand *errand, const struct errand_place *place)
{
    struct trip *trip = xmalloc(sizeof *trip);
    *trip = (struct trip){.errand = *errand, .events = place->events, .page = CACHE_MISS};
    if (errand->kind == ERRAND_PINS) {
        pins_list(&place->commons->pins, errand->account, &trip->errand.record);
        answer(&trip->move);
    } else if (errand->kind == ERRAND_READ) {
        start_read(trip);
    } else if (errand->kind == ERRAND_WRITE) {
        start_write(trip, place);
    } else if (errand->kind >= ERRAND_MEASURE) {
        give_saver(trip, place, run_retention);
    } else {
        start_change(trip, place);
    }
}
