/* `session_list`: the summaries of the tenant's sessions, as `data` events. */
#include "daemon/sessions/session_events.h"

enum { SESSIONS_PER_EVENT = 1024 };

struct session_list {
    struct session *sessions;
    size_t n;
};

static int read_sessions(struct request *request, struct error *error)
{
    struct session_list *list = request->state;
    struct store *store = request->tenant->store;
    store_begin(store, false);
    list->n = store_list(store, &list->sessions);
    return store_end(store, error);
}

static void answer(struct request *request)
{
    const struct session_list *list = request->state;
    for (size_t first = 0; first < list->n; first += SESSIONS_PER_EVENT) {
        struct writer writer;
        request_begin(request, &writer, "data");
        writer_open_array(&writer, "sessions");
        for (size_t i = first; i < MIN(first + SESSIONS_PER_EVENT, list->n); i++) {
            writer_open_map(&writer, NULL);
            session_write_summary(&writer, &list->sessions[i]);
            writer_close(&writer);
        }
        writer_close(&writer);
        request_send(request, &writer);
    }
    request_answer_empty(request);
}

static void start(struct request *request)
{
    request_run(request, WORKER_STORE, read_sessions, answer);
}

static void destroy(struct request *request)
{
    struct session_list *list = request->state;
    for (size_t i = 0; i < list->n; i++)
        session_free(&list->sessions[i]);
    free(list->sessions);
}

const struct operation session_list_op = {
    .name = "session_list",
    .state_size = sizeof(struct session_list),
    .destroy = destroy,
    .start = start,
};
