#include "daemon/ops/generate.h"

#include "common/base/clock.h"
#include "common/base/encoding.h"
#include "common/base/random.h"
#include "daemon/ops/generate_reply.h"
#include "daemon/request/relay.h"

static const struct defaults *defaults_of(const struct request *request)
{
    return &request->served->model->config.defaults;
}

/* The model's max_length, which a request's own max_tokens replaces; or else the whole context. */
static int context_of(const struct request *request)
{
    int context = request->served->runner->info.context;
    int max_total = request->params.values[PARAM_MAX_TOKENS] ? 0 : defaults_of(request)->max_total;
    return max_total ? MIN(context, max_total) : context;
}

struct input generate_limits(const struct request *request)
{
    return (struct input){
        .context = context_of(request),
        .max_tokens = (int)params_natural(&request->params, PARAM_MAX_TOKENS, 0),
        .truncate = params_flag(&request->params, PARAM_TRUNCATE, false),
    };
}

/* One that was not asked for is short, so that it survives JSON and is easy to type again. */
static uint64_t seed_of(const struct request *request)
{
    bool is_stated = request->served && defaults_of(request)->has_seed;
    return params_natural(&request->params, PARAM_SEED,
                          is_stated ? defaults_of(request)->seed
                                    : random_at(request->arrival_ns, request->serial) >> 33);
}

static int max_tokens_of(const struct request *request)
{
    int room = context_of(request) - (int)request->prepared.encoded.tokens.n;
    return (int)params_natural(&request->params, PARAM_MAX_TOKENS,
                               defaults_of(request)->max_tokens ?: room);
}

int generate_prepare_reply(struct request *request, struct json_object *tools, struct error *error)
{
    return demands_prepare_reply(request, tools, seed_of(request), error);
}

static const char *text_of(const struct params *params, enum param key, size_t *size)
{
    const msgpack_object *value = params->values[key];
    *size = value ? value->via.str.size : 0;
    return value ? value->via.str.ptr ?: "" : NULL;
}

int generate_prepare(struct request *request, const struct reply_cache *reply_cache,
                     struct error *error)
{
    const struct params *params = &request->params;
    const struct model *model = request->served->model;
    CLEANUP(tokens_free) struct tokens ids = {0};
    CLEANUP(chat_input_free) struct chat_input chat = {0};
    CLEANUP(json_object_putp) struct json_object *keys = NULL;
    int r;
    if ((r = params_chat(params, &chat, error)) < 0 ||
        (r = params_json(params, PARAM_BIT(FILES) | PARAM_BIT(KEEP), &keys, error)) < 0)
        return r;
    if (reply_cache)
        reply_cache_apply(reply_cache, model, chat.messages);
    params_tokens(params, &ids);

    struct input input = generate_limits(request);
    input.chat = chat;
    input.text = text_of(params, PARAM_PROMPT, &input.text_size);
    input.ids = params->values[PARAM_TOKENS] ? &ids : NULL;
    input.suffix = text_of(params, PARAM_SUFFIX, &input.suffix_size);
    input.files = json_get(keys, "files");
    input.keep = json_get(keys, "keep");
    r = input_encode(model, &input, &request->prepared.encoded, error);
    return r < 0 ? r : generate_prepare_reply(request, chat.tools, error);
}

static int prepare(struct request *request, struct error *error)
{
    return generate_prepare(request, NULL, error);
}

static bool wants_logprobs(const struct params *params)
{
    return params_flag(params, PARAM_LOGPROBS, false) || params->values[PARAM_TOP_LOGPROBS];
}

static struct sampling sampling_of(const struct request *request)
{
    const struct params *params = &request->params;
    const struct sampling *usual = params_flag(params, PARAM_SAMPLE, false)
                                       ? &defaults_of(request)->if_sampled
                                       : &defaults_of(request)->sampling;
    return (struct sampling){
        .seed = seed_of(request),
        .temperature = (float)params_number(params, PARAM_TEMPERATURE, usual->temperature),
        .top_k = (int)params_natural(params, PARAM_TOP_K, usual->top_k),
        .top_p = (float)params_number(params, PARAM_TOP_P, usual->top_p),
        .min_p = (float)params_number(params, PARAM_MIN_P, usual->min_p),
        .repeat_penalty = (float)params_number(params, PARAM_REPEAT_PENALTY, usual->repeat_penalty),
        .presence_penalty =
            (float)params_number(params, PARAM_PRESENCE_PENALTY, usual->presence_penalty),
        .frequency_penalty =
            (float)params_number(params, PARAM_FREQUENCY_PENALTY, usual->frequency_penalty),
        .logprobs = wants_logprobs(params),
        .n_top = (int)params_natural(params, PARAM_TOP_LOGPROBS, 0),
        .penalty_window = usual->penalty_window,
    };
}

static void start_generation(struct request *request)
{
    request->generation.seed = seed_of(request);
    request->generation.wants_logprobs = wants_logprobs(&request->params);
    request->generation.n_top = (int)params_number(&request->params, PARAM_TOP_LOGPROBS, -1);
}

