#include "daemon/sessions/session_op.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "daemon/request/charge.h"
#include "daemon/request/prepare.h"
#include "daemon/sessions/affinity.h"

int session_params_check(const struct params *params, struct error *error)
{
    if (params_has(params, "session") && params_has(params, "continue"))
        return error_set(error, EINVAL, "give session or continue, not both");
    return 0;
}

int session_exists_error(const char *name, struct error *error)
{
    return error_set(error, EEXIST,
                     "there is a session '%s' already; remove it, or choose another name", name);
}

void session_op_check_quota(struct request *request, size_t n_bytes)
{
    const struct session_op *op = request->state;
    store_check_room(request->tenant->store, &op->limits, op->session.revision == 0, n_bytes);
}

static void read_transcript(struct request *request)
{
    struct session_op *op = request->state;
    store_load(request->tenant->store, &op->session, &op->transcript);
    op->is_loaded = true;
    if (request->prep)
        request->prep->text_size += op->transcript.n_bytes;
}

int session_op_load(struct request *request, struct error *error)
{
    const struct session_op *op = request->state;
    if (op->is_loaded || op->session.revision == 0)
        return 0;
    store_begin(request->tenant->store, false);
    read_transcript(request);
    return store_end(request->tenant->store, error);
}

static bool may_create(enum session_access access)
{
    return access == SESSION_LOCK_OR_CREATE || access == SESSION_CREATE;
}

static int find_session(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    struct store *store = request->tenant->store;
    store_begin(store, false);
    bool found = store_find(store, op->name, &op->session);
    if (found && op->access == SESSION_READ)
        read_transcript(request);
    if (may_create(op->access)) /* Refuse before any work is done. Saving checks again. */
        session_op_check_quota(request, request->input.size);
    int r = store_end(store, error);
    if (r < 0)
        return r;
    if (found && op->access == SESSION_CREATE)
        return session_exists_error(op->name, error);
    if (!found && !may_create(op->access))
        return error_set(error, ENOENT, "there is no session '%s'; see `kvctl session list`",
                         op->name);
    if (!found)
        op->session = session_new(op->name);
    op->keeps_model = request->prep && !request->prep->model_name && op->session.model;
    if (op->keeps_model && !request->daemon->options->shared)
        op->model_alias = affinity_find(&op->session);
    return 0;
}

static void start_finding(struct request *request)
{
    const struct session_op *op = request->state;
    request_run(request, WORKER_STORE, find_session, op->on_open);
}

static int find_last_used(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    struct store *store = request->tenant->store;
    CLEANUP(session_free) struct session last = {0};
    store_begin(store, false);
    store_find(store, NULL, &last);
    int r = store_end(store, error);
    if (r >= 0 && !(op->name = TAKE(last.name)))
        return error_set(error, ENOENT, "there is no session to continue; start one with -S NAME");
    return r;
}

static void name_the_lock(struct request *request)
{
    struct session_op *op = request->state;
    lock_set_name(&op->lock, xstrdup(op->name));
}

static void open_locked(struct request *request)
{
    struct session_op *op = request->state;
    const char *last_used = locks_last_used(request->tenant);
    if (!op->name && last_used) /* `continue` follows the requests that are still queued. */
        op->name = xstrdup(last_used);
    op->lock.marks_used = may_create(op->access) || op->lock.other_name;
    if (op->name) {
        op->lock.name = xstrdup(op->name);
        lock_acquire(request, start_finding);
    } else { /* It keeps its place in the queue while the store is asked for the name. */
        lock_acquire(request, start_finding);
        request_run(request, WORKER_STORE, find_last_used, name_the_lock);
    }
}

static int charge(void *request, size_t n_bytes, struct error *error)
{
    return request_charge(request, n_bytes, error);
}

static void refund(void *request, size_t n_bytes)
{
    request_refund(request, n_bytes);
}

void session_op_open(struct request *request, enum session_access access, request_step *next)
{
    struct session_op *op = request->state;
    const struct quota *quota = &request->tenant->quota;
    op->access = access;
    op->on_open = next;
    op->transcript.meter = (struct meter){charge, refund, request};
    op->limits = (struct store_limits){quota->n_sessions, quota->disk_bytes};
    op->name = op->name ?: params_string(&request->params, "session");
    if (access != SESSION_READ)
        open_locked(request);
    else if (op->name)
        start_finding(request);
    else
        request_run(request, WORKER_STORE, find_last_used, start_finding);
}

void session_op_destroy(struct request *request)
{
    struct session_op *op = request->state;
    orphans_dispose(request, &op->orphans, CACHE_COMMAND_ERASE);
    lock_release(&op->lock);
    session_free(&op->session);
    transcript_free(&op->transcript);
    writer_destroy(&op->sending.event);
    free(op->model_alias);
    free(op->name);
}
