/*
 * `generate`: from its keys to a prompt, a reply parser and a job, and from the job's result to the
 * `done` event. generate_session.c and generate_cache_key.c are variants that take the same keys.
 */
#include "daemon/ops/generate.h"

#include <errno.h>

#include "common/base/clock.h"
#include "common/base/encoding.h"
#include "common/base/random.h"
#include "daemon/request/chat_params.h"
#include "daemon/sessions/session_op.h"
#include "libkv/chat/infill.h"

/* Keys */

enum retention { RETENTION_DISK, RETENTION_IN_MEMORY };

static param_type param_stops, param_schema;

static const struct param keys[] = {
    /* The prompt. */
    MODEL_KEY,
    CHAT_KEYS,
    {"prompt", PARAM_TEXT, .one_of = true},
    {"tokens", PARAM_TOKEN_IDS, .one_of = true},
    {"truncate", PARAM_BOOL},
    {"keep", PARAM_TEXTS, .needs = "truncate", .excludes = NAMES("suffix", "tokens")},
    {"suffix", PARAM_TEXT, .needs = "prompt"},
    {"files", PARAM_ARRAY, .needs = "suffix"},

    /* Sampling. */
    {"sample", PARAM_BOOL},
    {"temperature", PARAM_NUMBER(0, 100)},
    {"top_k", PARAM_INTEGER(0, INT32_MAX)},
    {"top_p", PARAM_NUMBER(0, 1)},
    {"min_p", PARAM_NUMBER(0, 1)},
    {"repeat_penalty", PARAM_NUMBER(0.01, 100)},
    {"presence_penalty", PARAM_NUMBER(-100, 100)},
    {"frequency_penalty", PARAM_NUMBER(-100, 100)},
    {"seed", PARAM_UINT64},

    /* The reply. */
    {"max_tokens", PARAM_INTEGER(1, INT32_MAX)},
    {"stop", PARAM_CUSTOM(param_stops)},
    {"ignore_eos", PARAM_BOOL},
    {"schema", PARAM_CUSTOM(param_schema), .excludes = NAMES("choice")},
    {"choice", PARAM_TEXTS},
    {"parallel_tool_calls", PARAM_BOOL, .needs = "tool_choice"},
    {"logprobs", PARAM_BOOL},
    {"top_logprobs", PARAM_INTEGER(0, TOP_LOGPROBS_MAX)},

    /* Scheduling and caching. */
    PRIORITY_KEY,
    TIMEOUT_KEY,
    {"cache", PARAM_BOOL},
    {"explain", PARAM_BOOL},
    {"cache_key", PARAM_NAME, .excludes = NAMES("session", "continue")},
    {"cache_retention", PARAM_CHOICE("disk", "in_memory"),
     .excludes = NAMES("session", "continue")},
    {"session", PARAM_NAME},
    {"continue", PARAM_TRUE},
    {"rewind", PARAM_INTEGER(1, INT32_MAX)},
    {0},
};

/* A lone string stands for an array of one, and an absent key for an empty array. */
static msgpack_object_array stops_of(const msgpack_object *value)
{
    if (value && value->type == MSGPACK_OBJECT_ARRAY)
        return value->via.array;
    return (msgpack_object_array){value != NULL, (msgpack_object *)value};
}

static int param_stops(const struct param *param, const msgpack_object *value, struct error *error)
{
    msgpack_object_array stops = stops_of(value);
    return param_require(param, values_are_texts(stops, STOP_SIZE_MAX) && stops.size <= STOPS_MAX,
                         error, "at most %d strings, each of 1 to %d bytes", STOPS_MAX,
                         STOP_SIZE_MAX);
}

static int param_schema(const struct param *param, const msgpack_object *value, struct error *error)
{
    bool is_valid = value->type == MSGPACK_OBJECT_STR || value->type == MSGPACK_OBJECT_MAP ||
                    value->type == MSGPACK_OBJECT_BOOLEAN;
    return param_require(param, is_valid, error, "a JSON Schema, as a map or as JSON text");
}

