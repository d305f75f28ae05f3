#include "client/gateway/core/call.h"

#include <string.h>

#include "client/gateway/core/sampling.h"
#include "common/base/alloc.h"
#include "common/base/units.h"

enum { UNSENT_MAX = 64 << 10, CALL_BYTES_MAX = 32 << 20, ALL_BYTES_MAX = 256 << 20 };

/* The estimated memory for one token, or one top logprob, in an unstreamed reply. */
enum { TOKEN_BYTES = 64 };

static void call_free(struct call *call)
{
    call->class->destroy(call);
    for (size_t i = 0; i < call->n_subrequests; i++) {
        job_drop(&call->subrequests[i]->job);
        kvc_event_free(call->subrequests[i]->done);
        free(call->subrequests[i]);
    }
    call->gateway->held_bytes -= call->held_bytes;
    list_remove(&call->wait.link);
    event_free(call->keep_alive);
    json_writer_free(&call->out);
    free(call->subrequests);
    free(call->model);
    free(call);
}

static void set_paused(struct call *call, bool paused)
{
    for (size_t i = 0; call->is_paused != paused && i < call->n_subrequests; i++)
        job_control(&call->subrequests[i]->job, paused ? "pause" : "resume");
    call->is_paused = paused;
}

static void send_events(struct call *call)
{
    if (!call->has_started)
        exchange_start_stream(call->exchange);
    call->has_started = true;
    if (exchange_send(call->exchange, &call->out.text) > UNSENT_MAX)
        set_paused(call, true);
    buf_truncate(&call->out.text, 0);
    loop_after(call->keep_alive, call->gateway->keep_alive_ms);
}

static void finish_reply(struct call *call)
{
    if (call->streams) {
        send_events(call);
        exchange_end_stream(call->exchange);
    } else {
        exchange_reply_json(call->exchange, &call->out.text);
    }
    call_free(call);
}

static void fail(struct call *call, const struct failure *failure)
{
    if (!call->has_started) {
        exchange_fail(call->exchange, call->class->write_failure, failure);
        call_free(call);
        return;
    }
    call_begin_event(call);
    call->class->write_failure(&call->out, failure);
    call_end_event(call);
    finish_reply(call);
}

static void on_keep_alive(int fd, short what, void *context)
{
    struct call *call = context;
    if (call->n_accepted < call->n_subrequests || call->is_paused) {
        loop_after(call->keep_alive, call->gateway->keep_alive_ms);
        return;
    }
    buf_add_string(&call->out.text, ": keep-alive\n\n");
    send_events(call);
}

static void on_drained(struct exchange_watcher *watcher)
{
    set_paused(CONTAINER_OF(watcher, struct call, watcher), false);
}

static void on_hangup(struct exchange_watcher *watcher)
{
    call_free(CONTAINER_OF(watcher, struct call, watcher));
}

/* Submits the next phase: the preliminary subrequests, or else all the others. */
static void submit_next_phase(struct call *call)
{
    bool are_preliminary = call->subrequests[call->n_submitted]->is_preliminary;
    while (call->n_submitted < call->n_subrequests &&
           call->subrequests[call->n_submitted]->is_preliminary == are_preliminary)
        upstream_submit(call->gateway->upstream, &call->subrequests[call->n_submitted++]->job);
}

/* The APIs have no field for the daemon's warnings, so they go to the log. */
static void log_warning(struct gateway *gateway, const char *warning)
{
    if (*warning && strcmp(warning, gateway->last_warning.message) != 0) {
        output_note("warning: %s", warning);
        error_format(&gateway->last_warning, "%s", warning);
    }
}

static int reserve_bytes(struct call *call, size_t size, const char *advice,
                         struct failure *failure)
{
    if (call->held_bytes + size > CALL_BYTES_MAX)
        return failure_set(failure, FAULT_TOO_LARGE, "the request needs over %s; %s",
                           units_size(CALL_BYTES_MAX).text, advice);
    if (call->gateway->held_bytes + size > ALL_BYTES_MAX)
        return failure_set(failure, FAULT_BUSY, "%s of requests are in flight; try again later",
                           units_size(call->gateway->held_bytes).text);
    call->held_bytes += size;
    call->gateway->held_bytes += size;
    return 0;
}

static int reserve_for_tokens(struct call *call, const kvc_value *token, struct failure *failure)
{
    size_t n_top = kvc_value_size(kvc_value_at(kvc_value_get(token, "top_logprobs"), 0));
    size_t n = kvc_value_size(kvc_value_get(token, "tokens")) * (1 + n_top);
    return call->streams ? 0
                         : reserve_bytes(call, n * TOKEN_BYTES, "stream so long a reply", failure);
}