void generate_submit(struct request *request, struct job_spec spec, request_step *next)
{
    const struct params *params = &request->params;
    start_generation(request);
    request->generation.streams = true;

    spec.reply = TAKE(request->prepared.reply);
    spec.sampling = sampling_of(request);
    spec.max_tokens = max_tokens_of(request);
    spec.ignore_eos = params_flag(params, PARAM_IGNORE_EOS, false);
    spec.use_cache = params_flag(params, PARAM_CACHE, true);
    spec.in_memory = params_in_memory(params);
    spec.explain = params_flag(params, PARAM_EXPLAIN, false);
    request_submit(request, &spec, next);
}

/* From the request's arrival to `ns`, or to now if that never came. */
static void write_time(struct writer *writer, const char *key, const struct request *request,
                       int64_t ns, int64_t now)
{
    writer_double(writer, key, round((double)((ns ?: now) - request->arrival_ns) / 1e3) / 1e3);
}

static void write_snippet(struct writer *writer, const char *key, const struct tokenizer *tokenizer,
                          const struct snippet *snippet)
{
    CLEANUP(buf_free) struct buf bytes = {0};
    CLEANUP(buf_free) struct buf text = {0};
    for (int i = 0; i < snippet->n; i++)
        tokenizer_decode(tokenizer, snippet->ids[i], false, &bytes);
    encoding_drain_utf8(&bytes, &text, true);
    writer_text(writer, key, text.data, text.size);
}

static void write_explanation(struct writer *writer, const struct request *request, int n_cached)
{
    static const char *const reasons[] = {[MISS_NONE] = "hit",
                                          [MISS_NEW] = "new",
                                          [MISS_EVICTED] = "evicted",
                                          [MISS_DIFFERS] = "differs",
                                          [MISS_DISABLED] = "disabled"};
    const struct job_result *result = &request->generation.result;
    const struct explanation *why = result->explanation;
    const struct tokenizer *tokenizer = request->served->model->tokenizer;
    writer_open_map(writer, "explain");
    writer_int(writer, "pool_tokens", result->n_reused[TIER_POOL]);
    writer_int(writer, "ram_tokens", result->n_reused[TIER_RAM]);
    writer_int(writer, "disk_tokens", result->n_reused[TIER_DISK]);
    writer_unsigned(writer, "computed_tokens", request->generation.n_prompt - n_cached);
    writer_int(writer, "steps", why->n_steps);
    writer_string(writer, "reason", reasons[why->miss]);
    if (why->miss == MISS_EVICTED || why->miss == MISS_DIFFERS)
        writer_int(writer, "position", why->position);
    if (why->miss == MISS_DIFFERS) {
        write_snippet(writer, "common", tokenizer, &why->common);
        write_snippet(writer, "earlier", tokenizer, &why->earlier);
        write_snippet(writer, "now", tokenizer, &why->now);
    }
    writer_close(writer);
}

static void write_done(struct writer *writer, const struct request *request)
{
    static const char *const finishes[] = {FINISH_NAMES};
    const struct generation *generation = &request->generation;
    const struct job_result *result = &generation->result;
    const struct served_model *served = request->served;
    int n_cached = tier_total(result->n_reused);
    connection_begin(writer, request_recipient(request), "done");
    writer_string(writer, "model", served ? served->name : "");
    relay_write_output(writer, generation, &generation->text, 0);
    writer_string(writer, "finish", finishes[result->finish]);
    writer_unsigned(writer, "seed", generation->seed);

    writer_open_map(writer, "usage");
    writer_unsigned(writer, "prompt_tokens", generation->n_prompt);
    writer_int(writer, "cached_tokens", n_cached);
    writer_unsigned(writer, "output_tokens", generation->tokens.n);
    if (generation->n_truncated)
        writer_unsigned(writer, "truncated_tokens", generation->n_truncated);
    if (result->n_drafted) {
        writer_int(writer, "drafted_tokens", result->n_drafted);
        writer_int(writer, "accepted_tokens", result->n_accepted);
    }
    writer_close(writer);

    int64_t now = clock_ns();
    writer_open_map(writer, "timing");
    write_time(writer, "queue_ms", request, result->admitted_ns, now);
    write_time(writer, "first_token_ms", request, generation->first_token_ns, now);
    write_time(writer, "total_ms", request, now, now);
    writer_close(writer);
    if (served && result->explanation)
        write_explanation(writer, request, n_cached);
}

void generate_answer(struct request *request, const char *session)
{
    struct writer done;
    write_done(&done, request);
    if (session)
        writer_string(&done, "session", session);
    if (session || request->generation.result.finish == FINISH_LENGTH)
        writer_int(&done, "context_tokens", context_of(request));
    request_answer(request, &done);
}

void generate_send_cut_short(struct request *request, enum finish finish)
{
    struct writer done;
    start_generation(request);
    request->generation.result.finish = finish;
    write_done(&done, request);
    connection_send(request_recipient(request), &done);
}

static void answer(struct request *request)
{
    generate_answer(request, NULL);
}

static void proceed(struct request *request)
{
    generate_submit(request, (struct job_spec){0}, answer);
}

const struct request_class generate_class = {
    .need = NEED_WEIGHTS,
    .prepare = prepare,
    .proceed = proceed,
    .send_cut_short = generate_send_cut_short,
};
