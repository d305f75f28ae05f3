/*
 * `session_export`: a session's messages, and with `kv` its pages. Those are the full pages that
 * the next turn would start with, and any snapshot at their end, computed first if need be. The
 * last, partial page is left out, which costs the importer at most 15 tokens.
 */
#include "daemon/request/backpressure.h"
#include "daemon/sessions/session_events.h"
#include "daemon/sessions/session_model.h"

static const struct param keys[] = {
    SESSION_KEYS,
    {"kv", PARAM_BOOL},
    {0},
};

struct session_export {
    struct session_op op;
    struct keys local_keys, exported_keys; /* see session_page_keys */
    size_t n_public, n_asked, n_sent;
};

static void answer(struct request *request)
{
    struct writer done;
    session_begin_answer(request, &done);
    writer_unsigned(&done, "pages", ((struct session_export *)request->state)->n_sent);
    request_answer(request, &done);
}

static request_step read_page;

static void send_page(struct request *request)
{
    struct session_export *self = request->state;
    size_t i = self->n_asked - 1;
    if (request->answer.count) {
        struct writer writer;
        request_begin(request, &writer, "data");
        writer_bytes(&writer, "page", request->answer.record.data, request->answer.record.size);
        request_send(request, &writer);
        self->n_sent++;
    } else if (i < self->n_public &&
               !key_equal(&self->local_keys.items[i], &self->exported_keys.items[i])) {
        /* The snapshot has this page from a published prefix, so ask again under that key. */
        self->local_keys.items[--self->n_asked] = self->exported_keys.items[i];
    }
    request_drain(request, read_page);
}

static void read_page(struct request *request)
{
    struct session_export *self = request->state;
    if (self->n_asked == self->local_keys.n) {
        answer(request);
        return;
    }
    size_t i = self->n_asked++;
    struct cache_command command = {CACHE_COMMAND_READ, .key = self->local_keys.items[i],
                                    .alias = self->exported_keys.items[i]};
    request_send_cache_command(request, command, send_page);
}

/* The export has released its lock, so the session may have been rewound or removed since. Its
 * pages are then orphans. */
static int record_pages(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    const struct session *exported = &op->session;
    struct store *store = request->tenant->store;
    CLEANUP(session_free) struct session now = {0};
    store_begin(store, false);
    store_find(store, exported->name, &now);
    store_end(store, error);
    orphans_record_job(request, &op->orphans, exported->id, now.revision == exported->revision,
                       error);
    return 0; /* An export must work on a full disk. */
}

static void start_pages(struct request *request)
{
    struct session_op *op = request->state;
    enum finish finish = request->generation->result.finish;
    request->committed = false;
    orphans_dispose(request, &op->orphans, CACHE_COMMAND_ERASE);
    if (finish_is_complete(finish) && !request->abandoned) {
        read_page(request);
    } else {
        request_send_finish(request, finish);
        request_end(request);
    }
}

static void on_prefilled(struct request *request)
{
    request->committed = true;
    request_run(request, WORKER_STORE, record_pages, start_pages);
}

static int prepare(struct request *request, struct error *error)
{
    if (session_prepare_prefix(request, error) < 0)
        request_warn(request, "no pages are exported: %s", error->message);
    return 0;
}

static void proceed(struct request *request)
{
    struct session_export *self = request->state;
    const struct tokens *tokens = &request->prep->prompt.tokens;
    if (tokens->n == 0) {
        answer(request);
        return;
    }
    self->n_public = session_page_keys(request, &self->local_keys, &self->exported_keys);
    generation_prefill(request, (struct job_spec){.owner = self->op.session.id}, on_prefilled);
}

static void destroy(struct request *request)
{
    struct session_export *self = request->state;
    session_op_destroy(request);
    keys_free(&self->local_keys);
    keys_free(&self->exported_keys);
}

static void answer_without_pages(struct request *request)
{
    request_warn(request, "no pages are exported: %s", request->work.error.message);
    answer(request);
}

static void find_model(struct request *request)
{
    request->prep->on_missing_model = answer_without_pages;
    session_find_model(request);
}

static void send_messages(struct request *request)
{
    struct session_op *op = request->state;
    lock_release(&op->lock); /* A slow reader must not hold up the session's turns. */
    session_send_messages(request, true,
                          params_bool(&request->params, "kv", false) ? find_model : answer);
}

static void load(struct request *request)
{
    request_run(request, WORKER_STORE, session_op_load, send_messages);
}

static void start(struct request *request)
{
    session_op_open(request, SESSION_LOCK, load);
}

const struct operation session_export_op = {
    .name = "session_export",
    .keys = keys,
    .check = session_params_check,
    .state_size = sizeof(struct session_export),
    .destroy = destroy,
    .start = start,
    .need = NEED_WEIGHTS,
    .prepare = prepare,
    .proceed = proceed,
    .send_cancelled = request_send_finish,
};
