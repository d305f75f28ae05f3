#include "daemon/request/generation.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/core/log.h"
#include "daemon/core/timer.h"

static void release(struct request *request)
{
    struct generation *generation = request->generation;
    timer_free(generation->timeout);
    timer_free(generation->pause_timer);
    reply_free(generation->reply);
    reply_text_free(&generation->text);
    tokens_free(&generation->tokens);
    free(generation->logprobs);
    keys_free(&generation->result.keys);
    free(generation->result.explanation);
}

static void on_timeout(int fd, short what, void *context)
{
    struct request *request = context;
    if (!request->abandoned)
        request_cancel(request, FINISH_TIMEOUT);
}

void generation_attach(struct request *request)
{
    const struct params *params = &request->params;
    struct generation *generation = request_attach(request, sizeof *generation, release);
    request->generation = generation;
    generation->arrival_step = engine_steps(request->daemon->engine);
    generation->priority = PRIORITY_NORMAL;
    if (params_takes(params, "priority"))
        generation->priority = params_choice(params, "priority", PRIORITY_NORMAL);
    if (params_takes(params, "timeout_ms") && params_has(params, "timeout_ms")) {
        generation->timeout = timer_new(request->daemon->base, on_timeout, request);
        timer_set(generation->timeout, (int64_t)params_integer(params, "timeout_ms", 0));
    }
}

void generation_submit(struct request *request, struct job_spec spec, request_step *next)
{
    struct generation *generation = request->generation;
    struct encoded *prompt = &request->prep->prompt;
    generation->n_prompt = prompt->tokens.n;
    generation->n_truncated = prompt->n_truncated;
    generation->paused_in_engine = request_is_paused(request);

    spec.id = request->serial;
    spec.runner = request->served->runner;
    spec.account = &request->tenant->account;
    spec.arrival_ns = request->arrival_ns;
    spec.arrival_step = generation->arrival_step;
    spec.priority = generation->priority;
    spec.paused = generation->paused_in_engine;
    if (spec.use_cache && !spec.n_public)
        spec.n_public = published_pages(&request->served->published, &prompt->tokens);
    spec.reply = TAKE(generation->reply);
    spec.prompt = prompt->tokens;
    spec.n_system_tokens = prompt->n_system_tokens;
    spec.n_stable_tokens = prompt->n_stable_tokens;
    prompt->tokens = (struct tokens){0};
    engine_submit(request->daemon->engine, &spec);
    models_note_work(request->daemon->models, request->served);
    request->phase = REQUEST_RUNNING;
    request->next = next;
    request_drop_input(request);
}

void generation_prefill(struct request *request, struct job_spec spec, request_step *next)
{
    spec.sampling = SAMPLING_NEUTRAL;
    spec.max_tokens = 1;
    spec.use_cache = true;
    generation_submit(request, spec, next);
}

static void write_calls(struct writer *writer, const struct calls *calls)
{
    writer_open_array(writer, "tool_calls");
    for (const struct call *call = calls->items; call < calls->items + calls->n; call++) {
        writer_open_map(writer, NULL);
        writer_int(writer, "index", call->index);
        if (call->name) {
            writer_string(writer, "id", call->id.text);
            writer_string(writer, "name", call->name);
        }
        writer_text(writer, "arguments", call->arguments.data, call->arguments.size);
        writer_close(writer);
    }
    writer_close(writer);
}

void generation_write_output(struct writer *writer, const struct generation *generation,
                             const struct reply_text *text, size_t first_token)
{
    writer_text(writer, "text", text->answer.data, text->answer.size);
    writer_text(writer, "reasoning", text->reasoning.data, text->reasoning.size);
    if (text->calls.n > 0)
        write_calls(writer, &text->calls);
    writer_open_array(writer, "tokens");
    for (size_t i = first_token; i < generation->tokens.n; i++)
        writer_int(writer, NULL, generation->tokens.ids[i]);
    writer_close(writer);
    if (!generation->wants_logprobs)
        return;
    writer_open_array(writer, "logprobs");
    for (size_t i = first_token; i < generation->tokens.n; i++)
        writer_double(writer, NULL, generation->logprobs[i]);
    writer_close(writer);
}

static double ms_between(int64_t start_ns, int64_t end_ns)
{
    return (double)(end_ns - start_ns) / NS_PER_MS;
}

static void count_token(struct request *request)
{
    struct generation *generation = request->generation;
    struct metrics *metrics = &request->tenant->metrics;
    int64_t now = clock_ns();
    if (generation->first_token_ns)
        histogram_add(&metrics->inter_token_ms, ms_between(generation->last_token_ns, now));
    else
        histogram_add(&metrics->first_token_ms, ms_between(request->arrival_ns, now));
    generation->first_token_ns = generation->first_token_ns ?: now;
    generation->last_token_ns = now;
    metrics->n_output_tokens++;
}

