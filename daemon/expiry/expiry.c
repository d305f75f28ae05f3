#include "daemon/expiry/expiry.h"

#include <sys/timerfd.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/core/log.h"
#include "daemon/expiry/expirer.h"
#include "daemon/request/start.h"
#include "libkv/cache/retention.h"
#include "libkv/session/stored_keys.h"

struct expiry {
    struct daemon *daemon;
    int64_t ttl_ms;
    int timer, folder_lock;
    struct event *event;
    struct list waits;
    bool has_started;

    /* The sweep under way. */
    struct list *cursor; /* the last tenant that it has reached; NULL between sweeps */
    bool has_request;
    bool audits;      /* It also checks each held page file against its tenant's store. */
    bool is_at_files; /* It has done the tenants' stores, and is at its last part. */
    int64_t cutoff_ms;

    /* The thread that writes page files changes these too. The lock also covers the timer. */
    pthread_mutex_t lock;
    int64_t oldest_ms; /* a lower bound on the last use of everything that will expire */
    bool needs_audit;
};

/* The state of one internal request of a sweep: for a tenant's store, or for all page files. */
struct sweep_part {
    struct keys orphans;
    int64_t oldest_ms;
    bool is_complete, has_failed;
};

/* When the next sweep is due, or INT64_MAX for never. Call with the lock held. */
static int64_t due_ms(const struct expiry *expiry)
{
    if (expiry->needs_audit)
        return 1;
    return expiry->ttl_ms && expiry->oldest_ms < INT64_MAX ? expiry->oldest_ms + expiry->ttl_ms
                                                           : INT64_MAX;
}

static void note(struct expiry *expiry, int64_t used_ms, bool needs_audit)
{
    pthread_mutex_lock(&expiry->lock);
    int64_t earlier_due_ms = due_ms(expiry);
    expiry->oldest_ms = MIN(expiry->oldest_ms, used_ms);
    expiry->needs_audit |= needs_audit;
    if (due_ms(expiry) != earlier_due_ms)
        expirer_set_timer(expiry->timer, due_ms(expiry));
    pthread_mutex_unlock(&expiry->lock);
}

static void on_expiring(void *context, int64_t used_ms)
{
    note(context, used_ms, false);
}

static void on_unchecked(void *context)
{
    note(context, INT64_MAX, true);
}

void expiry_note_key(struct daemon *daemon, struct tenant *tenant, int64_t used_ms)
{
    tenant->oldest_key_ms = MIN(tenant->oldest_key_ms, used_ms);
    note(daemon->expiry, used_ms, false);
}

/* A time of last use that makes a sweep due in EXPIRER_RETRY_MS, for retrying after a failure. */
static int64_t retry_use_ms(const struct expiry *expiry)
{
    return clock_unix_ms() + EXPIRER_RETRY_MS - expiry->ttl_ms;
}

static void complete(struct request *request)
{
    ((struct sweep_part *)request->state)->is_complete = true;
    request_end(request);
}

static void note_failure(struct request *request, const struct error *error)
{
    ((struct sweep_part *)request->state)->has_failed = true;
    log_error("the cache on disk could not be expired: %s", error->message);
}

/* The audit is a loop: the engine lists a batch of unchecked pages, the store says which of them
 * are held, and the engine applies those verdicts and lists the next batch. */
static request_step exchange_verdicts;

static int judge_pages(struct request *request, struct error *error)
{
    if (stored_keys_audit(request->tenant->store, &request->answer.record, error) < 0)
        note_failure(request, error);
    return 0;
}

static void judge_or_complete(struct request *request)
{
    if (request->answer.record.size > 0)
        request_run(request, WORKER_STORE, judge_pages, exchange_verdicts);
    else
        complete(request);
}

static void exchange_verdicts(struct request *request)
{
    struct cache_command command = {CACHE_COMMAND_UNCHECKED, .record = request->answer.record};
    request->answer.record = (struct buf){0};
    request_send_cache_command(request, command, judge_or_complete);
}

static void audit_if_needed(struct request *request)
{
    (request->daemon->expiry->audits ? exchange_verdicts : complete)(request);
}

static void erase_orphans(struct request *request)
{
    const struct keys *orphans = &((struct sweep_part *)request->state)->orphans;
    if (orphans->n > 0)
        request_send_cache_command(
            request, (struct cache_command){CACHE_COMMAND_ERASE, .keys = keys_copy(orphans)},
            audit_if_needed);
    else
        audit_if_needed(request);
}

static int expire_keys(struct request *request, struct error *error)
{
    struct sweep_part *part = request->state;
    if (stored_keys_expire(request->tenant->store, request->daemon->expiry->cutoff_ms,
                           &part->orphans, &part->oldest_ms, error) < 0)
        note_failure(request, error);
    return 0;
}

static void start_keys(struct request *request)
{
    request_run(request, WORKER_STORE, expire_keys, erase_orphans);
}

static void note_files(struct request *request)
{
    const struct expiry_result *result = (struct expiry_result *)request->answer.record.data;
    ((struct sweep_part *)request->state)->oldest_ms = result->oldest_ms;
    if (result->result < 0)
        note_failure(request, &result->error);
    complete(request);
}

static void end_request(struct request *request)
{
    struct sweep_part *part = request->state;
    struct expiry *expiry = request->daemon->expiry;
    if (!part->is_complete || part->has_failed)
        part->oldest_ms = MIN(part->oldest_ms, retry_use_ms(expiry));
    if (expiry->is_at_files)
        note(expiry, part->oldest_ms, false);
    else
        expiry_note_key(request->daemon, request->tenant, part->oldest_ms);
    keys_free(&part->orphans);
    expiry->has_request = false;
    event_active(expiry->event, EV_READ, 0);
}