static int check_keys(const struct params *params, struct error *error)
{
    int r;
    if ((r = chat_params_check(params, error)) < 0 || (r = session_params_check(params, error)) < 0)
        return r;
    bool in_session = params_has(params, "session") || params_has(params, "continue");
    if (in_session && (params_has(params, "prompt") || params_has(params, "tokens")))
        return error_set(error, EINVAL, "a session's turn is given as messages");
    if (!in_session && params_has(params, "rewind"))
        return error_set(error, EINVAL, "rewind goes with session or continue");
    if ((params_has(params, "schema") || params_has(params, "choice")) &&
        (stops_of(params_get(params, "stop")).size || params_bool(params, "ignore_eos", false)))
        return error_set(error, EINVAL,
                         "a schema or a choice decides where the reply ends, so stop and "
                         "ignore_eos do not go with it");
    return 0;
}

bool generate_is_in_memory(const struct request *request)
{
    return params_choice(&request->params, "cache_retention", RETENTION_DISK) ==
           RETENTION_IN_MEMORY;
}

static const struct defaults *defaults_of(const struct request *request)
{
    return &request->served->model->defaults;
}

/* The most tokens that prompt and reply may have together: the context, capped by the model's
 * max_length unless the request gives max_tokens. */
static int context_of(const struct request *request)
{
    int context = request->served->runner->info.context;
    int max_total =
        params_has(&request->params, "max_tokens") ? 0 : defaults_of(request)->max_total;
    return max_total ? MIN(context, max_total) : context;
}

struct input generate_limits(const struct request *request)
{
    return (struct input){
        .context = context_of(request),
        .max_tokens = (int)params_integer(&request->params, "max_tokens", 0),
        .truncate = params_bool(&request->params, "truncate", false),
        .finds_branches = groups_need_snapshots(&request->served->runner->info.layout) &&
                          params_bool(&request->params, "cache", true),
    };
}

/* A seed that the daemon picks has 31 bits, so that it survives JSON and is easy to type again. */
static uint64_t seed_of(const struct request *request)
{
    bool is_stated = request->served && defaults_of(request)->has_seed;
    return params_integer(&request->params, "seed",
                          is_stated ? defaults_of(request)->seed
                                    : random_at(request->arrival_ns, request->serial) >> 33);
}

static int max_tokens_of(const struct request *request)
{
    int room = context_of(request) - (int)request->prep->prompt.tokens.n;
    return (int)params_integer(&request->params, "max_tokens",
                               defaults_of(request)->max_tokens ?: room);
}

/* The reply parser */

/* Makes an object of the keys that constrain the output. A schema may be given as JSON text, so
 * that it can nest deeper than a frame may. */
static int read_constraints(const struct params *params, struct json_object **out,
                            struct error *error)
{
    int r = params_json(params, NAMES("schema", "choice", "tool_choice"), out, error);
    struct json_object *text = json_get(*out, "schema"), *schema;
    if (r < 0 || !json_object_is_type(text, json_type_string))
        return r;
    if ((r = json_parse_embedded(json_object_get_string(text), json_object_get_string_len(text),
                                 &(int64_t){JSON_EMBEDDED_VALUES_MAX}, &schema, error)) < 0)
        return error_wrap(error, r, "schema");
    json_object_object_add(*out, "schema", schema);
    return schema ? 0 : error_set(error, EINVAL, "schema: it must be an object, true or false");
}

/* A special token adds no text to a reply, so a stop string that spells one must match its id. */
static void add_model_stops(const struct request *request, struct reply_spec *spec)
{
    const struct chat_model *model = request_chat_model(request);
    const struct stops *stops = &defaults_of(request)->stops;
    for (const struct buf *stop = stops->strings; stop < stops->strings + stops->n; stop++) {
        int32_t token = tokenizer_find_added(model->tokenizer, stop->data);
        if (!tokenizer_is_special(model->tokenizer, token))
            stops_add(&spec->stops, stop->data, stop->size);
        else if (!spec->calls || !call_mark(spec->syntax, token))
            tokens_add(&spec->stop_tokens, token);
    }
}

