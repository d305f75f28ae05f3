/* `session_rm`: removes a session, and erases the KV pages that nothing else holds. */
#include "daemon/sessions/session_events.h"

static const struct param keys[] = {
    SESSION_KEYS,
    {0},
};

static int store_removal(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    return store_remove(request->tenant->store, &op->session, &op->orphans.keys, error);
}

static void erase_pages(struct request *request)
{
    struct session_op *op = request->state;
    orphans_erase(request, &op->orphans, op->session.id, session_answer);
}

static void remove_session(struct request *request)
{
    request->committed = true;
    request_run(request, WORKER_STORE, store_removal, erase_pages);
}

static void start(struct request *request)
{
    session_op_open(request, SESSION_LOCK, remove_session);
}

const struct operation session_rm_op = {
    .name = "session_rm",
    .keys = keys,
    .check = session_params_check,
    .state_size = sizeof(struct session_op),
    .destroy = session_op_destroy,
    .start = start,
};