static const struct operation sweep_op = {.state_size = sizeof(struct sweep_part),
                                          .destroy = end_request};

/* The next tenant with something to sweep, or NULL. */
static struct tenant *next_tenant(struct expiry *expiry)
{
    struct list *head = &expiry->daemon->tenants;
    while (expiry->cursor->next != head) {
        struct tenant *tenant =
            CONTAINER_OF(expiry->cursor = expiry->cursor->next, struct tenant, link);
        if (expiry->audits || tenant->oldest_key_ms <= expiry->cutoff_ms)
            return tenant;
        note(expiry, tenant->oldest_key_ms, false);
    }
    return NULL;
}

/* Starts the sweep's next part. Returns false if no internal request can be started now. */
static bool start_request(struct expiry *expiry)
{
    struct daemon *daemon = expiry->daemon;
    struct tenant *tenant = next_tenant(expiry);
    struct request *request = request_new_internal(
        daemon, tenant ?: CONTAINER_OF(daemon->tenants.next, struct tenant, link), &sweep_op);
    if (!request)
        return false;
    request->committed = true;
    ((struct sweep_part *)request->state)->oldest_ms = INT64_MAX;
    expiry->has_request = true;
    expiry->is_at_files = !tenant;
    if (tenant) {
        tenant->oldest_key_ms = memory_keys_expire(&tenant->memory_keys, expiry->cutoff_ms);
        note(expiry, tenant->oldest_key_ms, false);
        /* On a full disk, cached pages must first make room for the store's journal. */
        request_send_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_TRIM},
                                   start_keys);
    } else { /* Only a shared daemon audits every store, so only it drops unchecked files. */
        struct cache_command command = {CACHE_COMMAND_EXPIRE, .cutoff_ms = expiry->cutoff_ms,
                                        .all = expiry->audits && daemon->options->shared};
        request_send_cache_command(request, command, note_files);
    }
    return true;
}

static bool start_sweep_if_due(struct expiry *expiry)
{
    pthread_mutex_lock(&expiry->lock);
    bool is_due = due_ms(expiry) <= clock_unix_ms();
    if (is_due) {
        expiry->audits = expiry->needs_audit;
        expiry->needs_audit = expiry->is_at_files = false;
        expiry->oldest_ms = INT64_MAX;
        expiry->cursor = &expiry->daemon->tenants;
        expiry->cutoff_ms = retention_cutoff_ms(expiry->ttl_ms);
    }
    expirer_set_timer(expiry->timer, due_ms(expiry));
    pthread_mutex_unlock(&expiry->lock);
    return is_due;
}

/* Starts the next part or the next sweep, and wakes the waiting requests between sweeps. */
static void advance(struct expiry *expiry)
{
    if (expiry->has_request)
        return;
    bool has_ended = expiry->cursor && expiry->is_at_files;
    if (has_ended)
        expiry->cursor = NULL;
    if (!expiry->daemon->draining && (expiry->cursor || start_sweep_if_due(expiry))) {
        if (start_request(expiry) && !has_ended)
            return;
        if (!expiry->has_request) {
            expiry->cursor = NULL;
            note(expiry, retry_use_ms(expiry), false);
        }
    }
    for (struct expiry_wait *wait; (wait = list_first(&expiry->waits, struct expiry_wait, link));) {
        list_remove(&wait->link);
        wait->next(wait->request);
    }
}

static void on_event(int fd, short what, void *context)
{
    uint64_t n_expirations;
    (void)!read(fd, &n_expirations, sizeof n_expirations);
    advance(context);
}

void expiry_wait(struct expiry_wait *wait, struct request *request, request_step *next)
{
    *wait = (struct expiry_wait){.request = request, .next = next};
    list_insert_before(&request->daemon->expiry->waits, &wait->link);
    advance(request->daemon->expiry);
}

void expiry_stop_waiting(struct expiry_wait *wait)
{
    if (wait->request)
        list_remove(&wait->link);
}

int expiry_open(struct daemon *daemon, struct tiers_config *tiers, struct error *error)
{
    struct expiry *expiry = daemon->expiry = xmalloc(sizeof *expiry);
    *expiry = (struct expiry){
        .daemon = daemon,
        .ttl_ms = daemon->options->kv_ttl_ms,
        .timer = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK | TFD_CLOEXEC),
        .folder_lock = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .oldest_ms = INT64_MAX,
        .needs_audit = true,
    };
    list_init(&expiry->waits);
    tiers->ttl_ms = expiry->ttl_ms;
    tiers->on_expiring = on_expiring;
    tiers->on_unchecked = on_unchecked;
    tiers->context = expiry;
    if (expiry->timer < 0 ||
        !(expiry->event =
              event_new(daemon->base, expiry->timer, EV_READ | EV_PERSIST, on_event, expiry)) ||
        event_add(expiry->event, NULL) < 0)
        return error_errno(error, "cannot make the timer for --kv-ttl");
    return 0;
}

void expiry_start(struct daemon *daemon)
{
    daemon->expiry->folder_lock = expirer_take_over(daemon->state_dir);
    daemon->expiry->has_started = true;
    advance(daemon->expiry);
}

void expiry_close(struct daemon *daemon, bool may_leave_expirer)
{
    CLEANUP(freep) struct expiry *expiry = TAKE(daemon->expiry);
    if (!expiry)
        return;
    if (expiry->event)
        event_free(expiry->event);
    closep(&expiry->timer);
    closep(&expiry->folder_lock);
    bool has_work = expiry->cursor || due_ms(expiry) < INT64_MAX;
    list_for_each (struct tenant, tenant, &daemon->tenants, link)
        has_work |= store_was_replaced(tenant->store);
    if (expiry->has_started && has_work && may_leave_expirer)
        expirer_spawn(daemon->state_dir, expiry->ttl_ms);
}
