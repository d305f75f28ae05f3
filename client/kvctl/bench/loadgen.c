/*
 * Requests arrive in a closed loop, or in an open loop as a Poisson process. Each waits in the
 * client until the cell's concurrency and baseline allow it to be sent. Latencies count from the
 * scheduled arrival and not from the send, which avoids coordinated omission: a client that falls
 * behind hides no waiting.
 */
#include "client/kvctl/bench/loadgen.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/random.h"

enum { STATUS_POLL_MIN_NS = 2 * NS_PER_MS, STATUS_POLL_MAX_NS = 100 * NS_PER_MS };
enum { ERROR_PAUSE_NS = 100 * NS_PER_MS, DRAIN_TIMEOUT_S = 60 };

/* Greedy replies to random prompts repeat themselves, which would flatter speculative decoding. */
enum { TEMPERATURE = 1, TOP_K = 40 };

struct loadgen {
    const struct loadgen_config *config;
    struct cell cell;
    kvc_client *client;
    struct trace *trace;
    int64_t start_ns, now_ns; /* now_ns, like every other time here, is relative to start_ns */
    bool is_over;

    int64_t n_begun, next_ns; /* conversations begun, and when the next may begin */
    int64_t n_wanted;         /* conversations in all, or 0 for as many as time allows */
    double gap_scale;
    size_t n_released;       /* Calls from this index on are still waiting in the client. */
    struct call **in_flight; /* [concurrency] */
    int n_in_flight;
    int64_t n_batches;

    int64_t status_id, next_status_ns; /* the `status` in flight, or 0, and when the next is due */
    int64_t first_preemptions;         /* or -1 */
    int64_t n_done, n_tokens;
};

static void loadgen_free(struct loadgen *loadgen)
{
    free(loadgen->in_flight);
}

static size_t count_held(const struct loadgen *loadgen)
{
    return loadgen->trace->n_calls - loadgen->n_released;
}

static struct call *add_call(struct loadgen *loadgen, int64_t conversation, int turn, int64_t ns)
{
    struct trace *trace = loadgen->trace;
    struct call call = {workload_turn(loadgen->config->work, conversation, turn), .arrival_ns = ns,
                        .sent_ns = NEVER, .admitted_ns = NEVER};
    GROW(trace->calls, trace->capacity, trace->n_calls + 1);
    return trace->calls[trace->n_calls++] = xmemdup(&call, sizeof call);
}

/* Unless their number is given, conversations begin in the first half of the time. */
static int64_t arrivals_ns(const struct loadgen *loadgen)
{
    return loadgen->config->options->time_ms * NS_PER_MS / 2;
}

/* The time in which Poisson arrivals bring `n` conversations. */
static double span_ns(const struct loadgen *loadgen, int64_t n)
{
    return (double)n / loadgen->cell.rate * NS_PER_S;
}

/*
 * A small Poisson sample can be far off its nominal rate. So the count is fixed, and the
 * exponential gaps are scaled to fill its expected span, which gives a Poisson process conditioned
 * on that count.
 */
static void plan_arrivals(struct loadgen *loadgen)
{
    double expected = round((double)arrivals_ns(loadgen) / span_ns(loadgen, 1)), sum = 0;
    loadgen->n_wanted = loadgen->n_wanted ?: (int64_t)fmax(fmin(expected, REQUESTS_MAX), 1);
    for (int64_t i = 0; i < loadgen->n_wanted; i++)
        sum += workload_interarrival(loadgen->config->work, i);
    loadgen->gap_scale = span_ns(loadgen, loadgen->n_wanted) / sum;
}

static bool has_more(const struct loadgen *loadgen)
{
    if (loadgen->n_wanted)
        return loadgen->n_begun < loadgen->n_wanted;
    return loadgen->n_begun < REQUESTS_MAX &&
           MAX(loadgen->next_ns, loadgen->now_ns) < arrivals_ns(loadgen);
}

