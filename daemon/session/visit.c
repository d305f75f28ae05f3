#include "daemon/session/visit.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/units.h"
#include "daemon/convert.h"
#include "session/prompt.h"

enum { BYTES_PER_EVENT = 256 << 10 };

static int find_last(struct request *request, struct error *error)
{
    struct visit *visit = request->own;
    struct store *store = request->server->store;
    CLEANUP(session_free) struct session last = {0};
    store_begin(store, false);
    store_find(store, NULL, &last);
    int r = store_end(store, error);
    if (r >= 0 && !(visit->name = TAKE(last.name)))
        return error_set(error, ENOENT, "there is no session to continue; start one with -S NAME");
    return r;
}

int visit_refuse_name(const char *name, struct error *error)
{
    return error_set(error, EEXIST,
                     "there is a session '%s' already; remove it, or choose another name", name);
}

static int load(struct request *request, struct error *error)
{
    struct visit *visit = request->own;
    struct store *store = request->server->store;
    transcript_init(&visit->transcript);
    store_begin(store, false);
    bool found = store_find(store, visit->name, &visit->session);
    if (found && visit->kind != VISIT_NEW && visit->kind != VISIT_REMOVE)
        store_load(store, &visit->session, &visit->transcript);
    int r = store_end(store, error);
    if (r < 0)
        return r;
    if (found && visit->kind == VISIT_NEW)
        return visit_refuse_name(visit->name, error);
    if (!found && visit->kind < VISIT_ANY)
        return error_set(error, ENOENT, "there is no session '%s'; see `kvctl session list`",
                         visit->name);
    if (!found)
        visit->session = session_new(visit->name);
    request->text_size += visit->transcript.n_bytes;
    return 0;
}

static void start_loading(struct request *request)
{
    request_run(request, LANE_STORE, load, ((struct visit *)request->own)->next);
}

static void take_ticket(struct request *request)
{
    struct visit *visit = request->own;
    if (visit->kind == VISIT_LOOK) {
        start_loading(request);
        return;
    }
    visit->ticket = (struct ticket){
        .request = request,
        .next = start_loading,
        .names = {xstrdup(visit->name), params_string(&request->params, PARAM_TO)},
    };
    queue_join(&visit->ticket);
}

void visit_start(struct request *request, enum visit_kind kind, request_step *next)
{
    struct visit *visit = request->own;
    visit->kind = kind;
    visit->next = next;
    if ((visit->name = visit->name ?: params_string(&request->params, PARAM_SESSION)))
        take_ticket(request);
    else
        request_run(request, LANE_STORE, find_last, take_ticket);
}

static void send_errand(const struct request *request, struct errand errand)
{
    if (request->server->stopping)
        keys_free(&errand.keys);
    else
        engine_send_errand(request->server->engine, &errand);
}

void visit_destroy(struct request *request)
{
    struct visit *visit = request->own;
    if (visit->loose_pin)
        send_errand(request, (struct errand){ERRAND_RELEASE, .owner = visit->loose_pin});
    queue_leave(&visit->ticket);
    session_free(&visit->session);
    transcript_free(&visit->transcript);
    keys_free(&visit->orphans);
    free(visit->name);
}

void visit_find_model(struct request *request)
{
    const struct session *session = &((struct visit *)request->own)->session;
    if (!request->model_name && session->model) {
        request->model_name = xstrdup(session->model);
        request->model_is_optional = true;
    }
    request_find_model(request);
}

int visit_prepare_prefix(struct request *request, struct error *error)
{
    const struct visit *visit = request->own;
    struct input input = {.context = request->served->runner->info.context};
    return prompt_for_prefix(request->served->model, &visit->transcript, input,
                             &request->prepared.encoded.tokens, error);
}

void visit_warm(struct request *request, int64_t owner, bool pin, request_step *next)
{
    struct job_spec spec = {.sampling = SAMPLING_NEUTRAL,
                            .max_tokens = 1,
                            .use_cache = true,
                            .owner = owner,
                            .pin = pin};
    request_submit(request, &spec, next);
}

int visit_record_pages(struct request *request, int64_t owner, bool exists, struct error *error)
{
    struct store *store = request->server->store;
    const struct keys *keys = &request->generation.result.keys;
    store_begin(store, exists);
    if (exists)
        store_hold(store, owner, keys, NULL);
    else
        store_find_orphans(store, keys, &((struct visit *)request->own)->orphans);
    return store_end(store, error);
}

void visit_let_go(struct request *request, enum errand_kind kind)
{
    struct visit *visit = request->own;
    if (visit->orphans.n > 0)
        send_errand(request, (struct errand){kind, .keys = visit->orphans});
    visit->orphans = (struct keys){0};
}

struct error visit_pin_refusal(const struct request *request)
{
    struct error error;
    error_format(&error,
                 "pins would take %s of the pool, and their budget is %s; see `kvctl cache list`, "
                 "or raise kvserved's --kv-pin",
                 units_size(request->generation.result.refused_pin_bytes).text,
                 units_size(request->served->runner->info.pin_bytes).text);
    return error;
}

void visit_write_summary(struct writer *writer, const struct session *session)
{
    writer_string(writer, "name", session->name);
    if (session->model)
        writer_string(writer, "model", session->model);
    else
        writer_null(writer, "model");
    writer_int(writer, "turns", session->n_turns);
    writer_int(writer, "n_messages", session->n_messages);
    writer_int(writer, "tokens", session->n_tokens);
    writer_bool(writer, "pinned", session->pinned);
    writer_int(writer, "created_ms", session->created_ms);
    writer_int(writer, "used_ms", session->used_ms);
}

void visit_begin_answer(struct request *request, struct writer *done)
{
    connection_begin(done, request_recipient(request), "done");
    visit_write_summary(done, &((struct visit *)request->own)->session);
}

void visit_answer(struct request *request)
{
    struct writer done;
    visit_begin_answer(request, &done);
    request_answer(request, &done);
}

static void write_generated(struct writer *writer, const struct generated *generated)
{
    if (generated->ids.n == 0) {
        writer_null(writer, NULL);
        return;
    }
    writer_open_map(writer, NULL);
    writer_string(writer, "tokenizer", generated->tokenizer.text);
    writer_ints(writer, "ids", generated->ids.ids, generated->ids.n);
    writer_close(writer);
}

void visit_send_messages(struct request *request, bool with_ids)
{
    const struct transcript *transcript = &((struct visit *)request->own)->transcript;
    for (size_t first = 0, end = 0, n = json_length(transcript->messages); end < n; first = end) {
        struct writer writer;
        connection_begin(&writer, request_recipient(request), "data");
        writer_open_array(&writer, "messages");
        while (end < n && writer.bytes.size < BYTES_PER_EVENT)
            convert_from_json(&writer, NULL,
                              json_object_array_get_idx(transcript->messages, end++));
        writer_close(&writer);
        if (with_ids) {
            writer_open_array(&writer, "generated");
            for (size_t i = first; i < end; i++)
                write_generated(&writer, &transcript->generated[i]);
            writer_close(&writer);
        }
        connection_send(request_recipient(request), &writer);
    }
}