int generate_prepare_reply(struct request *request, struct json_object *tools, struct error *error)
{
    const struct params *params = &request->params;
    const struct chat_model *model = request_chat_model(request);
    CLEANUP(json_object_putp) struct json_object *given = NULL;
    int r = read_constraints(params, &given, error);
    if (r < 0)
        return r;
    const char *tool_name = json_get_string(json_get(given, "tool_choice"), "name");
    struct constraints constraints = {
        .schema = json_get(given, "schema"),
        .choices = json_get(given, "choice"),
        .tools = tools,
        .tool_choice =
            tool_name ? TOOL_REQUIRED : params_choice(params, "tool_choice", TOOL_UNPARSED),
        .tool_name = tool_name,
        .one_call = tool_name || !params_bool(params, "parallel_tool_calls", true),
        .seed = random_at(seed_of(request), request->prep->prompt.tokens.n),
    };
    struct reply_spec spec = {model->tokenizer, &model->end_tokens, &model->capabilities.syntax,
                              .start = request->prep->prompt.start};
    CLEANUP(buf_free) struct buf ignored = {0};
    if ((r = constraints_prepare(model, &constraints, &spec, &ignored, error)) < 0)
        return r;
    if (ignored.size)
        request_warn(request, "the tools' %s cannot be enforced", ignored.data);
    msgpack_object_array stops = stops_of(params_get(params, "stop"));
    for (uint32_t i = 0; i < stops.size; i++)
        stops_add(&spec.stops, stops.ptr[i].via.str.ptr, stops.ptr[i].via.str.size);
    bool grammar_ends_it = spec.mask_state && spec.mask_mode == CONSTRAIN_ANSWER;
    if (!params_has(params, "stop") && !grammar_ends_it &&
        !params_bool(params, "ignore_eos", false))
        add_model_stops(request, &spec);
    if (params_has(params, "suffix") && !spec.mask_state &&
        !params_bool(params, "ignore_eos", false))
        infill_add_ends(model, &spec.stop_tokens);
    if (spec.mask_state && request->daemon->options->shared)
        mask_state_limit_work(spec.mask_state);

    request->generation->reply = reply_new(&spec);
    const char *failure = mask_state_failure(reply_mask_status(request->generation->reply));
    return failure ? error_set(error, EINVAL, "%s", failure) : 0;
}

/* The prompt */

int generate_prepare(struct request *request, const struct reply_cache *reply_cache,
                     struct error *error)
{
    const struct params *params = &request->params;
    const struct chat_model *model = request_chat_model(request);
    CLEANUP(tokens_free) struct tokens ids = {0};
    CLEANUP(chat_input_free) struct chat_input chat = {0};
    CLEANUP(json_object_putp) struct json_object *given = NULL;
    int r;
    if ((r = chat_params_read(params, &chat, error)) < 0 ||
        (r = params_json(params, NAMES("keep", "files"), &given, error)) < 0)
        return r;
    if (reply_cache)
        reply_cache_apply(reply_cache, model, chat.messages);
    params_tokens(params, "tokens", &ids);

    struct input input = generate_limits(request);
    input.chat = chat;
    input.text = params_text(params, "prompt", &input.text_size);
    input.ids = params_has(params, "tokens") ? &ids : NULL;
    input.suffix = params_text(params, "suffix", &input.suffix_size);
    input.files = json_get(given, "files");
    input.keep = json_get(given, "keep");
    r = input_encode(model, &input, &request->prep->prompt, error);
    return r < 0 ? r : generate_prepare_reply(request, chat.tools, error);
}

static int prepare(struct request *request, struct error *error)
{
    return generate_prepare(request, NULL, error);
}

/* The job */

static bool wants_logprobs(const struct params *params)
{
    return params_bool(params, "logprobs", false) || params_has(params, "top_logprobs");
}

