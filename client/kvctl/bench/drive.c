/*
 * A request arrives, is held by the client until the cell's way of serving lets it go, is in
 * flight, and ends. Its times count from its arrival, so a client that falls behind hides no
 * waiting.
 */
#include "client/kvctl/bench/drive.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/random.h"

enum { LOOK_MIN_NS = 2 * NS_PER_MS, LOOK_MAX_NS = 100 * NS_PER_MS };
enum { ERROR_PAUSE_NS = 100 * NS_PER_MS, CANCEL_PATIENCE_S = 60 };

/* Greedy replies to noise repeat themselves, which would flatter speculation. */
enum { TEMPERATURE = 1, TOP_K = 40 };

struct drive {
    const struct drive_config *config;
    struct cell cell;
    kvc_client *client;
    struct trace *trace;
    int64_t start_ns, now_ns; /* The second, like all the rest, counts from the first. */
    bool is_over;

    int64_t n_begun, next_ns; /* conversations, and when the next may begin */
    int64_t n_wanted;         /* of them; or 0, for as many as there is time for */
    double pause_scale;
    size_t n_released;    /* Calls from this one on are held. */
    struct call **flying; /* [concurrency] */
    int n_flying;
    int64_t n_batches;

    int64_t look_id, look_ns;  /* the `status` in flight, or 0; and when the next is due */
    int64_t first_preemptions; /* or -1 */
    int64_t n_done, n_tokens;
};

static void drive_free(struct drive *drive)
{
    free(drive->flying);
}

static size_t count_held(const struct drive *drive)
{
    return drive->trace->n_calls - drive->n_released;
}

static struct call *add_call(struct drive *drive, int64_t conversation, int turn, int64_t ns)
{
    struct trace *trace = drive->trace;
    struct call call = {workload_turn(drive->config->work, conversation, turn), .arrival_ns = ns,
                        .sent_ns = NEVER, .admitted_ns = NEVER};
    GROW(trace->calls, trace->capacity, trace->n_calls + 1);
    return trace->calls[trace->n_calls++] = xmemdup(&call, sizeof call);
}

/* Unless their number is given, conversations begin in the first half of the time. */
static int64_t arrivals_ns(const struct drive *drive)
{
    return drive->config->options->time_ms * NS_PER_MS / 2;
}

/* The time in which Poisson arrivals bring `n` conversations. */
static double span_ns(const struct drive *drive, int64_t n)
{
    return (double)n / drive->cell.rate * NS_PER_S;
}

/*
 * A few draws may come at several times their rate. So the count is fixed and the pauses are
 * scaled to fill its span, which is how a Poisson process that had that count is spread.
 */
static void plan_arrivals(struct drive *drive)
{
    double expected = round((double)arrivals_ns(drive) / span_ns(drive, 1)), sum = 0;
    drive->n_wanted = drive->n_wanted ?: (int64_t)fmax(fmin(expected, REQUESTS_MAX), 1);
    for (int64_t i = 0; i < drive->n_wanted; i++)
        sum += workload_pause(drive->config->work, i);
    drive->pause_scale = span_ns(drive, drive->n_wanted) / sum;
}

static bool has_more(const struct drive *drive)
{
    if (drive->n_wanted)
        return drive->n_begun < drive->n_wanted;
    return drive->n_begun < REQUESTS_MAX && MAX(drive->next_ns, drive->now_ns) < arrivals_ns(drive);
}

static bool expects_arrival(const struct drive *drive)
{
    bool has_client = drive->n_flying + count_held(drive) < (size_t)drive->cell.concurrency;
    return has_more(drive) && (drive->cell.rate > 0 || has_client);
}

static void take_arrivals(struct drive *drive)
{
    for (; expects_arrival(drive) && drive->next_ns <= drive->now_ns; drive->n_begun++) {
        bool is_poisson = drive->cell.rate > 0;
        add_call(drive, drive->n_begun, 0, is_poisson ? drive->next_ns : drive->now_ns);
        if (is_poisson) {
            double pause = workload_pause(drive->config->work, drive->n_begun);
            drive->next_ns += (int64_t)(pause * drive->pause_scale);
            drive->trace->span_ns = (int64_t)span_ns(drive, drive->n_begun + 1);
        }
    }
}