static bool expects_arrival(const struct loadgen *loadgen)
{
    bool has_client =
        loadgen->n_in_flight + count_held(loadgen) < (size_t)loadgen->cell.concurrency;
    return has_more(loadgen) && (loadgen->cell.rate > 0 || has_client);
}

static void take_arrivals(struct loadgen *loadgen)
{
    for (; expects_arrival(loadgen) && loadgen->next_ns <= loadgen->now_ns; loadgen->n_begun++) {
        bool is_poisson = loadgen->cell.rate > 0;
        add_call(loadgen, loadgen->n_begun, 0, is_poisson ? loadgen->next_ns : loadgen->now_ns);
        if (is_poisson) {
            double gap = workload_interarrival(loadgen->config->work, loadgen->n_begun);
            loadgen->next_ns += (int64_t)(gap * loadgen->gap_scale);
            loadgen->trace->span_ns = (int64_t)span_ns(loadgen, loadgen->n_begun + 1);
        }
    }
}

static int64_t deadline_of(const struct loadgen *loadgen, const struct call *call)
{
    int64_t timeout_ms = loadgen->config->options->timeout_ms;
    return timeout_ms ? call->arrival_ns + timeout_ms * NS_PER_MS : INT64_MAX;
}

static void end_call(struct loadgen *loadgen, struct call *call, enum outcome outcome)
{
    call->outcome = outcome;
    call->end_ns = outcome == OUTCOME_TIMEOUT ? MIN(deadline_of(loadgen, call), loadgen->now_ns)
                                              : loadgen->now_ns;
    if (call->n_tokens > 0)
        call->end_ns = MAX(call->end_ns, call->token_ns[call->n_tokens - 1]);
    loadgen->trace->end_ns = loadgen->now_ns;
    loadgen->n_done += outcome == OUTCOME_DONE;
    if (outcome == OUTCOME_DONE && !call->turn.is_last) {
        struct call *next =
            add_call(loadgen, call->turn.conversation, call->turn.index + 1, loadgen->now_ns);
        next->tokens = call->tokens;
        call->tokens = (struct tokens){0};
    }
    tokens_free(&call->tokens);
}

/* Batch priority makes the benchmark's pages the first to be evicted, before the user's. */
static kvc_request *new_request(const struct loadgen *loadgen, const struct call *call)
{
    const struct work *work = loadgen->config->work;
    kvc_request *request = kvc_request_new("generate");
    if (loadgen->config->target->ref)
        kvc_request_add_string(request, "model", loadgen->config->target->ref);
    kvc_request_begin_array(request, "tokens");
    for (size_t i = 0; i < call->tokens.n; i++)
        kvc_request_add_int(request, NULL, call->tokens.ids[i]);
    kvc_request_end(request);
    kvc_request_add_int(request, "max_tokens",
                        loadgen->cell.baseline == BASELINE_NO_REUSE ? 1 : call->turn.n_reply);
    kvc_request_add_bool(request, "ignore_eos", true);
    kvc_request_add_bool(request, "cache", workload_uses_cache(work));
    kvc_request_add_string(request, "priority", "batch");
    kvc_request_add_int(request, "seed",
                        (int64_t)(random_at(~work->seed, call->turn.conversation) >> 1));
    kvc_request_add_double(request, "temperature", TEMPERATURE);
    kvc_request_add_int(request, "top_k", TOP_K);
    kvc_request_add_double(request, "top_p", 1);
    kvc_request_add_double(request, "min_p", 0);
    kvc_request_add_double(request, "repeat_penalty", 1);
    if (loadgen->config->options->timeout_ms)
        kvc_request_add_int(request, "timeout_ms",
                            DIV_UP(deadline_of(loadgen, call) - loadgen->now_ns, NS_PER_MS));
    return request;
}

