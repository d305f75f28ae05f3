#include "daemon/generate.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/random.h"

static int prepare(struct request *request, struct error *error)
{
    const struct params *params = &request->params;
    const msgpack_object *prompt = params->values[PARAM_PROMPT];
    CLEANUP(tokens_free) struct tokens ids = {0};
    params_tokens(params, &ids);
    struct input input = {
        .text = prompt ? prompt->via.str.ptr ?: "" : NULL,
        .text_size = prompt ? prompt->via.str.size : 0,
        .ids = params->values[PARAM_TOKENS] ? &ids : NULL,
        .context = request->served->runner->info.context,
        .max_tokens = (int)params_natural(params, PARAM_MAX_TOKENS, 0),
        .truncate = params_flag(params, PARAM_TRUNCATE, false),
    };
    int r = params_chat(params, &input.chat, error);
    if (r >= 0)
        r = input_encode(request->served->model, &input, &request->prepared.encoded, error);
    params_chat_free(&input.chat);
    return r;
}

/* One that was not asked for is short, so that it survives JSON and is easy to type again. */
static uint64_t seed_of(const struct request *request)
{
    return params_natural(&request->params, PARAM_SEED,
                          random_at(request->arrival_ns, request->serial) >> 33);
}

static struct sampling sampling_of(const struct request *request)
{
    const struct params *params = &request->params;
    const struct sampling *usual = &request->served->model->config.sampling;
    return (struct sampling){
        .seed = seed_of(request),
        .temperature = (float)params_number(params, PARAM_TEMPERATURE, usual->temperature),
        .top_k = (int)params_natural(params, PARAM_TOP_K, usual->top_k),
        .top_p = (float)params_number(params, PARAM_TOP_P, usual->top_p),
        .min_p = (float)params_number(params, PARAM_MIN_P, usual->min_p),
        .repeat_penalty = (float)params_number(params, PARAM_REPEAT_PENALTY, usual->repeat_penalty),
        .presence_penalty = (float)params_number(params, PARAM_PRESENCE_PENALTY, 0),
        .frequency_penalty = (float)params_number(params, PARAM_FREQUENCY_PENALTY, 0),
        .logprobs = params_flag(params, PARAM_LOGPROBS, false),
    };
}

static void start_generation(struct request *request)
{
    request->generation.seed = seed_of(request);
    request->generation.wants_logprobs = params_flag(&request->params, PARAM_LOGPROBS, false);
}

static void proceed(struct request *request)
{
    const struct params *params = &request->params;
    struct encoded *encoded = &request->prepared.encoded;
    struct stops stops = {0};
    params_stops(params, &stops);
    start_generation(request);
    request->generation.n_prompt = encoded->tokens.n;
    request->generation.n_truncated = encoded->n_truncated;

    struct job_spec spec = {
        .prompt = encoded->tokens,
        .reply = reply_new(request->served->model->tokenizer, encoded->start, &stops),
        .sampling = sampling_of(request),
        .max_tokens = (int)params_natural(params, PARAM_MAX_TOKENS, 0),
        .priority = params_priority(params),
        .ignore_eos = params_flag(params, PARAM_IGNORE_EOS, false),
        .use_cache = params_flag(params, PARAM_CACHE, true),
    };
    encoded->tokens = (struct tokens){0};
    request_submit(request, &spec);
}

