/* `session_unpin`: lets a session's KV pages leave the pool again. */
#include "daemon/sessions/session_events.h"

static const struct param keys[] = {
    SESSION_KEYS,
    {0},
};

static int store_unpinned(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    struct store *store = request->tenant->store;
    op->session.pinned = false;
    store_begin(store, true);
    store_save(store, &op->session, NULL);
    return store_end(store, error);
}

static void release_pin(struct request *request)
{
    const struct session_op *op = request->state;
    struct cache_command command = {CACHE_COMMAND_RELEASE, .owner = op->session.id};
    request_send_cache_command(request, command, session_answer);
}

static void unpin_session(struct request *request)
{
    request->committed = true;
    request_run(request, WORKER_STORE, store_unpinned, release_pin);
}

static void start(struct request *request)
{
    session_op_open(request, SESSION_LOCK, unpin_session);
}

const struct operation session_unpin_op = {
    .name = "session_unpin",
    .keys = keys,
    .check = session_params_check,
    .state_size = sizeof(struct session_op),
    .destroy = session_op_destroy,
    .start = start,
};