/* Sends and frees the request, and returns its id. */
static int64_t send_request(struct loadgen *loadgen, kvc_request *request, struct error *error)
{
    int64_t id = kvc_send(loadgen->client, request);
    kvc_request_free(request);
    return id < 0 ? error_set(error, -id, "%s", kvc_error(loadgen->client)) : id;
}

static int send_call(struct loadgen *loadgen, struct call *call, struct error *error)
{
    if (loadgen->now_ns >= deadline_of(loadgen, call)) {
        end_call(loadgen, call, OUTCOME_TIMEOUT);
        return 0;
    }
    if (call->sent_ns == NEVER) {
        workload_write_prompt(loadgen->config->work, call->turn, &call->tokens);
        call->token_ns = xcalloc(call->turn.n_reply, sizeof *call->token_ns);
        call->batch = loadgen->n_batches;
        call->sent_ns = clock_ns() - loadgen->start_ns;
    }
    loadgen->in_flight[loadgen->n_in_flight++] = call;
    call->id = send_request(loadgen, new_request(loadgen, call), error);
    return (int)MIN(call->id, 0);
}

static int release_calls(struct loadgen *loadgen, struct error *error)
{
    if (count_held(loadgen) == 0 ||
        (loadgen->cell.baseline == BASELINE_STATIC && loadgen->n_in_flight > 0))
        return 0;
    int most = loadgen->cell.baseline == BASELINE_SERIAL ? 1 : loadgen->cell.concurrency, r = 0;
    loadgen->n_batches++;
    while (r >= 0 && count_held(loadgen) > 0 && loadgen->n_in_flight < most)
        r = send_call(loadgen, loadgen->trace->calls[loadgen->n_released++], error);
    return r;
}

static void take_tokens(struct loadgen *loadgen, struct call *call, const kvc_value *ids)
{
    for (size_t i = 0; i < kvc_value_size(ids) && call->n_tokens < call->turn.n_reply; i++) {
        tokens_add(&call->tokens, (int32_t)kvc_value_int(kvc_value_at(ids, i)));
        call->token_ns[call->n_tokens++] = loadgen->now_ns;
        call->n_prefilled = call->turn.n_prompt;
        loadgen->n_tokens++;
    }
}

/* A request that was never admitted has queue_ms equal to total_ms. */
static void take_counts(const struct loadgen *loadgen, struct call *call, const kvc_event *done)
{
    const kvc_value *usage = event_get(done, "usage"), *timing = event_get(done, "timing");
    double queue_ms = kvc_value_double(kvc_value_get(timing, "queue_ms"));
    int64_t admitted_ns = call->sent_ns + (int64_t)(queue_ms * NS_PER_MS);
    if (call->admitted_ns == NEVER && admitted_ns <= loadgen->now_ns &&
        queue_ms < kvc_value_double(kvc_value_get(timing, "total_ms")))
        call->admitted_ns = admitted_ns;
    call->n_cached = (int)MIN(int_of(usage, "cached_tokens"), call->n_prefilled);
    call->n_drafted += (int)int_of(usage, "drafted_tokens");
    call->n_accepted += (int)int_of(usage, "accepted_tokens");
}

static int take_final(struct loadgen *loadgen, struct call *call, const kvc_event *event,
                      struct error *error)
{
    const kvc_value *keys = kvc_event_value(event);
    take_counts(loadgen, call, event);
    if (loadgen->is_over)
        return 0;
    if (strcmp(kvc_event_name(event), "error") == 0) {
        loadgen->trace->error = loadgen->trace->error ?: xstrdup(string_of(keys, "message"));
        if (loadgen->cell.rate == 0)
            loadgen->next_ns = loadgen->now_ns + ERROR_PAUSE_NS;
        end_call(loadgen, call, OUTCOME_ERROR);
    } else if (strcmp(string_of(keys, "finish"), "timeout") == 0) {
        end_call(loadgen, call, OUTCOME_TIMEOUT);
    } else if (loadgen->cell.baseline == BASELINE_NO_REUSE && call->n_tokens < call->turn.n_reply) {
        return send_call(loadgen, call, error);
    } else {
        end_call(loadgen, call, OUTCOME_DONE);
    }
    return 0;
}

