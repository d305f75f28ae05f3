#include "client/kvctl/bench/metrics.h"

#include <math.h>

#include "client/kvctl/bench/results.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"

static const char *const outcome_names[] = {"done", "error", "timeout", "cut"};

struct times {
    double *ms;
    size_t n, capacity;
    int64_t n_unfinished; /* censored samples, which hold only the time waited so far */
};

static double ms_of(int64_t ns)
{
    return (double)ns / NS_PER_MS;
}

static void add_time(struct times *times, double ms)
{
    GROW(times->ms, times->capacity, times->n + 1);
    times->ms[times->n++] = ms;
}

/* Unfinished requests count with their time so far: dropping them would drop the slowest. */
static void add_wait(struct times *times, const struct call *call, int64_t until_ns)
{
    times->n_unfinished += until_ns == NEVER;
    add_time(times, ms_of((until_ns == NEVER ? call->end_ns : until_ns) - call->arrival_ns));
}

/* Inter-token latencies. Tokens that arrive in one event share the preceding gap equally. */
static void add_gaps(struct times *times, const struct call *call)
{
    const int64_t *ns = call->token_ns;
    for (int first = 0, end = 0; first < call->n_tokens; first = end) {
        while (end < call->n_tokens && ns[end] == ns[first])
            end++;
        for (int i = first; first > 0 && i < end; i++)
            add_time(times, ms_of(ns[first] - ns[first - 1]) / (end - first));
    }
}

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Interpolates linearly between ranks. NAN if the tail would hold less than one sample. */
static double percentile(const struct times *sorted, size_t percent)
{
    if (sorted->n == 0 || (percent > 50 && sorted->n * (100 - percent) < 100))
        return NAN;
    size_t below = (sorted->n - 1) * percent / 100, rest = (sorted->n - 1) * percent % 100;
    double low = sorted->ms[below];
    return rest ? low + (sorted->ms[below + 1] - low) * (double)rest / 100 : low;
}

/* Frees the times. */
static void put_times(struct json_object *entry, const char *key, struct times *times)
{
    if (times->n > 0)
        qsort(times->ms, times->n, sizeof *times->ms, compare_doubles);
    struct json_object *object = put_object(entry, key);
    put_int(object, "n", (int64_t)times->n);
    put_int(object, "unfinished", times->n_unfinished);
    put_metric(object, "p50", percentile(times, 50));
    put_metric(object, "p95", percentile(times, 95));
    put_metric(object, "p99", percentile(times, 99));
    put_metric(object, "max", times->n ? times->ms[times->n - 1] : NAN);
    free(times->ms);
}

static void put_latencies(struct json_object *entry, const struct trace *trace)
{
    struct times queue = {0}, first_token = {0}, inter_token = {0}, end_to_end = {0};
    for (size_t i = 0; i < trace->n_calls; i++) {
        const struct call *call = trace->calls[i];
        if (call->outcome == OUTCOME_ERROR)
            continue;
        add_wait(&queue, call, call->admitted_ns);
        add_wait(&first_token, call, call->n_tokens ? call->token_ns[0] : NEVER);
        add_gaps(&inter_token, call);
        add_wait(&end_to_end, call, call->outcome == OUTCOME_DONE ? call->end_ns : NEVER);
    }
    put_times(entry, "queue_ms", &queue);
    put_times(entry, "first_token_ms", &first_token);
    put_times(entry, "inter_token_ms", &inter_token);
    put_times(entry, "end_to_end_ms", &end_to_end);
}

static bool is_within(int64_t ns, int64_t target_ms)
{
    return target_ms == 0 || ns <= target_ms * NS_PER_MS;
}

static bool meets_slo(const struct call *call, struct slo slo)
{
    if (call->outcome != OUTCOME_DONE || call->n_tokens == 0)
        return false;
    int64_t first_ns = call->token_ns[0], last_ns = call->token_ns[call->n_tokens - 1];
    return is_within(first_ns - call->arrival_ns, slo.first_token_ms) &&
           is_within((last_ns - first_ns) / MAX(call->n_tokens - 1, 1), slo.inter_token_ms) &&
           is_within(call->end_ns - call->arrival_ns, slo.end_to_end_ms);
}

struct totals {
    int64_t n_by_outcome[N_OUTCOMES];
    int64_t n_prefilled, n_cached, n_output, n_drafted, n_accepted;
    int64_t n_good, n_good_output;
};

static struct totals add_up(const struct trace *trace, struct slo slo)
{
    struct totals sum = {0};
    for (size_t i = 0; i < trace->n_calls; i++) {
        const struct call *call = trace->calls[i];
        bool is_good = meets_slo(call, slo);
        sum.n_by_outcome[call->outcome]++;
        sum.n_prefilled += call->n_prefilled;
        sum.n_cached += call->n_cached;
        sum.n_output += call->n_tokens;
        sum.n_drafted += call->n_drafted;
        sum.n_accepted += call->n_accepted;
        sum.n_good += is_good;
        sum.n_good_output += is_good ? call->n_tokens : 0;
    }
    return sum;
}