static int64_t deadline_of(const struct drive *drive, const struct call *call)
{
    int64_t timeout_ms = drive->config->options->timeout_ms;
    return timeout_ms ? call->arrival_ns + timeout_ms * NS_PER_MS : INT64_MAX;
}

static void end_call(struct drive *drive, struct call *call, enum outcome outcome)
{
    call->outcome = outcome;
    call->end_ns =
        outcome == OUTCOME_TIMEOUT ? MIN(deadline_of(drive, call), drive->now_ns) : drive->now_ns;
    if (call->n_tokens > 0)
        call->end_ns = MAX(call->end_ns, call->token_ns[call->n_tokens - 1]);
    drive->trace->end_ns = drive->now_ns;
    drive->n_done += outcome == OUTCOME_DONE;
    if (outcome == OUTCOME_DONE && !call->turn.is_last) {
        struct call *next =
            add_call(drive, call->turn.conversation, call->turn.index + 1, drive->now_ns);
        next->tokens = call->tokens;
        call->tokens = (struct tokens){0};
    }
    tokens_free(&call->tokens);
}

/* The pages of batch requests are the first to be evicted, so ours go before the user's. */
static kvc_request *new_request(const struct drive *drive, const struct call *call)
{
    const struct work *work = drive->config->work;
    kvc_request *request = kvc_request_new("generate");
    if (drive->config->subject->ref)
        kvc_request_add_string(request, "model", drive->config->subject->ref);
    kvc_request_begin_array(request, "tokens");
    for (size_t i = 0; i < call->tokens.n; i++)
        kvc_request_add_int(request, NULL, call->tokens.ids[i]);
    kvc_request_end(request);
    kvc_request_add_int(request, "max_tokens",
                        drive->cell.baseline == BASELINE_NO_REUSE ? 1 : call->turn.n_reply);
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
    if (drive->config->options->timeout_ms)
        kvc_request_add_int(request, "timeout_ms",
                            DIV_UP(deadline_of(drive, call) - drive->now_ns, NS_PER_MS));
    return request;
}

/* Takes over the request, and returns its id. */
static int64_t send_request(struct drive *drive, kvc_request *request, struct error *error)
{
    int64_t id = kvc_send(drive->client, request);
    kvc_request_free(request);
    return id < 0 ? error_set(error, -id, "%s", kvc_error(drive->client)) : id;
}

static int send_call(struct drive *drive, struct call *call, struct error *error)
{
    if (drive->now_ns >= deadline_of(drive, call)) {
        end_call(drive, call, OUTCOME_TIMEOUT);
        return 0;
    }
    if (call->sent_ns == NEVER) {
        workload_write_prompt(drive->config->work, call->turn, &call->tokens);
        call->token_ns = xcalloc(call->turn.n_reply, sizeof *call->token_ns);
        call->batch = drive->n_batches;
        call->sent_ns = clock_ns() - drive->start_ns;
    }
    drive->flying[drive->n_flying++] = call;
    call->id = send_request(drive, new_request(drive, call), error);
    return (int)MIN(call->id, 0);
}

static int release_calls(struct drive *drive, struct error *error)
{
    if (count_held(drive) == 0 || (drive->cell.baseline == BASELINE_STATIC && drive->n_flying > 0))
        return 0;
    int most = drive->cell.baseline == BASELINE_SERIAL ? 1 : drive->cell.concurrency, r = 0;
    drive->n_batches++;
    while (r >= 0 && count_held(drive) > 0 && drive->n_flying < most)
        r = send_call(drive, drive->trace->calls[drive->n_released++], error);
    return r;
}

static void take_tokens(struct drive *drive, struct call *call, const kvc_value *ids)
{
    for (size_t i = 0; i < kvc_value_size(ids) && call->n_tokens < call->turn.n_reply; i++) {
        tokens_add(&call->tokens, (int32_t)kvc_value_int(kvc_value_at(ids, i)));
        call->token_ns[call->n_tokens++] = drive->now_ns;
        call->n_read = call->turn.n_prompt;
        drive->n_tokens++;
    }
}

