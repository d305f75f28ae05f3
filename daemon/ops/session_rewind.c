/* `session_rewind`: removes a session's last turns, and erases their KV pages. */
#include "daemon/ops/pins.h"
#include "daemon/sessions/session_events.h"
#include "libkv/session/holds.h"

static const struct param keys[] = {
    SESSION_KEYS,
    {"turns", PARAM_INTEGER(1, INT32_MAX)},
    {0},
};

static int store_rewound(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    struct store *store = request->tenant->store;
    CLEANUP(keys_free) struct keys released = {0};
    int r, n_turns = (int)params_integer(&request->params, "turns", 1);
    if ((r = session_op_load(request, error)) < 0 ||
        (r = transcript_rewind(&op->transcript, n_turns, error)) < 0)
        return r;
    op->session.n_tokens = 0;
    store_begin(store, true);
    store_release_after(store, &op->session, op->transcript.n_messages, &released);
    store_find_orphans(store, &released, &op->orphans.keys);
    store_save(store, &op->session, &op->transcript);
    return orphans_commit(request, &op->orphans, error);
}

/* Erasing has dropped the session's pin, which covered the removed turns. */
static void repin_and_answer(struct request *request)
{
    const struct session_op *op = request->state;
    if (op->session.pinned)
        session_pin_restore(request->daemon, request->tenant, op->name);
    session_answer(request);
}

static void erase_pages(struct request *request)
{
    struct session_op *op = request->state;
    orphans_erase(request, &op->orphans, op->session.id, repin_and_answer);
}

static void rewind_session(struct request *request)
{
    request->committed = true;
    request_run(request, WORKER_STORE, store_rewound, erase_pages);
}

static void start(struct request *request)
{
    session_op_open(request, SESSION_LOCK, rewind_session);
}

const struct operation session_rewind_op = {
    .name = "session_rewind",
    .keys = keys,
    .check = session_params_check,
    .state_size = sizeof(struct session_op),
    .destroy = session_op_destroy,
    .start = start,
};