static struct sampling sampling_of(const struct request *request)
{
    const struct params *params = &request->params;
    const struct sampling *defaults = params_bool(params, "sample", false)
                                          ? &defaults_of(request)->if_sampled
                                          : &defaults_of(request)->sampling;
    return (struct sampling){
        .seed = seed_of(request),
        .temperature = (float)params_number(params, "temperature", defaults->temperature),
        .top_k = (int)params_integer(params, "top_k", defaults->top_k),
        .top_p = (float)params_number(params, "top_p", defaults->top_p),
        .min_p = (float)params_number(params, "min_p", defaults->min_p),
        .repeat_penalty = (float)params_number(params, "repeat_penalty", defaults->repeat_penalty),
        .presence_penalty =
            (float)params_number(params, "presence_penalty", defaults->presence_penalty),
        .frequency_penalty =
            (float)params_number(params, "frequency_penalty", defaults->frequency_penalty),
        .logprobs = wants_logprobs(params),
        .n_top = (int)params_integer(params, "top_logprobs", 0),
        .penalty_window = defaults->penalty_window,
    };
}

static void set_reporting(struct request *request)
{
    request->generation->seed = seed_of(request);
    request->generation->wants_logprobs = wants_logprobs(&request->params);
    request->generation->n_top_logprobs = (int)params_number(&request->params, "top_logprobs", -1);
}

void generate_submit(struct request *request, struct job_spec spec, request_step *next)
{
    const struct params *params = &request->params;
    set_reporting(request);
    request->generation->streams = true;
    request->generation->context = context_of(request);

    spec.sampling = sampling_of(request);
    spec.max_tokens = max_tokens_of(request);
    spec.ignore_eos = params_bool(params, "ignore_eos", false);
    spec.use_cache = params_bool(params, "cache", true);
    spec.in_memory = generate_is_in_memory(request);
    spec.explain = params_bool(params, "explain", false);
    generation_submit(request, spec, next);
}

/* The result */

/* The time from the request's arrival to `ns`, or to `now` if `ns` is 0, to the microsecond. */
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
                                          [MISS_NO_SNAPSHOT] = "no_snapshot",
                                          [MISS_DISABLED] = "disabled"};
    const struct job_result *result = &request->generation->result;
    const struct explanation *why = result->explanation;
    const struct tokenizer *tokenizer = request_chat_model(request)->tokenizer;
    writer_open_map(writer, "explain");
    writer_int(writer, "pool_tokens", result->n_reused[TIER_POOL]);
    writer_int(writer, "ram_tokens", result->n_reused[TIER_RAM]);
    writer_int(writer, "disk_tokens", result->n_reused[TIER_DISK]);
    writer_unsigned(writer, "computed_tokens", request->generation->n_prompt - n_cached);
    writer_int(writer, "steps", why->n_steps);
    writer_string(writer, "reason", reasons[why->miss]);
    if (why->miss == MISS_EVICTED || why->miss == MISS_DIFFERS || why->miss == MISS_NO_SNAPSHOT)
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
    const struct generation *generation = request->generation;
    const struct job_result *result = &generation->result;
    const struct served_model *served = request->served;
    int n_cached = tier_total(result->n_reused);
    request_begin(request, writer, "done");
    writer_string(writer, "model", served ? served->name : "");
    generation_write_output(writer, generation, &generation->text, 0);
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
    if (session || request->generation->result.finish == FINISH_LENGTH)
        writer_int(&done, "context_tokens", request->generation->context);
    request_answer(request, &done);
}

void generate_send_cancelled(struct request *request, enum finish finish)
{
    struct writer done;
    set_reporting(request);
    request->generation->result.finish = finish;
    write_done(&done, request);
    request_send(request, &done);
}

static void answer(struct request *request)
{
    generate_answer(request, NULL);
}

static void proceed(struct request *request)
{
    generate_submit(request, (struct job_spec){0}, answer);
}

const struct operation generate_op = {
    .name = "generate",
    .keys = keys,
    .check = check_keys,
    .need = NEED_WEIGHTS,
    .prepare = prepare,
    .proceed = proceed,
    .send_cancelled = generate_send_cancelled,
};