static void put_totals(struct json_object *entry, const struct trace *trace, struct slo slo)
{
    struct totals sum = add_up(trace, slo);
    double ms = ms_of(MAX(trace->end_ns, trace->span_ns)), seconds = ms / 1e3;
    put_metric(entry, "duration_ms", ms);

    struct json_object *requests = put_object(entry, "requests");
    for (int outcome = 0; outcome < N_OUTCOMES; outcome++)
        put_int(requests, outcome_names[outcome], sum.n_by_outcome[outcome]);
    put_string(entry, "first_error", trace->error);

    struct json_object *usage = put_object(entry, "usage");
    put_int(usage, "prompt_tokens", sum.n_prefilled);
    put_int(usage, "cached_tokens", sum.n_cached);
    put_int(usage, "output_tokens", sum.n_output);
    put_int(usage, "drafted_tokens", sum.n_drafted);
    put_int(usage, "accepted_tokens", sum.n_accepted);
    put_metric(entry, "hit_rate", ratio((double)sum.n_cached, (double)sum.n_prefilled));

    struct json_object *throughput = put_object(entry, "throughput");
    put_metric(throughput, "requests", ratio((double)sum.n_by_outcome[OUTCOME_DONE], seconds));
    put_metric(throughput, "prompt_tokens", ratio((double)sum.n_prefilled, seconds));
    put_metric(throughput, "output_tokens", ratio((double)sum.n_output, seconds));

    struct json_object *goodput = put_object(entry, "goodput");
    put_metric(goodput, "requests", ratio((double)sum.n_good, seconds));
    put_metric(goodput, "output_tokens", ratio((double)sum.n_good_output, seconds));
    put_metric(goodput, "share", ratio((double)sum.n_good, (double)trace->n_calls));
}

/*
 * The fraction of tokens that would be padding if each batch were padded to its longest prompt and
 * reply.
 */
static double padding_of(const struct trace *trace)
{
    int64_t n_used = 0, n_padded = 0;
    for (size_t first = 0, end = 0; first < trace->n_calls; first = end) {
        int64_t batch = trace->calls[first]->batch, n_prompt = 0, n_reply = 0;
        for (; end < trace->n_calls && trace->calls[end]->batch == batch; end++) {
            struct turn turn = trace->calls[end]->turn;
            n_prompt = MAX(n_prompt, turn.n_prompt);
            n_reply = MAX(n_reply, turn.n_reply);
            n_used += batch ? turn.n_prompt + turn.n_reply : 0;
        }
        n_padded += batch ? (int64_t)(end - first) * (n_prompt + n_reply) : 0;
    }
    return 1 - ratio((double)n_used, (double)n_padded);
}

static void put_timestamp(struct json_object *sample, const char *key, int64_t ns)
{
    put_metric(sample, key, ns == NEVER ? NAN : ms_of(ns));
}

static struct json_object *new_sample(const struct call *call)
{
    struct json_object *sample = json_object_new_object();
    put_int(sample, "conversation", call->turn.conversation);
    put_string(sample, "outcome", outcome_names[call->outcome]);
    put_int(sample, "prompt_tokens", call->turn.n_prompt);
    put_int(sample, "cached_tokens", call->n_cached);
    put_int(sample, "max_tokens", call->turn.n_reply);
    put_timestamp(sample, "arrival_ms", call->arrival_ns);
    put_timestamp(sample, "sent_ms", call->sent_ns);
    put_timestamp(sample, "admitted_ms", call->admitted_ns);
    put_timestamp(sample, "end_ms", call->end_ns);
    struct json_object *tokens = put_array(sample, "token_ms");
    for (int i = 0; i < call->n_tokens; i++)
        json_object_array_add(tokens, new_metric(ms_of(call->token_ns[i])));
    return sample;
}

void metrics_add(struct json_object *entry, const struct trace *trace,
                 const struct options *options, int64_t gpu_bytes)
{
    put_totals(entry, trace, options->slo);
    put_latencies(entry, trace);
    put_int(entry, "preemptions", trace->n_preemptions);
    json_object_object_add(entry, "peak_kv_bytes",
                           trace->peak_kv_bytes ? json_object_new_int64(trace->peak_kv_bytes)
                                                : NULL);
    json_object_object_add(entry, "peak_gpu_bytes",
                           gpu_bytes < 0 ? NULL
                                         : json_object_new_int64(gpu_bytes + trace->peak_kv_bytes));
    if (results_cell(entry).baseline == BASELINE_STATIC)
        put_metric(entry, "padding", padding_of(trace));
    struct json_object *samples = options->keeps_samples ? put_array(entry, "samples") : NULL;
    for (size_t i = 0; samples && i < trace->n_calls; i++)
        json_object_array_add(samples, new_sample(trace->calls[i]));
}
