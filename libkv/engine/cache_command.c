#include "libkv/engine/cache_command.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/cache/record.h"
#include "libkv/cache/retention.h"

struct pending_command {
    struct offload_op op;
    struct cache_command command;
    struct list *events;
    int32_t page; /* the referenced page that it reads or writes; or CACHE_MISS */
    int result;   /* a count, or a negative errno */
    struct error error;
};

static struct pending_command *pending_of(struct offload_op *op)
{
    return CONTAINER_OF(op, struct pending_command, op);
}

/* The last step of every command. Frees the command. */
static void send_answer(struct offload_op *op)
{
    struct pending_command *pending = pending_of(op);
    struct cache_command *command = &pending->command;
    if (command->id && pending->result < 0) {
        engine_event_add_failure(pending->events, EVENT_FAILED, command->id, -EIO, &pending->error);
    } else if (command->id) {
        struct engine_event *event = engine_event_add(pending->events, EVENT_ANSWER, command->id);
        event->answer.count = pending->result;
        event->answer.record = command->record;
        command->record = (struct buf){0};
    }
    keys_free(&command->keys);
    buf_free(&command->record);
    free(pending);
}

/* Applies the command to one runner's pool. Returns how many pages it freed. */
static int change_pool(const struct cache_command *command, struct runner *runner)
{
    struct cache *cache = runner->cache;
    struct tenant_kv_usage *tenant = cache_tenant_usage(cache, command->account);
    int n_before = tenant->n_pages;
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
            cache_clear_owner(cache, tenant, command->owner);
    } else if (command->kind == CACHE_COMMAND_CLEAR) {
        history_clear(&runner->history, command->account);
        cache_clear(cache, tenant, command->all);
    } else if (command->kind == CACHE_COMMAND_RECHECK) {
        cache_unhold_until(cache, tenant, use.used_ms);
    }
    return n_before - tenant->n_pages;
}

/* Applies the command to the lower tiers, on the saver. */
static void change_tiers(struct offload_op *op, struct buf *scratch)
{
    struct pending_command *pending = pending_of(op);
    const struct cache_command *command = &pending->command;
    struct tiers *tiers = offloader_tiers(op->offloader);
    int r = 0;
    /* A caller that waits for an erasure expects another daemon's files to be gone too. */
    if (command->id &&
        (command->kind == CACHE_COMMAND_ERASE || command->kind == CACHE_COMMAND_CLEAR))
        tiers_scan(tiers);
    if (command->kind == CACHE_COMMAND_TRIM)
        tiers_trim(tiers);
    else if (command->kind == CACHE_COMMAND_RECHECK)
        tiers_uncheck(tiers, command->account);
    else if (command->kind == CACHE_COMMAND_CLEAR)
        r = retention_clear(tiers, command->account, &command->keys, command->all, &pending->error);
    else if (command->kind == CACHE_COMMAND_ERASE)
        r = retention_erase(tiers, command->account, command->owner, &command->keys,
                            &pending->error);
    else
        for (size_t i = 0; i < command->keys.n; i++)
            tiers_hold(tiers, &command->keys.items[i], command->kind == CACHE_COMMAND_HOLD);
    pending->result = r < 0 ? r : pending->result + r;
}

