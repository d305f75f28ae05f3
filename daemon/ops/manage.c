/* Listing sessions, and the operations on one that need no model: show, fork, rewind, rm, unpin. */
#include <errno.h>

#include "common/base/alloc.h"
#include "daemon/ops/classes.h"
#include "daemon/sessions/session_op.h"
#include "libkv/session/holds.h"

enum { SESSIONS_PER_EVENT = 1024 };

#define VISIT_CLASS(first_step)                                                           \
    {                                                                                     \
        .start = (first_step), .own_size = sizeof(struct visit), .destroy = visit_destroy \
    }

struct listing {
    struct session *sessions;
    size_t n;
};

static int read_list(struct request *request, struct error *error)
{
    struct listing *listing = request->own;
    struct store *store = request->tenant->store;
    store_begin(store, false);
    listing->n = store_list(store, &listing->sessions);
    return store_end(store, error);
}

static void send_list(struct request *request)
{
    const struct listing *listing = request->own;
    for (size_t first = 0; first < listing->n; first += SESSIONS_PER_EVENT) {
        struct writer writer;
        connection_begin(&writer, request_recipient(request), "data");
        writer_open_array(&writer, "sessions");
        for (size_t i = first; i < MIN(first + SESSIONS_PER_EVENT, listing->n); i++) {
            writer_open_map(&writer, NULL);
            visit_write_summary(&writer, &listing->sessions[i]);
            writer_close(&writer);
        }
        writer_close(&writer);
        connection_send(request_recipient(request), &writer);
    }
    request_answer_plainly(request);
}

static void start_list(struct request *request)
{
    request_run(request, LANE_STORE, read_list, send_list);
}

static void destroy_list(struct request *request)
{
    struct listing *listing = request->own;
    for (size_t i = 0; i < listing->n; i++)
        session_free(&listing->sessions[i]);
    free(listing->sessions);
}

const struct request_class session_list_class = {
    .start = start_list, .own_size = sizeof(struct listing), .destroy = destroy_list};

static void show(struct request *request)
{
    visit_send_messages(request, false, visit_answer);
}

static void start_show(struct request *request)
{
    visit_start(request, VISIT_LOOK, show);
}

const struct request_class session_show_class = VISIT_CLASS(start_show);

static int copy_session(struct request *request, struct error *error)
{
    struct visit *visit = request->own;
    struct store *store = request->tenant->store;
    const char *name = visit->ticket.names[1];
    CLEANUP(session_free) struct session other = {0};
    CLEANUP(session_free) struct session parent = visit->session;
    visit->session = session_new(name);

    store_begin(store, true);
    if (!store_find(store, name, &other)) {
        visit_check_room(request, store_session_bytes(store, &parent));
        store_fork(store, &parent, &visit->session);
    }
    int r = store_end(store, error);
    return r >= 0 && other.name ? visit_refuse_name(name, error) : r;
}

static void fork_session(struct request *request)
{
    request->committed = true;
    request_run(request, LANE_STORE, copy_session, visit_answer);
}

static void start_fork(struct request *request)
{
    if (request->params.values[PARAM_TO])
        visit_start(request, VISIT_CHANGE, fork_session);
    else
        request_fail(request, -EINVAL, "session_fork needs to");
}

const struct request_class session_fork_class = VISIT_CLASS(start_fork);

static int store_rewind(struct request *request, struct error *error)
{
    struct visit *visit = request->own;
    struct store *store = request->tenant->store;
    CLEANUP(keys_free) struct keys released = {0};
    int r, n_turns = (int)params_natural(&request->params, PARAM_TURNS, 1);
    if ((r = visit_load(request, error)) < 0 ||
        (r = transcript_rewind(&visit->transcript, n_turns, error)) < 0)
        return r;
    visit->session.n_tokens = 0;
    visit->drops_pin = true;
    store_begin(store, true);
    store_release_after(store, &visit->session, visit->transcript.n_messages, &released);
    store_find_orphans(store, &released, &visit->orphans);
    store_save(store, &visit->session, &visit->transcript);
    return visit_end_storing(request, error);
}

static void erase_pages(struct request *request)
{
    visit_erase(request, visit_answer);
}

static void rewind_session(struct request *request)
{
    request->committed = true;
    request_run(request, LANE_STORE, store_rewind, erase_pages);
}

static void start_rewind(struct request *request)
{
    visit_start(request, VISIT_CHANGE, rewind_session);
}

const struct request_class session_rewind_class = VISIT_CLASS(start_rewind);

static int store_removal(struct request *request, struct error *error)
{
    struct visit *visit = request->own;
    return store_remove(request->tenant->store, &visit->session, &visit->orphans, error);
}

static void erase_all_pages(struct request *request)
{
    struct visit *visit = request->own;
    struct cache_command command = {CACHE_COMMAND_ERASE, .owner = visit->session.id,
                                    .keys = keys_copy(&visit->orphans)};
    keys_free(&visit->orphans);
    request_send_cache_command(request, command, visit_answer);
}

static void remove_session(struct request *request)
{
    request->committed = true;
    request_run(request, LANE_STORE, store_removal, erase_all_pages);
}

static void start_rm(struct request *request)
{
    visit_start(request, VISIT_CHANGE, remove_session);
}

const struct request_class session_rm_class = VISIT_CLASS(start_rm);

static int store_unpinned(struct request *request, struct error *error)
{
    struct session *session = &((struct visit *)request->own)->session;
    struct store *store = request->tenant->store;
    session->pinned = false;
    store_begin(store, true);
    store_save(store, session, NULL);
    return store_end(store, error);
}

static void release_pin(struct request *request)
{
    const struct session *session = &((struct visit *)request->own)->session;
    request_send_cache_command(
        request, (struct cache_command){CACHE_COMMAND_RELEASE, .owner = session->id}, visit_answer);
}

static void unpin_session(struct request *request)
{
    request->committed = true;
    request_run(request, LANE_STORE, store_unpinned, release_pin);
}

static void start_unpin(struct request *request)
{
    visit_start(request, VISIT_CHANGE, unpin_session);
}

const struct request_class session_unpin_class = VISIT_CLASS(start_unpin);
