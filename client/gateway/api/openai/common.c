#include "client/gateway/api/openai/common.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/random.h"

enum { CACHE_KEY_MAX = 128 };

void openai_write_failure(struct json_writer *out, const struct failure *failure)
{
    static const struct {
        const char *type, *code;
    } names[N_FAULTS] = {
        [FAULT_UNSUPPORTED] = {.code = "unsupported_parameter"},
        [FAULT_TOO_LONG] = {.code = "context_length_exceeded"},
        [FAULT_NO_KEY] = {.code = "invalid_api_key"},
        [FAULT_DENIED] = {.type = "permission_error"},
        [FAULT_NO_ROUTE] = {.code = "unknown_url"},
        [FAULT_NO_MODEL] = {.code = "model_not_found"},
        [FAULT_TOO_LARGE] = {.code = "request_too_large"},
        [FAULT_BUSY] = {"rate_limit_error", "rate_limit_exceeded"},
        [FAULT_QUOTA] = {"insufficient_quota", "insufficient_quota"},
        [FAULT_INTERNAL] = {.type = "server_error"},
        [FAULT_UNAVAILABLE] = {"server_error", "service_unavailable"},
    };
    json_begin_object(out, NULL);
    json_begin_object(out, "error");
    json_write_string(out, "message", failure->error.message);
    json_write_string(out, "type", names[failure->fault].type ?: "invalid_request_error");
    json_write_string(out, "param", failure->field);
    json_write_string(out, "code", names[failure->fault].code);
    json_end_object(out);
    json_end_object(out);
}

void completion_read(struct completion *completion, struct fields *fields, const char *prefix)
{
    completion->call.streams = fields_bool(fields, "stream", false);
    completion->wants_usage = fields_bool(fields, "stream_options.include_usage", false);
    completion->n = (int)fields_int(fields, "n", 1, CALL_CHOICES_MAX, 1);
    completion->created = clock_unix_ms() / 1000;
    snprintf(completion->id, sizeof completion->id, "%s-%016" PRIx64, prefix,
             random_at(clock_ns(), getpid()));
}

static void add_format(struct fields *fields, kvc_request *request)
{
    const char *type = fields_string(fields, "response_format.type", "");
    struct json_object *format = json_get(fields->body, "response_format");
    struct json_object *schema = json_get(json_get(format, "json_schema"), "schema");
    CLEANUP(buf_free) struct buf text = {0};
    if (!format || strcmp(type, "text") == 0)
        return;
    if (strcmp(type, "json_object") == 0)
        schema = json_get(format, "schema"); /* as llama.cpp's clients give it */
    else if (strcmp(type, "json_schema") != 0)
        fields_fail(fields, FAULT_INVALID, "response_format.type",
                    "response_format.type must be text, json_object or json_schema");
    else if (!schema)
        fields_fail(fields, FAULT_INVALID, "response_format.json_schema.schema",
                    "response_format.json_schema.schema is needed");
    if (schema)
        json_append(&text, schema, JSON_COMPACT);
    kvc_request_add_string(request, "schema", text.data ?: "{\"type\":\"object\"}");
}

/* A key that the daemon might reject, as too long or not printable ASCII, is sent as its hash. */
static void add_cache_key(struct fields *fields, kvc_request *request)
{
    struct json_object *value = fields_get(fields, "prompt_cache_key", json_type_string);
    const char *key = json_object_get_string(value);
    size_t size = json_object_get_string_len(value), n_plain = 0;
    while (n_plain < size && key[n_plain] >= ' ' && key[n_plain] <= '~')
        n_plain++;
    CLEANUP(buf_free) struct buf name = {0};
    if (n_plain < size || size > CACHE_KEY_MAX) {
        CLEANUP(hash_freep) struct hash *hash = hash_new(HASH_SHA256);
        uint8_t digest[HASH_SIZE_MAX];
        hash_add(hash, key, size);
        for (size_t i = 0, n = hash_finish(hash, digest); i < n; i++)
            buf_printf(&name, "%02x", digest[i]);
    }
    if (size)
        kvc_request_add_string(request, "cache_key", name.data ?: key);
}

/* `24h` is the daemon's default, and stands for its --kv-ttl. */
static void add_cache_retention(struct fields *fields, kvc_request *request)
{
    const char *retention = fields_string(fields, "prompt_cache_retention", "24h");
    if (strcmp(retention, "in_memory") == 0)
        kvc_request_add_string(request, "cache_retention", retention);
    else if (strcmp(retention, "24h") != 0)
        fields_fail(fields, FAULT_INVALID, "prompt_cache_retention",
                    "prompt_cache_retention must be in_memory or 24h");
}

