#include "daemon/session/visit.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/units.h"
#include "cache/disk.h"
#include "daemon/convert.h"
#include "session/prompt.h"

enum { BYTES_PER_EVENT = 256 << 10 };

static int find_last(struct request *request, struct error *error)
{
    struct visit *visit = request->own;
    struct store *store = request->tenant->store;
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
    struct store *store = request->tenant->store;
    transcript_init(&visit->transcript);
    store_begin(store, false);
    bool found = store_find(store, visit->name, &visit->session);
    if (found && visit->kind != VISIT_NEW && visit->kind != VISIT_REMOVE)
        store_load(store, &visit->session, &visit->transcript);
    if (visit->kind >= VISIT_ANY) /* before the work, as well as when it is stored */
        visit_check_room(request, request->size);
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
    return request_charge(request, visit->transcript.n_bytes, error);
}

static void start_loading(struct request *request)
{
    request_run(request, LANE_STORE, load, ((struct visit *)request->own)->next);
}

static int measure_room(struct request *request, struct error *error)
{
    ((struct visit *)request->own)->disk_is_short = disk_room(request->server->pages_dir) < 0;
    return 0;
}

static void trim_disk(struct request *request)
{
    const struct visit *visit = request->own;
    if (visit->disk_is_short)
        request_send_errand(request, (struct errand){.kind = ERRAND_TRIM}, visit->with_room);
    else
        visit->with_room(request);
}

void visit_make_room(struct request *request, request_step *next)
{
    ((struct visit *)request->own)->with_room = next;
    request_run(request, LANE_STORE, measure_room, trim_disk);
}

static void start_changing(struct request *request)
{
    visit_make_room(request, start_loading);
}

static void name_ticket(struct request *request)
{
    struct visit *visit = request->own;
    queue_name(&visit->ticket, xstrdup(visit->name));
}

void visit_start(struct request *request, enum visit_kind kind, request_step *next)
{
    struct visit *visit = request->own;
    const char *last = kind == VISIT_LOOK ? NULL : queue_last_used(request->tenant);
    visit->kind = kind;
    visit->next = next;
    visit->limits =
        (struct store_limits){request->tenant->quota.n_sessions, request->tenant->quota.disk_bytes};
    visit->name = visit->name ?: params_string(&request->params, PARAM_SESSION) ?: last ? xstrdup(last) : NULL;
    bool is_named = visit->name;
    if (kind != VISIT_LOOK) {
        visit->ticket = (struct ticket){
            .request = request,
            .next = start_changing,
            .names = {is_named ? xstrdup(visit->name) : NULL,
                      params_string(&request->params, PARAM_TO)},
            .is_use = kind >= VISIT_ANY || request->params.values[PARAM_TO],
        };
        queue_join(&visit->ticket);
    }
    if (!is_named)
        request_run(request, LANE_STORE, find_last,
                    kind == VISIT_LOOK ? start_loading : name_ticket);
    else if (kind == VISIT_LOOK)
        start_loading(request);
}

void visit_check_room(struct request *request, size_t n_bytes)
{
    const struct visit *visit = request->own;
    store_check_room(request->tenant->store, &visit->limits, visit->session.revision == 0, n_bytes);
}

static void send_errand(const struct request *request, struct errand errand)
{
    errand.account = &request->tenant->account;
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
    visit_let_go(request, ERRAND_ERASE);
    queue_leave(&visit->ticket);
    session_free(&visit->session);
    transcript_free(&visit->transcript);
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
    struct input input = {.context = request->served->runner->info.context, .truncate = true};
    return prompt_for_prefix(request->served->model, &visit->transcript, input,
                             &request->prepared.encoded.tokens, error);
}

void visit_warm(struct request *request, struct job_spec spec, request_step *next)
{
    spec.sampling = SAMPLING_NEUTRAL;
    spec.max_tokens = 1;
    spec.use_cache = true;
    request_submit(request, &spec, next);
}

int visit_record_pages(struct request *request, int64_t owner, bool exists, struct error *error)
{
    struct visit *visit = request->own;
    struct store *store = request->tenant->store;
    const struct keys *keys = &request->generation.result.keys;
    store_begin(store, exists);
    if (exists && store_has_owner(store, owner))
        store_hold(store, owner, keys, NULL);
    else
        store_find_orphans(store, keys, &visit->orphans);
    int r = store_end(store, error);
    visit->orphans_are_guessed = r < 0;
    return r;
}

int visit_end_storing(struct request *request, struct error *error)
{
    struct visit *visit = request->own;
    int r = store_end(request->tenant->store, error);
    if (r < 0) {
        keys_free(&visit->orphans);
        visit_record_pages(request, 0, false, &(struct error){0});
    }
    return r;
}

void visit_let_go(struct request *request, enum errand_kind kind)
{
    struct visit *visit = request->own;
    if (visit->orphans_are_guessed)
        kind = ERRAND_RELEASE;
    if (visit->orphans.n > 0)
        send_errand(request, (struct errand){kind, .keys = keys_copy(&visit->orphans)});
    keys_free(&visit->orphans);
}

void visit_make_keys(const struct request *request, int n_public, struct keys *own,
                     struct keys *exported)
{
    struct chain chain = {request->served->runner->root, request->tenant->account.id, n_public};
    *own = keys_of_chain(&chain, &request->prepared.encoded.tokens);
    chain.n_public = CHAIN_PUBLIC;
    *exported = keys_of_chain(&chain, &request->prepared.encoded.tokens);
}

struct error visit_pin_refusal(const struct request *request)
{
    const struct pin_excess *excess = &request->generation.result.refused_pin;
    struct error error;
    if (excess->is_own)
        error_format(&error,
                     "your pins would take %s, and your max-pinned is %s; see `kvctl cache list`",
                     units_size(excess->bytes).text, units_size(excess->limit).text);
    else
        error_format(&error,
                     "pins would take %s of the pool, and their budget is %s; see `kvctl cache "
                     "list`, or raise kvserved's --kv-pin",
                     units_size(excess->bytes).text, units_size(excess->limit).text);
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
