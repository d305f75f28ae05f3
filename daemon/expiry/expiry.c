#include "daemon/expiry/expiry.h"

#include <sys/timerfd.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/core/log.h"
#include "daemon/expiry/expirer.h"
#include "libkv/cache/retention.h"
#include "libkv/session/stored_keys.h"

struct expiry {
    struct server *server;
    int64_t ttl_ms;
    int timer, folder_lock;
    struct event *event;
    struct list waits;
    bool has_started;

    /* The review under way. */
    struct list *cursor; /* the last tenant that it has visited; NULL between reviews */
    bool has_request, audits, is_at_files;
    int64_t cutoff_ms;

    pthread_mutex_t lock; /* for these, which the saver changes too, and for setting the timer */
    int64_t oldest_ms;    /* Nothing that will expire was last used before this. */
    bool needs_audit;
};

/* One request of a review: for a tenant's store, or for everyone's files. */
struct review {
    struct keys orphans;
    int64_t oldest_ms;
    bool is_complete, has_failed;
};

/* With the lock. INT64_MAX is never. */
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

void expiry_note_key(struct server *server, struct tenant *tenant, int64_t used_ms)
{
    tenant->oldest_key_ms = MIN(tenant->oldest_key_ms, used_ms);
    note(server->expiry, used_ms, false);
}

/* The last use that would make something due when a failure is next worth trying again. */
static int64_t retry_use_ms(const struct expiry *expiry)
{
    return clock_unix_ms() + EXPIRER_RETRY_MS - expiry->ttl_ms;
}

static void complete(struct request *request)
{
    ((struct review *)request->own)->is_complete = true;
    request_end(request);
}

static void note_failure(struct request *request, const struct error *error)
{
    ((struct review *)request->own)->has_failed = true;
    log_error("the cache on disk could not be expired: %s", error->message);
}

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
        request_run(request, LANE_STORE, judge_pages, exchange_verdicts);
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
    (request->server->expiry->audits ? exchange_verdicts : complete)(request);
}

static void erase_orphans(struct request *request)
{
    const struct keys *orphans = &((struct review *)request->own)->orphans;
    if (orphans->n > 0)
        request_send_cache_command(
            request, (struct cache_command){CACHE_COMMAND_ERASE, .keys = keys_copy(orphans)},
            audit_if_needed);
    else
        audit_if_needed(request);
}

static int expire_keys(struct request *request, struct error *error)
{
    struct review *review = request->own;
    if (stored_keys_expire(request->tenant->store, request->server->expiry->cutoff_ms,
                           &review->orphans, &review->oldest_ms, error) < 0)
        note_failure(request, error);
    return 0;
}

static void start_keys(struct request *request)
{
    request_run(request, LANE_STORE, expire_keys, erase_orphans);
}

static void note_files(struct request *request)
{
    const struct expiry_result *result = (struct expiry_result *)request->answer.record.data;
    ((struct review *)request->own)->oldest_ms = result->oldest_ms;
    if (result->result < 0)
        note_failure(request, &result->error);
    complete(request);
}

static void end_request(struct request *request)
{
    struct review *review = request->own;
    struct expiry *expiry = request->server->expiry;
    if (!review->is_complete || review->has_failed)
        review->oldest_ms = MIN(review->oldest_ms, retry_use_ms(expiry));
    if (expiry->is_at_files)
        note(expiry, review->oldest_ms, false);
    else
        expiry_note_key(request->server, request->tenant, review->oldest_ms);
    keys_free(&review->orphans);
    expiry->has_request = false;
    event_active(expiry->event, EV_READ, 0);
}

static const struct request_class review_class = {.own_size = sizeof(struct review),
                                                  .destroy = end_request};

/* The next tenant with something to review, or NULL. */
static struct tenant *next_tenant(struct expiry *expiry)
{
    struct list *head = &expiry->server->tenants;
    while (expiry->cursor->next != head) {
        struct tenant *tenant =
            CONTAINER_OF(expiry->cursor = expiry->cursor->next, struct tenant, link);
        if (expiry->audits || tenant->oldest_key_ms <= expiry->cutoff_ms)
            return tenant;
        note(expiry, tenant->oldest_key_ms, false);
    }
    return NULL;
}