static void write_output(struct writer *writer, const struct generation *generation,
                         const struct reply_text *text, size_t first_token)
{
    writer_text(writer, "text", text->answer.data, text->answer.size);
    writer_text(writer, "reasoning", text->reasoning.data, text->reasoning.size);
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

/* From the request's arrival to `ns`, or to now if that never came. */
static void write_time(struct writer *writer, const char *key, const struct request *request,
                       int64_t ns, int64_t now)
{
    writer_double(writer, key, round((double)((ns ?: now) - request->arrival_ns) / 1e3) / 1e3);
}

static void send_done(struct request *request, enum finish finish, int n_cached,
                      int64_t admitted_ns)
{
    static const char *const finishes[] = {[FINISH_STOP] = "stop",
                                           [FINISH_LENGTH] = "length",
                                           [FINISH_CANCELLED] = "cancelled",
                                           [FINISH_TIMEOUT] = "timeout"};
    const struct generation *generation = &request->generation;
    struct writer writer;
    connection_begin(&writer, request_recipient(request), "done");
    writer_string(&writer, "model", request->served ? request->served->name : "");
    write_output(&writer, generation, &generation->text, 0);
    writer_string(&writer, "finish", finishes[finish]);
    writer_unsigned(&writer, "seed", generation->seed);
    if (request->warning)
        writer_string(&writer, "warning", request->warning);

    writer_open_map(&writer, "usage");
    writer_unsigned(&writer, "prompt_tokens", generation->n_prompt);
    writer_int(&writer, "cached_tokens", n_cached);
    writer_unsigned(&writer, "output_tokens", generation->tokens.n);
    if (generation->n_truncated)
        writer_unsigned(&writer, "truncated_tokens", generation->n_truncated);
    writer_close(&writer);

    int64_t now = clock_ns();
    writer_open_map(&writer, "timing");
    write_time(&writer, "queue_ms", request, admitted_ns, now);
    write_time(&writer, "first_token_ms", request, generation->first_token_ns, now);
    write_time(&writer, "total_ms", request, now, now);
    writer_close(&writer);
    connection_send(request_recipient(request), &writer);
}

static void send_cut_short(struct request *request, enum finish finish)
{
    start_generation(request);
    send_done(request, finish, 0, 0);
}

static void send_output(struct request *request, const struct engine_event *event)
{
    struct generation *generation = &request->generation;
    const struct reply_text *text = &event->output.text;
    size_t first = generation->tokens.n;
    if (event->output.has_choice) {
        generation->first_token_ns = generation->first_token_ns ?: clock_ns();
        tokens_add(&generation->tokens, event->output.choice.token);
        GROW(generation->logprobs, generation->logprobs_capacity, first + 1);
        generation->logprobs[first] = event->output.choice.logprob;
    } else if (text->answer.size + text->reasoning.size == 0) {
        return;
    }
    buf_add(&generation->text.answer, text->answer.data, text->answer.size);
    buf_add(&generation->text.reasoning, text->reasoning.data, text->reasoning.size);

    struct writer writer;
    connection_begin(&writer, request_recipient(request), "token");
    write_output(&writer, generation, text, first);
    connection_send(request_recipient(request), &writer);
}

static void send_event(struct request *request, const struct engine_event *event)
{
    struct recipient to = request_recipient(request);
    struct writer writer;
    switch (event->kind) {
    case EVENT_QUEUED:
        connection_begin(&writer, to, "queued");
        writer_int(&writer, "position", event->queued.position);
        writer_int(&writer, "wait_ms", event->queued.wait_ns / NS_PER_MS);
        connection_send(to, &writer);
        break;
    case EVENT_PROGRESS:
        connection_begin(&writer, to, "progress");
        writer_int(&writer, "computed_tokens", event->progress.n_computed);
        writer_int(&writer, "prompt_tokens", event->progress.n_prompt);
        connection_send(to, &writer);
        break;
    case EVENT_OUTPUT:
        send_output(request, event);
        break;
    case EVENT_DONE:
        send_done(request, event->done.finish, event->done.n_cached, event->done.admitted_ns);
        break;
    case EVENT_FAILED:
    case EVENT_BROKEN:
        connection_send_error(to, -EIO, event->failure);
        break;
    }
}

void generate_handle(struct request *request, const struct engine_event *event)
{
    if (request->connection)
        send_event(request, event);
    if (event->kind == EVENT_DONE || event->kind == EVENT_FAILED)
        request_end(request);
}

const struct request_class generate_class = {NEED_WEIGHTS, prepare, proceed, send_cut_short};