kvc_request *completion_add_choice(struct completion *completion, struct fields *fields, int index,
                                   int max_tokens)
{
    kvc_request *request =
        call_add_generation(&completion->call, fields, index, index % completion->n, max_tokens)
            ->job.request;
    const char *tier = fields_string(fields, "service_tier", "");
    if (strcmp(tier, "flex") == 0 || strcmp(tier, "priority") == 0)
        kvc_request_add_string(request, "priority", *tier == 'f' ? "batch" : "interactive");
    if (completion->top_logprobs >= 0)
        kvc_request_add_int(request, "top_logprobs", completion->top_logprobs);
    /* A cache key tracks one conversation, and clients continue the first choice. */
    if (index == 0)
        add_cache_key(fields, request);
    add_cache_retention(fields, request);
    add_format(fields, request);
    return request;
}

static void begin_choices(struct completion *completion)
{
    struct json_writer *out = &completion->call.out;
    call_begin_event(&completion->call);
    json_begin_object(out, NULL);
    json_write_string(out, "id", completion->id);
    json_write_string(out, "object", completion->object);
    json_write_int(out, "created", completion->created);
    json_write_string(out, "model", completion->call.model);
    json_begin_array(out, "choices");
}

/*
 * A prompt counts once, however many choices it has. Its cached tokens are the minimum over those
 * choices, which is the count of the choice that ran the prefill.
 */
static void write_usage(struct completion *completion)
{
    const struct call *call = &completion->call;
    struct json_writer *out = &completion->call.out;
    int64_t n_prompt = 0, n_cached = 0, n_output = 0, least = INT64_MAX;
    for (size_t i = 0; i < call->n_subrequests; i++) {
        const struct subrequest *subrequest = call->subrequests[i];
        if (subrequest->is_preliminary)
            continue;
        n_output += subrequest_usage(subrequest, "output_tokens");
        least = MIN(least, subrequest_usage(subrequest, "cached_tokens"));
        if ((subrequest->index + 1) % completion->n == 0) {
            n_prompt += subrequest_usage(subrequest, "prompt_tokens");
            n_cached += least;
            least = INT64_MAX;
        }
    }
    json_begin_object(out, "usage");
    json_write_int(out, "prompt_tokens", n_prompt);
    json_write_int(out, "completion_tokens", n_output);
    json_write_int(out, "total_tokens", n_prompt + n_output);
    json_begin_object(out, "prompt_tokens_details");
    json_write_int(out, "cached_tokens", n_cached);
    json_end_object(out);
    json_end_object(out);
}

static void end_choices(struct completion *completion, bool with_usage)
{
    struct json_writer *out = &completion->call.out;
    json_end_array(out);
    if (with_usage)
        write_usage(completion);
    else if (completion->wants_usage)
        json_write_null(out, "usage");
    json_end_object(out);
    call_end_event(&completion->call);
}

void completion_begin_choice(struct completion *completion, int index)
{
    if (completion->call.streams)
        begin_choices(completion);
    json_begin_object(&completion->call.out, NULL);
    json_write_int(&completion->call.out, "index", index);
}

void completion_end_choice(struct completion *completion, const struct subrequest *subrequest)
{
    const char *finish = subrequest && subrequest->done ? subrequest_finish(subrequest) : NULL;
    if (finish && strcmp(finish, "stop") != 0 && strcmp(finish, "tool_calls") != 0)
        finish = "length";
    json_write_string(&completion->call.out, "finish_reason", finish);
    json_end_object(&completion->call.out);
    if (completion->call.streams)
        end_choices(completion, false);
}

void completion_finish(struct completion *completion,
                       void (*write)(struct completion *completion,
                                     const struct subrequest *subrequest))
{
    struct call *call = &completion->call;
    if (!call->streams || completion->wants_usage) {
        begin_choices(completion);
        for (size_t i = 0; !call->streams && i < call->n_subrequests; i++)
            if (!call->subrequests[i]->is_preliminary)
                write(completion, call->subrequests[i]);
        end_choices(completion, true);
    }
    if (call->streams)
        buf_add_string(&call->out.text, "data: [DONE]\n\n");
}

double completion_logprob(const kvc_value *value)
{
    return fmax(kvc_value_double(value), -9999);
}
