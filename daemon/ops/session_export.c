/*
 * `session_export`. Its pages are the full ones that the next turn would start with, computed first
 * if need be. A partial page stays behind, and costs the importer at most 15 tokens.
 */
#include "daemon/ops/classes.h"
#include "daemon/sessions/session_op.h"

struct export
{
    struct visit visit;
    struct keys own, exported;
    size_t n_asked, n_sent;
};

static void answer(struct request *request)
{
    struct writer done;
    visit_begin_answer(request, &done);
    writer_unsigned(&done, "pages", ((struct export *)request->own)->n_sent);
    request_answer(request, &done);
}

static request_step read_page;

static void send_page(struct request *request)
{
    if (request->answer.count) {
        struct writer writer;
        connection_begin(&writer, request_recipient(request), "data");
        writer_bytes(&writer, "page", request->answer.record.data, request->answer.record.size);
        connection_send(request_recipient(request), &writer);
        ((struct export *)request->own)->n_sent++;
    }
    request_drain(request, read_page);
}

static void read_page(struct request *request)
{
    struct export *export = request->own;
    if (export->n_asked == export->own.n) {
        answer(request);
        return;
    }
    size_t i = export->n_asked++;
    struct cache_command command = {CACHE_COMMAND_READ, .key = export->own.items[i],
                                    .alias = export->exported.items[i]};
    request_send_cache_command(request, command, send_page);
}

/* The export has left the queue, so its text may have been rewound or removed since. */
static int record_pages(struct request *request, struct error *error)
{
    const struct session *exported = &((struct visit *)request->own)->session;
    struct store *store = request->tenant->store;
    CLEANUP(session_free) struct session now = {0};
    store_begin(store, false);
    store_find(store, exported->name, &now);
    store_end(store, error);
    visit_record_pages(request, exported->id, now.revision == exported->revision, error);
    return 0; /* A full disk is a reason to export, not an obstacle. */
}

static void start_pages(struct request *request)
{
    enum finish finish = request->generation.result.finish;
    request->committed = false;
    visit_let_go(request, CACHE_COMMAND_ERASE);
    if (finish_is_complete(finish) && !request->unwanted) {
        read_page(request);
    } else {
        request_send_finish(request, finish);
        request_end(request);
    }
}

static void conclude(struct request *request)
{
    request->committed = true;
    request_run(request, LANE_STORE, record_pages, start_pages);
}

static int prepare(struct request *request, struct error *error)
{
    if (visit_prepare_prefix(request, error) < 0)
        request_warn(request, "no pages are exported: %s", error->message);
    return 0;
}

static void proceed(struct request *request)
{
    struct export *export = request->own;
    const struct tokens *tokens = &request->prepared.encoded.tokens;
    if (tokens->n == 0) {
        answer(request);
        return;
    }
    visit_make_keys(request, published_pages(&request->served->published, tokens), &export->own,
                    &export->exported);
    visit_warm(request, (struct job_spec){.owner = export->visit.session.id}, conclude);
}

static void destroy(struct request *request)
{
    struct export *export = request->own;
    visit_destroy(request);
    keys_free(&export->own);
    keys_free(&export->exported);
}

static void answer_without_pages(struct request *request)
{
    request_warn(request, "no pages are exported: %s", request->error.message);
    answer(request);
}

static void find_model(struct request *request)
{
    request->without_model = answer_without_pages;
    visit_find_model(request);
}

static void send_messages(struct request *request)
{
    /* A slow reader must hold up no turn. */
    queue_leave(&((struct visit *)request->own)->ticket);
    visit_send_messages(request, true,
                        params_flag(&request->params, PARAM_KV, false) ? find_model : answer);
}

static void load(struct request *request)
{
    request_run(request, LANE_STORE, visit_load, send_messages);
}

static void start(struct request *request)
{
    visit_start(request, VISIT_CHANGE, load);
}

const struct request_class session_export_class = {
    .need = NEED_WEIGHTS,
    .prepare = prepare,
    .proceed = proceed,
    .send_cut_short = request_send_finish,
    .start = start,
    .own_size = sizeof(struct export),
    .destroy = destroy,
};