static void take_status(struct loadgen *loadgen, const kvc_event *status)
{
    struct trace *trace = loadgen->trace;
    const kvc_value *model = target_model(loadgen->config->target, status);
    const kvc_value *kv = kvc_value_get(model, "kv");
    loadgen->status_id = 0;
    if (!model)
        return;
    if (loadgen->first_preemptions < 0)
        loadgen->first_preemptions = int_of(model, "preemptions");
    trace->n_preemptions = MAX(int_of(model, "preemptions") - loadgen->first_preemptions, 0);
    trace->peak_kv_bytes =
        MAX(trace->peak_kv_bytes, int_of(kv, "active") * int_of(kv, "page_bytes"));
}

static int take_event(struct loadgen *loadgen, const kvc_event *event, struct error *error)
{
    if (loadgen->status_id && kvc_event_id(event) == loadgen->status_id &&
        kvc_event_is_final(event))
        take_status(loadgen, event);
    int slot = 0;
    while (slot < loadgen->n_in_flight && loadgen->in_flight[slot]->id != kvc_event_id(event))
        slot++;
    if (slot == loadgen->n_in_flight)
        return 0;

    struct call *call = loadgen->in_flight[slot];
    if (kvc_event_is_final(event)) {
        memmove(loadgen->in_flight + slot, loadgen->in_flight + slot + 1,
                (--loadgen->n_in_flight - slot) * sizeof *loadgen->in_flight);
        return take_final(loadgen, call, event, error);
    }
    if (loadgen->is_over)
        return 0;
    int64_t n_computed = int_of(kvc_event_value(event), "computed_tokens");
    if (strcmp(kvc_event_name(event), "token") == 0)
        take_tokens(loadgen, call, event_get(event, "tokens"));
    else if (n_computed > call->n_prefilled)
        call->n_prefilled = (int)MIN(n_computed, call->turn.n_prompt);
    return 0;
}

/* Handles events, waiting up to `until_ns` for one. now_ns stops once the cell is over. */
static int process_events(struct loadgen *loadgen, int64_t until_ns, struct error *error)
{
    struct pollfd watched[] = {{kvc_fd(loadgen->client), kvc_poll_events(loadgen->client), 0},
                               {loadgen->config->interrupts, POLLIN, 0}};
    int64_t left_ns = until_ns - (clock_ns() - loadgen->start_ns);
    int64_t due_ms = kvc_poll_timeout(loadgen->client);
    left_ns = MAX(due_ms < 0 ? left_ns : MIN(left_ns, due_ms * NS_PER_MS), 0);
    struct timespec left = {left_ns / NS_PER_S, left_ns % NS_PER_S};
    if (ppoll(watched, ARRAY_SIZE(watched), &left, NULL) < 0 && errno != EINTR)
        return error_errno(error, "cannot poll the socket");
    if (watched[1].revents)
        return error_set(error, EINTR, "interrupted");
    kvc_process(loadgen->client);
    if (!loadgen->is_over)
        loadgen->now_ns = clock_ns() - loadgen->start_ns;

    for (;;) {
        CLEANUP(kvc_event_freep) kvc_event *event = NULL;
        int r = kvc_next_event(loadgen->client, &event);
        if (r <= 0)
            return r < 0 ? error_set(error, -r, "%s", kvc_error(loadgen->client)) : 0;
        if ((r = take_event(loadgen, event, error)) < 0)
            return r;
    }
}

