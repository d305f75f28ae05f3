#include "libkv/engine/cache_command.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/cache/record.h"
#include "libkv/cache/retention.h"

struct trip {
    struct move move;
    struct cache_command command;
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
    struct cache_command *command = &trip->command;
    if (command->id && trip->result < 0) {
        engine_event_add_failure(trip->events, EVENT_FAILED, command->id, -EIO, &trip->error);
    } else if (command->id) {
        struct engine_event *event = engine_event_add(trip->events, EVENT_ANSWER, command->id);
        event->answer.count = trip->result;
        event->answer.record = command->record;
        command->record = (struct buf){0};
    }
    keys_free(&command->keys);
    buf_free(&command->record);
    free(trip);
}

/* Returns how many pages it has freed. */
static int change_pool(const struct cache_command *command, struct runner *runner)
{
    struct cache *cache = runner->cache;
    struct holding *holding = cache_holding(cache, command->account);
    int n_before = holding->n_pages;
    struct page_use use = {.used_ms = clock_unix_ms()};
    for (size_t i = 0; i < command->keys.n; i++) {
        int32_t page = cache_find(cache, &command->keys.items[i]);
        if (page == CACHE_MISS)
            continue;
        if (command->kind == CACHE_COMMAND_HOLD)
            cache_note_use(cache, page, &use);
        cache_hold(cache, page, command->kind == CACHE_COMMAND_HOLD);
        if (command->kind == CACHE_COMMAND_ERASE)
            cache_drop(cache, page);
    }
    if (command->kind == CACHE_COMMAND_ERASE) {
        history_forget(&runner->history, command->account, command->owner, &command->keys);
        if (command->owner)
            cache_clear_owner(cache, holding, command->owner);
    } else if (command->kind == CACHE_COMMAND_CLEAR) {
        history_clear(&runner->history, command->account);
        cache_clear(cache, holding, command->all);
    } else if (command->kind == CACHE_COMMAND_RECHECK) {
        cache_disown(cache, holding, use.used_ms);
    }
    return n_before - holding->n_pages;
}

static void change_tiers(struct move *move, struct buf *scratch)
{
    struct trip *trip = trip_of(move);
    const struct cache_command *command = &trip->command;
    struct tiers *tiers = mover_tiers(move->mover);
    int r = 0;
    /* Whoever waits for an erasure must find another daemon's files gone too. */
    if (command->id &&
        (command->kind == CACHE_COMMAND_ERASE || command->kind == CACHE_COMMAND_CLEAR))
        tiers_scan(tiers);
    if (command->kind == CACHE_COMMAND_TRIM)
        tiers_trim(tiers);
    else if (command->kind == CACHE_COMMAND_RECHECK)
        tiers_uncheck(tiers, command->account);
    else if (command->kind == CACHE_COMMAND_CLEAR)
        r = retention_clear(tiers, command->account, &command->keys, command->all, &trip->error);
    else if (command->kind == CACHE_COMMAND_ERASE)
        r = retention_erase(tiers, command->account, command->owner, &command->keys, &trip->error);
    else
        for (size_t i = 0; i < command->keys.n; i++)
            tiers_hold(tiers, &command->keys.items[i], command->kind == CACHE_COMMAND_HOLD);
    trip->result = r < 0 ? r : trip->result + r;
}

static void run_retention(struct move *move, struct buf *scratch)
{
    struct cache_command *command = &trip_of(move)->command;
    struct tiers *tiers = mover_tiers(move->mover);
    if (command->kind == CACHE_COMMAND_MEASURE) {
        retention_measure(tiers, command->account, &command->keys, &command->record);
    } else if (command->kind == CACHE_COMMAND_UNCHECKED) {
        retention_apply_verdicts(tiers, &command->record);
        retention_list_unchecked(tiers, command->account, &command->record);
    } else {
        struct expiry_result result = retention_expire(tiers, command->cutoff_ms, command->all);
        buf_add(&command->record, &result, sizeof result);
    }
}

static void give_saver(struct trip *trip, const struct cache_command_place *place,
                       void (*run)(struct move *move, struct buf *scratch))
{
    trip->move = (struct move){.run = run, .finish = answer, .owner = trip->command.account};
    mover_give_saver(place->commons->mover, &trip->move);
}