/* Of a request that it never admitted, the daemon says that it queued all the time. */
static void take_counts(const struct drive *drive, struct call *call, const kvc_event *done)
{
    const kvc_value *usage = event_get(done, "usage"), *timing = event_get(done, "timing");
    double queue_ms = kvc_value_double(kvc_value_get(timing, "queue_ms"));
    int64_t admitted_ns = call->sent_ns + (int64_t)(queue_ms * NS_PER_MS);
    if (call->admitted_ns == NEVER && admitted_ns <= drive->now_ns &&
        queue_ms < kvc_value_double(kvc_value_get(timing, "total_ms")))
        call->admitted_ns = admitted_ns;
    call->n_cached = (int)MIN(int_of(usage, "cached_tokens"), call->n_read);
    call->n_drafted += (int)int_of(usage, "drafted_tokens");
    call->n_accepted += (int)int_of(usage, "accepted_tokens");
}

static int take_final(struct drive *drive, struct call *call, const kvc_event *event,
                      struct error *error)
{
    const kvc_value *keys = kvc_event_value(event);
    take_counts(drive, call, event);
    if (drive->is_over)
        return 0;
    if (strcmp(kvc_event_name(event), "error") == 0) {
        drive->trace->error = drive->trace->error ?: xstrdup(string_of(keys, "message"));
        if (drive->cell.rate == 0)
            drive->next_ns = drive->now_ns + ERROR_PAUSE_NS;
        end_call(drive, call, OUTCOME_ERROR);
    } else if (strcmp(string_of(keys, "finish"), "timeout") == 0) {
        end_call(drive, call, OUTCOME_TIMEOUT);
    } else if (drive->cell.baseline == BASELINE_NO_REUSE && call->n_tokens < call->turn.n_reply) {
        return send_call(drive, call, error);
    } else {
        end_call(drive, call, OUTCOME_DONE);
    }
    return 0;
}

static void take_status(struct drive *drive, const kvc_event *status)
{
    struct trace *trace = drive->trace;
    const kvc_value *model = subject_model(drive->config->subject, status);
    const kvc_value *kv = kvc_value_get(model, "kv");
    drive->look_id = 0;
    if (!model)
        return;
    if (drive->first_preemptions < 0)
        drive->first_preemptions = int_of(model, "preemptions");
    trace->n_preemptions = MAX(int_of(model, "preemptions") - drive->first_preemptions, 0);
    trace->peak_kv_bytes =
        MAX(trace->peak_kv_bytes, int_of(kv, "active") * int_of(kv, "page_bytes"));
}

static int take_event(struct drive *drive, const kvc_event *event, struct error *error)
{
    if (drive->look_id && kvc_event_id(event) == drive->look_id && kvc_event_is_final(event))
        take_status(drive, event);
    int slot = 0;
    while (slot < drive->n_flying && drive->flying[slot]->id != kvc_event_id(event))
        slot++;
    if (slot == drive->n_flying)
        return 0;

    struct call *call = drive->flying[slot];
    if (kvc_event_is_final(event)) {
        memmove(drive->flying + slot, drive->flying + slot + 1,
                (--drive->n_flying - slot) * sizeof *drive->flying);
        return take_final(drive, call, event, error);
    }
    if (drive->is_over)
        return 0;
    int64_t n_computed = int_of(kvc_event_value(event), "computed_tokens");
    if (strcmp(kvc_event_name(event), "token") == 0)
        take_tokens(drive, call, event_get(event, "tokens"));
    else if (n_computed > call->n_read)
        call->n_read = (int)MIN(n_computed, call->turn.n_prompt);
    return 0;
}

/* Waits until the daemon speaks or the time comes. Once the cell is over, its clock stands still.
 */
static int listen_until(struct drive *drive, int64_t until_ns, struct error *error)
{
    struct pollfd watched[] = {{kvc_fd(drive->client), kvc_poll_events(drive->client), 0},
                               {drive->config->interrupts, POLLIN, 0}};
    int64_t left_ns = until_ns - (clock_ns() - drive->start_ns);
    int64_t due_ms = kvc_poll_timeout(drive->client);
    left_ns = MAX(due_ms < 0 ? left_ns : MIN(left_ns, due_ms * NS_PER_MS), 0);
    struct timespec left = {left_ns / NS_PER_S, left_ns % NS_PER_S};
    if (ppoll(watched, ARRAY_SIZE(watched), &left, NULL) < 0 && errno != EINTR)
        return error_errno(error, "cannot poll the socket");
    if (watched[1].revents)
        return error_set(error, EINTR, "interrupted");
    kvc_process(drive->client);
    if (!drive->is_over)
        drive->now_ns = clock_ns() - drive->start_ns;

    for (;;) {
        CLEANUP(kvc_event_freep) kvc_event *event = NULL;
        int r = kvc_next_event(drive->client, &event);
        if (r <= 0)
            return r < 0 ? error_set(error, -r, "%s", kvc_error(drive->client)) : 0;
        if ((r = take_event(drive, event, error)) < 0)
            return r;
    }
}