static void count_job(const struct request *request)
{
    const struct generation *generation = request->generation;
    const struct job_result *result = &generation->result;
    struct tenant *tenant = request->tenant;
    tenant->metrics.n_requests++;
    if (result->admitted_ns) {
        histogram_add(&tenant->metrics.queue_ms,
                      ms_between(request->arrival_ns, result->admitted_ns));
        tenant->metrics.n_prompt_tokens += generation->n_prompt;
    }
    for (int tier = 0; tier < N_TIERS; tier++)
        tenant->metrics.n_hit_tokens[tier] += result->n_reused[tier];
    tenant->metrics.n_drafted_tokens += result->n_drafted;
    tenant->metrics.n_accepted_tokens += result->n_accepted;
    if (generation->streams && request->daemon->options->shared)
        log_generation(&(struct generation_record){
            tenant->name, tenant->uid, request->served->name, generation->n_prompt,
            generation->tokens.n, (const char *const[]){FINISH_NAMES}[result->finish]});
}

/* A token's piece is its bytes, which need not be whole UTF-8. A control token has none. */
static void write_piece(struct writer *writer, const char *key, const struct request *request,
                        int32_t token)
{
    const struct tokenizer *tokenizer = request_chat_model(request)->tokenizer;
    const struct generation *generation = request->generation;
    bool first = generation->tokens.n == 1 && request->prep->prompt.start != REPLY_CONTINUING;
    CLEANUP(buf_free) struct buf bytes = {0};
    if (!tokenizer_is_special(tokenizer, token))
        tokenizer_decode(tokenizer, token, first, &bytes);
    writer_bytes(writer, key, buf_string(&bytes), bytes.size);
}

static void write_top_logprobs(struct writer *writer, const struct request *request,
                               const struct sampled_token *sampled)
{
    writer_open_array(writer, "pieces");
    write_piece(writer, NULL, request, sampled->token);
    writer_close(writer);
    writer_open_array(writer, "top_logprobs");
    writer_open_array(writer, NULL);
    for (int i = 0; i < request->generation->n_top_logprobs && sampled->top[i].token >= 0; i++) {
        writer_open_map(writer, NULL);
        writer_int(writer, "token", sampled->top[i].token);
        writer_double(writer, "logprob", sampled->top[i].logprob);
        write_piece(writer, "piece", request, sampled->top[i].token);
        writer_close(writer);
    }
    writer_close(writer);
    writer_close(writer);
}

static void send_output(struct request *request, const struct engine_event *event)
{
    struct generation *generation = request->generation;
    const struct reply_text *text = &event->output.text;
    size_t first = generation->tokens.n;
    if (event->output.has_token) {
        if (generation->streams)
            count_token(request);
        tokens_add(&generation->tokens, event->output.sampled.token);
        GROW(generation->logprobs, generation->logprobs_capacity, first + 1);
        generation->logprobs[first] = event->output.sampled.logprob;
    } else if (text->answer.size + text->reasoning.size + text->calls.n == 0) {
        return;
    }
    buf_add(&generation->text.answer, text->answer.data, text->answer.size);
    buf_add(&generation->text.reasoning, text->reasoning.data, text->reasoning.size);
    calls_append(&generation->text.calls, &text->calls);
    if (!generation->streams)
        return;

    struct writer writer;
    request_begin(request, &writer, "token");
    generation_write_output(&writer, generation, text, first);
    if (generation->n_top_logprobs >= 0 && event->output.has_token)
        write_top_logprobs(&writer, request, &event->output.sampled);
    request_send(request, &writer);
}

void generation_handle_event(struct request *request, struct engine_event *event)
{
    struct writer writer;
    request->generation->is_admitted |= event->kind != EVENT_QUEUED;
    switch (event->kind) {
    case EVENT_QUEUED:
        request_begin(request, &writer, "queued");
        writer_int(&writer, "position", event->queued.position);
        writer_int(&writer, "wait_ms", DIV_UP(event->queued.wait_ns, NS_PER_MS));
        request_send(request, &writer);
        break;
    case EVENT_PROGRESS:
        request_begin(request, &writer, "progress");
        writer_int(&writer, "computed_tokens", event->progress.n_computed);
        writer_int(&writer, "prompt_tokens", event->progress.n_prompt);
        request_send(request, &writer);
        break;
    case EVENT_OUTPUT:
        send_output(request, event);
        break;
    case EVENT_DONE:
        request->generation->result = event->done;
        event->done = (struct job_result){0};
        count_job(request);
        request->phase = REQUEST_WAITING;
        if (request->daemon->stopping)
            request_end(request);
        else
            request->next(request);
        break;
    default:
        request->rollback = request->generation->rollback_if_failed;
        request_fail(request, event->failure.result, event->failure.message);
        break;
    }
}