static void start_change(struct trip *trip, const struct cache_command_place *place)
{
    if (trip->command.owner)
        pins_remove(&place->commons->pins, trip->command.account, trip->command.owner);
    for (int i = 0; i < place->n_runners; i++)
        trip->result += change_pool(&trip->command, place->runners[i]);
    give_saver(trip, place, change_tiers);
}

static void run_read(struct move *move, struct buf *scratch)
{
    struct trip *trip = trip_of(move);
    struct cache_command *command = &trip->command;
    const struct port *port = move->port;
    if (trip->page == CACHE_MISS) {
        trip->result = tiers_get(mover_tiers(move->mover), &command->key, 0, port->page_bytes,
                                 &command->record) >= 0;
    } else {
        struct record *record = record_start(&command->record, &command->key, port->page_bytes);
        trip->result = port->backend->class->read_page(port->backend, trip->page, record->bytes);
    }
    ((struct record *)command->record.data)->key = command->alias;
    record_seal(&command->record);
}

static void finish_read(struct move *move)
{
    if (trip_of(move)->page != CACHE_MISS)
        cache_release(move->port->cache, trip_of(move)->page, 0);
    answer(move);
}

static void start_read(struct trip *trip)
{
    struct port *port = &trip->command.runner->port;
    trip->page = cache_find(port->cache, &trip->command.key);
    if (trip->page != CACHE_MISS && cache_page(port->cache, trip->page)->n_filled < PAGE_TOKENS)
        trip->page = CACHE_MISS;
    if (trip->page != CACHE_MISS)
        cache_retain(port->cache, trip->page);
    trip->move = (struct move){run_read, finish_read, .port = port, .owner = trip->command.account};
    mover_give_loader(port->mover, &trip->move);
}

static void run_write(struct move *move, struct buf *scratch)
{
    struct trip *trip = trip_of(move);
    const struct buf *record = &trip->command.record;
    const struct port *port = move->port;
    trip->result = record_is_sound(record, &trip->command.alias, port->page_bytes) &&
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
    struct cache_command *command = &trip->command;
    struct tiers *tiers = mover_tiers(move->mover);
    if (!record_is_sound(&command->record, &command->alias, command->runner->info.page_bytes))
        return;
    ((struct record *)command->record.data)->key = command->key;
    record_seal(&command->record);
    tiers_put(tiers, command->account, &command->record, false,
              &(struct page_use){command->owner, .used_ms = clock_unix_ms()});
    trip->result = tiers_has(tiers, &command->key);
}

/* A page that the pool has already stays as it is, and the record is only checked. */
static void start_write(struct trip *trip, const struct cache_command_place *place)
{
    struct port *port = &trip->command.runner->port;
    trip->move =
        (struct move){run_write, finish_write, .port = port, .owner = trip->command.account};
    if (trip->command.runner->sleeps) {
        give_saver(trip, place, write_to_tiers);
        return;
    }
    if (cache_find(port->cache, &trip->command.key) == CACHE_MISS) {
        for (int i = 0; i < place->n_runners; i++)
            while (cache_available(port->cache) == 0 && cache_shrink(place->runners[i]->cache))
                continue;
        if (cache_available(port->cache) == 0) {
            answer(&trip->move);
            return;
        }
        trip->page = cache_allocate(
            port->cache,
            scheduler_lane(&trip->command.runner->scheduler, trip->command.account)->holding);
        cache_note_use(port->cache, trip->page,
                       &(struct page_use){trip->command.owner, .used_ms = clock_unix_ms()});
        cache_publish(port->cache, trip->page, &trip->command.key, PAGE_TOKENS);
        cache_start_load(port->cache, trip->page);
    }
    mover_give_loader(port->mover, &trip->move);
}

void cache_command_start(const struct cache_command *command,
                         const struct cache_command_place *place)
{
    struct trip *trip = xmalloc(sizeof *trip);
    *trip = (struct trip){.command = *command, .events = place->events, .page = CACHE_MISS};
    if (command->kind == CACHE_COMMAND_PINS) {
        pins_list(&place->commons->pins, command->account, &trip->command.record);
        answer(&trip->move);
    } else if (command->kind == CACHE_COMMAND_READ) {
        start_read(trip);
    } else if (command->kind == CACHE_COMMAND_WRITE) {
        start_write(trip, place);
    } else if (command->kind >= CACHE_COMMAND_MEASURE) {
        give_saver(trip, place, run_retention);
    } else {
        start_change(trip, place);
    }
}