static void on_event(struct job *job, kvc_event **event)
{
    struct subrequest *subrequest = CONTAINER_OF(job, struct subrequest, job);
    struct call *call = subrequest->call;
    call->n_accepted += !subrequest->is_accepted;
    subrequest->is_accepted = true;
    if (kvc_event_is_final(*event)) {
        log_warning(call->gateway, string_of(kvc_event_value(*event), "warning"));
        subrequest->done = TAKE(*event);
        call->n_done++;
        if (call->class->on_done)
            call->class->on_done(call, subrequest);
    } else if (strcmp(kvc_event_name(*event), "token") == 0 && !subrequest->is_prefill_only) {
        struct failure failure;
        if (reserve_for_tokens(call, kvc_event_value(*event), &failure) < 0) {
            fail(call, &failure);
            return;
        }
        call->class->on_token(call, subrequest, kvc_event_value(*event));
    }

    if (call->n_done == call->n_subrequests) {
        call->class->finish(call);
        finish_reply(call);
    } else if (call->n_done == call->n_submitted) {
        submit_next_phase(call);
    } else if (call->streams && call->out.text.size && call->n_accepted == call->n_subrequests) {
        send_events(call);
    }
}

static void on_failure(struct job *job, const struct failure *failure)
{
    fail(CONTAINER_OF(job, struct subrequest, job)->call, failure);
}

static void start_with_model(struct call *call, const struct model *model)
{
    const char *ref = models_ref(call->gateway->models, call->model, model);
    free(call->model);
    call->model = xstrdup(model->id);
    for (size_t i = 0; i < call->n_subrequests; i++) {
        kvc_request_add_string(call->subrequests[i]->job.request, "model", ref);
        call->subrequests[i]->job.size = call->held_bytes / call->n_subrequests;
    }
    if (call->streams)
        loop_after(call->keep_alive, call->gateway->keep_alive_ms);
    submit_next_phase(call);
}

static void on_models(struct models_wait *wait, const struct failure *failure)
{
    struct call *call = CONTAINER_OF(wait, struct call, wait);
    struct failure unknown;
    const struct model *model =
        failure ? NULL : models_find(call->gateway->models, call->model, &unknown);
    if (model)
        start_with_model(call, model);
    else
        fail(call, failure ?: &unknown);
}

static int read_body(struct call *call, struct failure *failure)
{
    CLEANUP(buf_free) struct buf body = {0};
    CLEANUP(fields_free) struct fields fields;
    exchange_take_body(call->exchange, &body);
    fields_parse(&fields, &body);
    call->body_size = body.size;
    call->model = xstrdup(fields_string(&fields, "model", ""));
    if (!fields.has_failed)
        call->class->read(call, &fields);
    *failure = fields.failure;
    return fields.has_failed ? -1 : 0;
}

void call_start(struct gateway *gateway, struct exchange *exchange, const struct call_class *class)
{
    struct call *call = xcalloc(1, class->size);
    *call = (struct call){
        .class = class,
        .gateway = gateway,
        .exchange = exchange,
        .watcher = {on_hangup, on_drained},
        .wait.ready = on_models,
        .keep_alive = loop_timer(gateway->base, on_keep_alive, call),
    };
    list_init(&call->wait.link);
    struct failure failure;
    if (read_body(call, &failure) < 0) {
        fail(call, &failure);
        return;
    }
    exchange_watch(exchange, &call->watcher);
    const struct model *model = models_find(gateway->models, call->model, &failure);
    if (!model) {
        models_refresh(gateway->models, &call->wait);
        return;
    }
    start_with_model(call, model);
    models_keep_fresh(gateway->models);
}

bool call_reserve(struct call *call, struct fields *fields, size_t size)
{
    if (!fields->has_failed)
        fields->has_failed =
            reserve_bytes(call, size, "ask for fewer choices", &fields->failure) < 0;
    return !fields->has_failed;
}

struct subrequest *call_add_subrequest(struct call *call, const char *op, int index)
{
    struct subrequest *subrequest = xmalloc(sizeof *subrequest);
    *subrequest = (struct subrequest){
        .call = call,
        .job = {kvc_request_new(op), .on_event = on_event, .on_failure = on_failure},
        .index = index,
    };
    GROW(call->subrequests, call->subrequests_capacity, call->n_subrequests + 1);
    return call->subrequests[call->n_subrequests++] = subrequest;
}

struct subrequest *call_add_generation(struct call *call, struct fields *fields, int index, int nth,
                                       int max_tokens)
{
    struct subrequest *subrequest = call_add_subrequest(call, "generate", index);
    subrequest->is_prefill_only = max_tokens == 0;
    if (max_tokens >= 0)
        kvc_request_add_int(subrequest->job.request, "max_tokens", MAX(max_tokens, 1));
    sampling_add(fields, nth, subrequest->job.request);
    return subrequest;
}

void call_begin_event(struct call *call)
{
    if (call->streams)
        buf_add_string(&call->out.text, "data: ");
    call->out.has_items = false; /* Each event is a document of its own. */
}

void call_end_event(struct call *call)
{
    if (call->streams)
        buf_add_string(&call->out.text, "\n\n");
}

const kvc_value *subrequest_output(const struct subrequest *subrequest, const char *key)
{
    return subrequest->is_prefill_only ? NULL : event_get(subrequest->done, key);
}

const char *subrequest_finish(const struct subrequest *subrequest)
{
    return kvc_value_string(subrequest_output(subrequest, "finish")) ?: "length";
}

int64_t subrequest_usage(const struct subrequest *subrequest, const char *key)
{
    if (subrequest->is_prefill_only && strcmp(key, "output_tokens") == 0)
        return 0;
    return int_of(event_get(subrequest->done, "usage"), key);
}