/* False if the daemon takes no request now. */
static bool start_request(struct expiry *expiry)
{
    struct server *server = expiry->server;
    struct tenant *tenant = next_tenant(expiry);
    struct request *request = request_new_own(
        server, tenant ?: CONTAINER_OF(server->tenants.next, struct tenant, link), &review_class);
    if (!request)
        return false;
    request->committed = true;
    request->unwanted = true; /* so that a failure is not logged as a pin's */
    ((struct review *)request->own)->oldest_ms = INT64_MAX;
    expiry->has_request = true;
    expiry->is_at_files = !tenant;
    if (tenant) {
        tenant->oldest_key_ms = memory_keys_expire(&tenant->memory_keys, expiry->cutoff_ms);
        note(expiry, tenant->oldest_key_ms, false);
        /* On a full disk, pages first make room for the store's journal. */
        request_send_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_TRIM},
                                   start_keys);
    } else { /* Only a shared daemon has looked in every store. */
        struct cache_command command = {CACHE_COMMAND_EXPIRE, .cutoff_ms = expiry->cutoff_ms,
                                        .all = expiry->audits && server->options->shared};
        request_send_cache_command(request, command, note_files);
    }
    return true;
}

static bool start_review_if_due(struct expiry *expiry)
{
    pthread_mutex_lock(&expiry->lock);
    bool is_due = due_ms(expiry) <= clock_unix_ms();
    if (is_due) {
        expiry->audits = expiry->needs_audit;
        expiry->needs_audit = expiry->is_at_files = false;
        expiry->oldest_ms = INT64_MAX;
        expiry->cursor = &expiry->server->tenants;
        expiry->cutoff_ms = retention_cutoff_ms(expiry->ttl_ms);
    }
    expirer_set_timer(expiry->timer, due_ms(expiry));
    pthread_mutex_unlock(&expiry->lock);
    return is_due;
}

static void advance(struct expiry *expiry)
{
    if (expiry->has_request)
        return;
    bool has_ended = expiry->cursor && expiry->is_at_files;
    if (has_ended)
        expiry->cursor = NULL;
    if (!expiry->server->draining && (expiry->cursor || start_review_if_due(expiry))) {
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
    list_insert_before(&request->server->expiry->waits, &wait->link);
    advance(request->server->expiry);
}

void expiry_stop_waiting(struct expiry_wait *wait)
{
    if (wait->request)
        list_remove(&wait->link);
}

int expiry_open(struct server *server, struct tiers_config *tiers, struct error *error)
{
    struct expiry *expiry = server->expiry = xmalloc(sizeof *expiry);
    *expiry = (struct expiry){
        .server = server,
        .ttl_ms = server->options->kv_ttl_ms,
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
              event_new(server->base, expiry->timer, EV_READ | EV_PERSIST, on_event, expiry)) ||
        event_add(expiry->event, NULL) < 0)
        return error_errno(error, "cannot make the timer for --kv-ttl");
    return 0;
}

void expiry_start(struct server *server)
{
    server->expiry->folder_lock = expirer_take_over(server->state_dir);
    server->expiry->has_started = true;
    advance(server->expiry);
}

void expiry_close(struct server *server)
{
    CLEANUP(freep) struct expiry *expiry = TAKE(server->expiry);
    if (!expiry)
        return;
    if (expiry->event)
        event_free(expiry->event);
    closep(&expiry->timer);
    closep(&expiry->folder_lock);
    /* systemd starts an expirer itself, and a signal asks that no process be left. */
    bool has_work = expiry->cursor || due_ms(expiry) < INT64_MAX;
    list_for_each (struct tenant, tenant, &server->tenants, link)
        has_work |= store_was_replaced(tenant->store);
    if (expiry->has_started && has_work && server->settings->idle_exit_ms &&
        !server->service.is_managed && !server->was_signalled)
        expirer_spawn(server->state_dir, expiry->ttl_ms);
}
