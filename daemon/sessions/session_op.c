#include "daemon/sessions/session_op.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/units.h"
#include "daemon/net/convert.h"
#include "daemon/ops/classes.h"
#include "daemon/ops/status.h"
#include "daemon/request/charge.h"
#include "daemon/sessions/affinity.h"
#include "libkv/cache/disk.h"
#include "libkv/session/holds.h"
#include "libkv/session/prompt.h"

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

static int charge(void *request, size_t n_bytes, struct error *error)
{
    return request_charge(request, n_bytes, error);
}

static void refund(void *request, size_t n_bytes)
{
    request_refund(request, n_bytes);
}

static void read_transcript(struct request *request)
{
    struct visit *visit = request->own;
    store_load(request->tenant->store, &visit->session, &visit->transcript);
    visit->is_loaded = true;
    request->text_size += visit->transcript.n_bytes;
}

int visit_load(struct request *request, struct error *error)
{
    const struct visit *visit = request->own;
    if (visit->is_loaded || visit->session.revision == 0)
        return 0;
    store_begin(request->tenant->store, false);
    read_transcript(request);
    return store_end(request->tenant->store, error);
}

static int find_session(struct request *request, struct error *error)
{
    struct visit *visit = request->own;
    struct store *store = request->tenant->store;
    store_begin(store, false);
    bool found = store_find(store, visit->name, &visit->session);
    if (found && visit->kind == VISIT_LOOK)
        read_transcript(request);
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
    visit->keeps_model =
        request->class->need == NEED_WEIGHTS && !request->model_name && visit->session.model;
    if (visit->keeps_model && !request->server->options->shared)
        visit->model_alias = affinity_find(&visit->session);
    return 0;
}

static void start_finding(struct request *request)
{
    request_run(request, LANE_STORE, find_session, ((struct visit *)request->own)->next);
}

static int measure_room(struct request *request, struct error *error)
{
    ((struct visit *)request->own)->disk_is_short =
        disk_available_bytes(request->server->pages_dir) < 0;
    return 0;
}

static void trim_disk(struct request *request)
{
    const struct visit *visit = request->own;
    if (visit->disk_is_short)
        request_send_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_TRIM},
                                   visit->with_room);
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
    visit_make_room(request, start_finding);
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
    visit->transcript.meter = (struct meter){charge, refund, request};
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
                    kind == VISIT_LOOK ? start_finding : name_ticket);
    else if (kind == VISIT_LOOK)
        start_finding(request);
}

void visit_check_room(struct request *request, size_t n_bytes)
{
    const struct visit *visit = request->own;
    store_check_room(request->tenant->store, &visit->limits, visit->session.revision == 0, n_bytes);
}

static void send_cache_command(const struct request *request, struct cache_command command)
{
    command.account = &request->tenant->account;
    if (request->server->stopping)
        keys_free(&command.keys);
    else
        engine_send_cache_command(request->server->engine, &command);
}

void visit_destroy(struct request *request)
{
    struct visit *visit = request->own;
    if (visit->loose_pin)
        send_cache_command(
            request, (struct cache_command){CACHE_COMMAND_RELEASE, .owner = visit->loose_pin});
    visit_let_go(request, CACHE_COMMAND_ERASE);
    queue_leave(&visit->ticket);
    session_free(&visit->session);
    transcript_free(&visit->transcript);
    writer_destroy(&visit->sending.event);
    free(visit->model_alias);
    free(visit->name);
}

static void refuse_missing_model(struct request *request)
{
    struct error error;
    int r =
        affinity_refuse(&((struct visit *)request->own)->session, request->error.message, &error);
    request_fail(request, r, error.message);
}

static void find_model(struct request *request)
{
    const struct visit *visit = request->own;
    const char *own = visit->model_alias ?: visit->session.model;
    if (visit->keeps_model)
        request->without_model = request->without_model ?: refuse_missing_model;
    if (!request->model_name)
        request->model_name = xstrdup(own ?: models_default_name(request->server->models));
    request->load = visit_load;
    request_find_model(request);
}

/* A shared daemon may serve the same files under a new name. It only compares the session's path.
 */
static void find_shared_model(struct request *request)
{
    struct visit *visit = request->own;
    visit->model_alias = xstrdup(visit->session.model_path);
    if (models_permit(request->server->models, &visit->model_alias, &(struct error){0}) < 0)
        free(TAKE(visit->model_alias));
    find_model(request);
}

void visit_find_model(struct request *request)
{
    const struct visit *visit = request->own;
    if (visit->keeps_model && visit->session.model_path && request->server->options->shared)
        request_await_startup(request, find_shared_model);
    else
        find_model(request);
}