/* Polls `status` for KV usage: often at first, to sample short cells, then with back-off. */
static int poll_status(struct loadgen *loadgen, struct error *error)
{
    loadgen->next_status_ns =
        loadgen->now_ns + MIN(STATUS_POLL_MIN_NS + loadgen->now_ns / 8, STATUS_POLL_MAX_NS);
    output_progress("%s: %s, %" PRId64 " done, %.0f tokens/s", loadgen->config->title,
                    output_duration(loadgen->now_ns / NS_PER_MS).text, loadgen->n_done,
                    (double)loadgen->n_tokens * NS_PER_S / (double)MAX(loadgen->now_ns, 1));
    if (!loadgen->status_id)
        loadgen->status_id = send_request(loadgen, kvc_request_new("status"), error);
    return (int)MIN(loadgen->status_id, 0);
}

static int run(struct loadgen *loadgen, struct error *error)
{
    int64_t bound_ns = loadgen->config->options->time_ms * NS_PER_MS;
    for (int r;;) {
        if (loadgen->now_ns >= loadgen->next_status_ns && (r = poll_status(loadgen, error)) < 0)
            return r;
        take_arrivals(loadgen);
        if (loadgen->now_ns >= bound_ns)
            return 0;
        if ((r = release_calls(loadgen, error)) < 0)
            return r;
        if (loadgen->n_in_flight == 0 && count_held(loadgen) == 0 && !has_more(loadgen))
            return 0;
        int64_t until_ns = expects_arrival(loadgen) ? MIN(loadgen->next_ns, bound_ns) : bound_ns;
        if ((r = process_events(loadgen, MIN(until_ns, loadgen->next_status_ns), error)) < 0)
            return r;
    }
}

/* Cancels newest first, so that no queued request is admitted into a freed slot. */
static int cancel_remaining(struct loadgen *loadgen, struct error *error)
{
    loadgen->is_over = true;
    while (count_held(loadgen) > 0) {
        struct call *call = loadgen->trace->calls[loadgen->n_released++];
        bool is_late = loadgen->now_ns >= deadline_of(loadgen, call);
        end_call(loadgen, call, is_late ? OUTCOME_TIMEOUT : OUTCOME_CUT);
    }
    int64_t r = 0;
    for (int i = loadgen->n_in_flight; i-- > 0 && r >= 0;) {
        kvc_request *request = kvc_request_new("cancel");
        kvc_request_add_int(request, "target", loadgen->in_flight[i]->id);
        end_call(loadgen, loadgen->in_flight[i], OUTCOME_CUT);
        r = send_request(loadgen, request, error);
    }
    return (int)MIN(r, 0);
}

static int drain(struct loadgen *loadgen, struct error *error)
{
    int64_t until_ns = loadgen->now_ns + (int64_t)DRAIN_TIMEOUT_S * NS_PER_S;
    int r = 0;
    while (r >= 0 && (loadgen->n_in_flight > 0 || loadgen->status_id)) {
        if (clock_ns() - loadgen->start_ns >= until_ns)
            return error_set(error, ETIMEDOUT, "the daemon has not answered for %d seconds",
                             DRAIN_TIMEOUT_S);
        r = process_events(loadgen, until_ns, error);
    }
    return r;
}

int loadgen_run(const struct loadgen_config *config, struct trace *out, struct error *error)
{
    CLEANUP(loadgen_free)
    struct loadgen loadgen = {
        .config = config,
        .cell = config->work->cell,
        .client = config->target->client,
        .trace = out,
        .start_ns = clock_ns(),
        .n_wanted = config->options->n_requests,
        .in_flight = xcalloc(config->work->cell.concurrency, sizeof *loadgen.in_flight),
        .first_preemptions = -1,
    };
    if (loadgen.cell.rate > 0)
        plan_arrivals(&loadgen);
    int r;
    if ((r = run(&loadgen, error)) < 0 || (r = cancel_remaining(&loadgen, error)) < 0 ||
        (r = drain(&loadgen, error)) < 0 || (r = poll_status(&loadgen, error)) < 0)
        return r;
    return drain(&loadgen, error);
}