/* Looks come often at first, so that a short cell has some, and then seldom enough to cost little.
 */
static int look(struct drive *drive, struct error *error)
{
    drive->look_ns = drive->now_ns + MIN(LOOK_MIN_NS + drive->now_ns / 8, LOOK_MAX_NS);
    output_progress("%s: %s, %" PRId64 " done, %.0f tokens/s", drive->config->title,
                    output_duration(drive->now_ns / NS_PER_MS).text, drive->n_done,
                    (double)drive->n_tokens * NS_PER_S / (double)MAX(drive->now_ns, 1));
    if (!drive->look_id)
        drive->look_id = send_request(drive, kvc_request_new("status"), error);
    return (int)MIN(drive->look_id, 0);
}

static int run(struct drive *drive, struct error *error)
{
    int64_t bound_ns = drive->config->options->time_ms * NS_PER_MS;
    for (int r;;) {
        if (drive->now_ns >= drive->look_ns && (r = look(drive, error)) < 0)
            return r;
        take_arrivals(drive);
        if (drive->now_ns >= bound_ns)
            return 0;
        if ((r = release_calls(drive, error)) < 0)
            return r;
        if (drive->n_flying == 0 && count_held(drive) == 0 && !has_more(drive))
            return 0;
        int64_t until_ns = expects_arrival(drive) ? MIN(drive->next_ns, bound_ns) : bound_ns;
        if ((r = listen_until(drive, MIN(until_ns, drive->look_ns), error)) < 0)
            return r;
    }
}

/* The newest go first, so that none is admitted in the place of one that is cancelled. */
static int cut(struct drive *drive, struct error *error)
{
    drive->is_over = true;
    while (count_held(drive) > 0) {
        struct call *call = drive->trace->calls[drive->n_released++];
        bool is_late = drive->now_ns >= deadline_of(drive, call);
        end_call(drive, call, is_late ? OUTCOME_TIMEOUT : OUTCOME_CUT);
    }
    int64_t r = 0;
    for (int i = drive->n_flying; i-- > 0 && r >= 0;) {
        kvc_request *request = kvc_request_new("cancel");
        kvc_request_add_int(request, "target", drive->flying[i]->id);
        end_call(drive, drive->flying[i], OUTCOME_CUT);
        r = send_request(drive, request, error);
    }
    return (int)MIN(r, 0);
}

static int await_silence(struct drive *drive, struct error *error)
{
    int64_t until_ns = drive->now_ns + (int64_t)CANCEL_PATIENCE_S * NS_PER_S;
    int r = 0;
    while (r >= 0 && (drive->n_flying > 0 || drive->look_id)) {
        if (clock_ns() - drive->start_ns >= until_ns)
            return error_set(error, ETIMEDOUT, "the daemon has not answered for %d seconds",
                             CANCEL_PATIENCE_S);
        r = listen_until(drive, until_ns, error);
    }
    return r;
}

int drive_cell(const struct drive_config *config, struct trace *out, struct error *error)
{
    CLEANUP(drive_free)
    struct drive drive = {
        .config = config,
        .cell = config->work->cell,
        .client = config->subject->client,
        .trace = out,
        .start_ns = clock_ns(),
        .n_wanted = config->options->n_requests,
        .flying = xcalloc(config->work->cell.concurrency, sizeof *drive.flying),
        .first_preemptions = -1,
    };
    if (drive.cell.rate > 0)
        plan_arrivals(&drive);
    int r;
    if ((r = run(&drive, error)) < 0 || (r = cut(&drive, error)) < 0 ||
        (r = await_silence(&drive, error)) < 0 || (r = look(&drive, error)) < 0)
        return r;
    return await_silence(&drive, error);
}
