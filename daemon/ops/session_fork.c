/* `session_fork`: copies a session under a new name. The two share their KV pages. */
#include <errno.h>

#include "daemon/sessions/session_events.h"

static const struct param keys[] = {
    SESSION_KEYS,
    {"to", PARAM_NAME},
    {0},
};

/* Leaves the copy in op->session, so that the answer describes it. */
static int store_copy(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    struct store *store = request->tenant->store;
    const char *name = op->lock.other_name;
    CLEANUP(session_free) struct session existing = {0};
    CLEANUP(session_free) struct session parent = op->session;
    op->session = session_new(name);

    store_begin(store, true);
    if (!store_find(store, name, &existing)) {
        session_op_check_quota(request, store_session_bytes(store, &parent));
        store_fork(store, &parent, &op->session);
    }
    int r = store_end(store, error);
    return r >= 0 && existing.name ? session_exists_error(name, error) : r;
}

static void fork_session(struct request *request)
{
    request->committed = true;
    request_run(request, WORKER_STORE, store_copy, session_answer);
}

static void start(struct request *request)
{
    struct session_op *op = request->state;
    op->lock.other_name = params_string(&request->params, "to");
    if (op->lock.other_name)
        session_op_open(request, SESSION_LOCK, fork_session);
    else
        request_fail(request, -EINVAL, "session_fork needs to");
}

const struct operation session_fork_op = {
    .name = "session_fork",
    .keys = keys,
    .check = session_params_check,
    .state_size = sizeof(struct session_op),
    .destroy = session_op_destroy,
    .start = start,
};