static void run_retention(struct offload_op *op, struct buf *scratch)
{
    struct cache_command *command = &pending_of(op)->command;
    struct tiers *tiers = offloader_tiers(op->offloader);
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

static void run_on_saver(struct pending_command *pending,
                         const struct cache_command_context *context,
                         void (*run)(struct offload_op *op, struct buf *scratch))
{
    pending->op =
        (struct offload_op){.run = run, .finish = send_answer, .account = pending->command.account};
    offloader_run_on_saver(context->shared->offloader, &pending->op);
}

static void start_change(struct pending_command *pending,
                         const struct cache_command_context *context)
{
    if (pending->command.owner)
        pins_remove(&context->shared->pins, pending->command.account, pending->command.owner);
    for (int i = 0; i < context->n_runners; i++)
        pending->result += change_pool(&pending->command, context->runners[i]);
    run_on_saver(pending, context, change_tiers);
}

/* Runs on a loader. Reads the page from the pool if it is there, or else from a lower tier. */
static void run_read(struct offload_op *op, struct buf *scratch)
{
    struct pending_command *pending = pending_of(op);
    struct cache_command *command = &pending->command;
    const struct offload_pool *pool = op->pool;
    if (pending->page == CACHE_MISS) {
        pending->result = tiers_get(offloader_tiers(op->offloader), &command->key, 0,
                                    pool->page_bytes, &command->record) >= 0;
    } else {
        struct record *record = record_start(&command->record, &command->key, pool->page_bytes);
        pending->result =
            pool->backend->class->read_page(pool->backend, pending->page, record->bytes);
    }
    ((struct record *)command->record.data)->key = command->alias;
    record_seal(&command->record);
}

static void finish_read(struct offload_op *op)
{
    if (pending_of(op)->page != CACHE_MISS)
        cache_release(op->pool->cache, pending_of(op)->page, 0);
    send_answer(op);
}

static void start_read(struct pending_command *pending)
{
    struct offload_pool *pool = &pending->command.runner->pool;
    pending->page = cache_find(pool->cache, &pending->command.key);
    if (pending->page != CACHE_MISS &&
        cache_page(pool->cache, pending->page)->n_filled < PAGE_TOKENS)
        pending->page = CACHE_MISS;
    if (pending->page != CACHE_MISS)
        cache_retain(pool->cache, pending->page);
    pending->op = (struct offload_op){run_read, finish_read, .pool = pool,
                                      .account = pending->command.account};
    offloader_run_on_loader(pool->offloader, &pending->op);
}

static void run_write(struct offload_op *op, struct buf *scratch)
{
    struct pending_command *pending = pending_of(op);
    const struct buf *record = &pending->command.record;
    const struct offload_pool *pool = op->pool;
    pending->result =
        record_is_valid(record, &pending->command.alias, pool->page_bytes) &&
        (pending->page == CACHE_MISS ||
         pool->backend->class->write_page(pool->backend, pending->page,
                                          record_in(record, pool->page_bytes)->bytes));
}

/*
 * An imported page is held only once its session is stored. Until then the page is saved like a
 * swapped-out page, and has the highest eviction priority.
 */
static void finish_write(struct offload_op *op)
{
    struct pending_command *pending = pending_of(op);
    struct cache *cache = op->pool->cache;
    if (pending->page != CACHE_MISS) {
        cache_loaded(cache, pending->page, pending->result ? PAGE_TOKENS : 0, TIER_POOL);
        cache_swap_out(cache, pending->page, true);
        cache_release(cache, pending->page, EVICTION_PRIORITY_MAX);
    }
    send_answer(op);
}

/* A sleeping runner has no pool, so its page goes straight to the lower tiers. */
static void write_to_tiers(struct offload_op *op, struct buf *scratch)
{
    struct pending_command *pending = pending_of(op);
    struct cache_command *command = &pending->command;
    struct tiers *tiers = offloader_tiers(op->offloader);
    if (!record_is_valid(&command->record, &command->alias, command->runner->info.page_bytes))
        return;
    ((struct record *)command->record.data)->key = command->key;
    record_seal(&command->record);
    tiers_put(tiers, command->account, &command->record, false,
              &(struct page_use){command->owner, .used_ms = clock_unix_ms()});
    pending->result = tiers_has(tiers, &command->key);
}

/* If the pool has the page already, that page stays, and the record is only validated. */
static void start_write(struct pending_command *pending,
                        const struct cache_command_context *context)
{
    struct offload_pool *pool = &pending->command.runner->pool;
    pending->op = (struct offload_op){run_write, finish_write, .pool = pool,
                                      .account = pending->command.account};
    if (pending->command.runner->asleep) {
        run_on_saver(pending, context, write_to_tiers);
        return;
    }
    if (cache_find(pool->cache, &pending->command.key) == CACHE_MISS) {
        for (int i = 0; i < context->n_runners; i++)
            while (cache_available(pool->cache) == 0 && cache_shrink(context->runners[i]->cache))
                continue;
        if (cache_available(pool->cache) == 0) {
            send_answer(&pending->op);
            return;
        }
        pending->page = cache_allocate(
            pool->cache,
            scheduler_queue(&pending->command.runner->scheduler, pending->command.account)->tenant);
        cache_note_use(pool->cache, pending->page,
                       &(struct page_use){pending->command.owner, .used_ms = clock_unix_ms()});
        cache_set_key(pool->cache, pending->page, &pending->command.key, PAGE_TOKENS);
        cache_start_load(pool->cache, pending->page);
    }
    offloader_run_on_loader(pool->offloader, &pending->op);
}

void cache_command_start(const struct cache_command *command,
                         const struct cache_command_context *context)
{
    struct pending_command *pending = xmalloc(sizeof *pending);
    *pending = (struct pending_command){
        .command = *command, .events = context->events, .page = CACHE_MISS};
    switch (command->kind) {
    case CACHE_COMMAND_HOLD:
    case CACHE_COMMAND_RELEASE:
    case CACHE_COMMAND_ERASE:
    case CACHE_COMMAND_CLEAR:
    case CACHE_COMMAND_RECHECK:
    case CACHE_COMMAND_TRIM:
        start_change(pending, context);
        break;
    case CACHE_COMMAND_PINS:
        pins_list(&context->shared->pins, command->account, &pending->command.record);
        send_answer(&pending->op);
        break;
    case CACHE_COMMAND_READ:
        start_read(pending);
        break;
    case CACHE_COMMAND_WRITE:
        start_write(pending, context);
        break;
    case CACHE_COMMAND_MEASURE:
    case CACHE_COMMAND_UNCHECKED:
    case CACHE_COMMAND_EXPIRE:
        run_on_saver(pending, context, run_retention);
        break;
    }
}
