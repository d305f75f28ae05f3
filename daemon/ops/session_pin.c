/* `session_pin`: keeps a session's KV pages in the pool. See sessions/pinning.h. */
#include "common/base/alloc.h"
#include "daemon/ops/pins.h"
#include "daemon/request/start.h"
#include "daemon/sessions/pinning.h"
#include "daemon/sessions/session_events.h"
#include "daemon/sessions/session_model.h"
#include "libkv/session/holds.h"

static const struct param keys[] = {
    SESSION_KEYS,
    {0},
};

struct session_pin {
    struct session_op op;
    int64_t unstored_pin; /* the owner of a pin that only the engine has so far, or 0 */
};

static int record_pages(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    return orphans_record_job(request, &op->orphans, op->session.id, true, error);
}

static void give_up(struct request *request)
{
    struct session_op *op = request->state;
    orphans_dispose(request, &op->orphans, CACHE_COMMAND_ERASE);
    pin_give_up(request);
}

static int store_pinned(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    struct session *session = &op->session;
    struct store *store = request->tenant->store;
    session->pinned = true;
    session->n_tokens = session->n_tokens ?: (int)request->generation->n_prompt;
    store_begin(store, true);
    store_save(store, session, NULL);
    store_check_pins(store);
    store_hold(store, session->id, &request->generation->result.keys, NULL);
    return orphans_commit(request, &op->orphans, error);
}

static void answer(struct request *request)
{
    struct session_pin *self = request->state;
    self->unstored_pin = 0;
    session_answer(request);
}

static void on_prefilled(struct request *request)
{
    struct session_pin *self = request->state;
    request->committed = true;
    if (!pin_was_taken(request)) {
        request_run(request, WORKER_STORE, record_pages, give_up);
        return;
    }
    self->unstored_pin = self->op.session.pinned ? 0 : self->op.session.id;
    request_run(request, WORKER_STORE, store_pinned, answer);
}

static void prefill(struct request *request)
{
    const struct session_op *op = request->state;
    if (pin_may_fit(request))
        generation_prefill(request, (struct job_spec){.owner = op->session.id, .pin = true},
                           on_prefilled);
    else
        pin_give_up(request);
}

static void find_model(struct request *request)
{
    const struct session_op *op = request->state;
    if (request->is_internal && !op->session.pinned) /* It was unpinned while this waited. */
        request_end(request);
    else
        session_find_model(request);
}

static void start(struct request *request)
{
    session_op_open(request, SESSION_LOCK, find_model);
}

static void destroy(struct request *request)
{
    const struct session_pin *self = request->state;
    pin_revoke(request, self->unstored_pin);
    session_op_destroy(request);
}

const struct operation session_pin_op = {
    .name = "session_pin",
    .keys = keys,
    .check = session_params_check,
    .state_size = sizeof(struct session_pin),
    .destroy = destroy,
    .start = start,
    .need = NEED_WEIGHTS,
    .prepare = session_prepare_prefix,
    .proceed = prefill,
    .send_cancelled = request_send_finish,
    .log_failure = pin_log_failure,
};

void session_pin_restore(struct daemon *daemon, struct tenant *tenant, const char *name)
{
    struct request *request = request_new_internal(daemon, tenant, &session_pin_op);
    if (!request)
        return;
    struct session_op *op = request->state;
    op->name = xstrdup(name);
    start(request);
}