int visit_check_model(const struct request *request, struct error *error)
{
    const struct visit *visit = request->own;
    return visit->keeps_model ? affinity_check(&visit->session, request->served->model->path, error)
                              : 0;
}

void visit_adopt_model(struct request *request)
{
    struct visit *visit = request->own;
    struct session *session = &visit->session;
    free(session->model_path);
    session->model_path = xstrdup(request->served->model->path);
    if (!visit->keeps_model || request->server->options->shared) {
        free(session->model);
        session->model = xstrdup(request->model_name);
    }
}

int visit_prepare_prefix(struct request *request, struct error *error)
{
    struct visit *visit = request->own;
    struct input input = {.context = request->served->runner->info.context, .truncate = true};
    int r = visit_check_model(request, error);
    if (r >= 0)
        r = prompt_for_prefix(request->served->model, &visit->transcript, input,
                              &request->prepared.encoded.tokens, error);
    transcript_unload(&visit->transcript);
    return r;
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

void visit_let_go(struct request *request, enum cache_command_kind kind)
{
    struct visit *visit = request->own;
    if (visit->orphans_are_guessed)
        kind = CACHE_COMMAND_RELEASE;
    if (visit->orphans.n > 0)
        send_cache_command(request,
                           (struct cache_command){kind, .keys = keys_copy(&visit->orphans)});
    keys_free(&visit->orphans);
}

static void pin_again(struct request *request)
{
    const struct visit *visit = request->own;
    if (visit->drops_pin && visit->session.pinned)
        session_pin_again(request->server, request->tenant, visit->name);
    visit->erased(request);
}

void visit_erase(struct request *request, request_step *next)
{
    struct visit *visit = request->own;
    if (visit->orphans_are_guessed)
        visit_let_go(request, CACHE_COMMAND_RELEASE);
    if (visit->orphans.n == 0 && !visit->drops_pin) {
        next(request);
        return;
    }
    struct cache_command command = {CACHE_COMMAND_ERASE,
                                    .owner = visit->drops_pin ? visit->session.id : 0,
                                    .keys = visit->orphans};
    visit->orphans = (struct keys){0};
    visit->erased = next;
    request_send_cache_command(request, command, pin_again);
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
        status_write_path(writer, "model", session->model);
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

static void write_generated(struct writer *writer, struct generated generated)
{
    if (generated.ids.n == 0) {
        writer_null(writer, NULL);
        return;
    }
    writer_open_map(writer, NULL);
    writer_string(writer, "tokenizer", generated.tokenizer);
    writer_ints(writer, "ids", generated.ids.ids, generated.ids.n);
    writer_close(writer);
}

static int write_event(struct request *request, struct error *error)
{
    struct visit *visit = request->own;
    const struct transcript *transcript = &visit->transcript;
    struct writer *writer = &visit->sending.event;
    size_t first = visit->sending.n_sent, end = first, n_ids = 0;
    writer_open_array(writer, "messages");
    for (; end < transcript->n_messages && writer->bytes.size + n_ids < BYTES_PER_EVENT; end++) {
        CLEANUP(excerpt_free) struct excerpt excerpt = {0};
        int r = excerpt_add(&excerpt, transcript, end, error);
        if (r < 0)
            return r;
        convert_from_json(writer, NULL, excerpt.messages.items[0].json);
        n_ids += transcript_entry(transcript, end)->n_ids;
    }
    writer_close(writer);
    if (visit->sending.with_ids) {
        writer_open_array(writer, "generated");
        for (size_t i = first; i < end; i++)
            write_generated(writer, transcript_generated(transcript, i));
        writer_close(writer);
    }
    visit->sending.n_sent = end;
    return 0;
}

static request_step start_event;

static void send_event(struct request *request)
{
    struct visit *visit = request->own;
    connection_send(request_recipient(request), &visit->sending.event);
    visit->sending.event = (struct writer){0};
    request_drain(request, start_event);
}

static void start_event(struct request *request)
{
    struct visit *visit = request->own;
    if (visit->sending.n_sent == visit->transcript.n_messages) {
        visit->sending.next(request);
        return;
    }
    connection_begin(&visit->sending.event, request_recipient(request), "data");
    request_run(request, LANE_STORE, write_event, send_event);
}

void visit_send_messages(struct request *request, bool with_ids, request_step *next)
{
    struct visit *visit = request->own;
    visit->sending.with_ids = with_ids;
    visit->sending.next = next;
    request_drain(request, start_event);
}
