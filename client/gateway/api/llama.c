#include "client/gateway/api/llama.h"

#include <math.h>
#include <string.h>

#include "client/common/json.h"
#include "client/gateway/core/call.h"
#include "client/gateway/core/sampling.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"

struct infill {
    struct call call;
    struct json_object *response_fields; /* the paths of response_fields, or NULL for all */
    int64_t min_indent, time_limit_ms, first_token_ns;
    struct buf content; /* text not yet sent */
    struct buf indent;  /* a new line's indent, held back until it reaches min_indent */
    bool is_indenting, has_ended;
};

void llama_write_failure(struct json_writer *out, const struct failure *failure)
{
    static const char *const types[N_FAULTS] = {
        [FAULT_UNSUPPORTED] = "not_supported_error", [FAULT_TOO_LONG] = "exceed_context_size_error",
        [FAULT_NO_KEY] = "authentication_error",     [FAULT_DENIED] = "permission_error",
        [FAULT_NO_MODEL] = "not_found_error",        [FAULT_BUSY] = "unavailable_error",
        [FAULT_INTERNAL] = "server_error",           [FAULT_UNAVAILABLE] = "unavailable_error",
    };
    json_begin_object(out, NULL);
    json_begin_object(out, "error");
    json_write_int(out, "code", failure_status(failure));
    json_write_string(out, "message", failure->error.message);
    json_write_string(out, "type", types[failure->fault] ?: "invalid_request_error");
    json_end_object(out);
    json_end_object(out);
}

static void add_files(struct fields *fields, kvc_request *request)
{
    struct json_object *extra = fields_get(fields, "input_extra", json_type_array);
    kvc_request_begin_array(request, "files");
    for (size_t i = 0; i < json_length(extra); i++) {
        struct json_object *chunk = json_object_array_get_idx(extra, i);
        if (!json_get_string(chunk, "text"))
            fields_fail(fields, FAULT_INVALID, "input_extra", "input_extra[%zu] needs a text", i);
        kvc_request_begin_map(request, NULL);
        kvc_request_add_string(request, "name", json_get_string(chunk, "filename") ?: "");
        json_add_to_request(request, "text", json_get(chunk, "text"));
        kvc_request_end(request);
    }
    kvc_request_end(request);
}

static void append_field(struct buf *text, struct fields *fields, const char *name)
{
    struct json_object *value = fields_get(fields, name, json_type_string);
    buf_add(text, json_object_get_string(value) ?: "", json_object_get_string_len(value));
}

static void read_request(struct call *call, struct fields *fields)
{
    struct infill *infill = (struct infill *)call;
    call->streams = fields_bool(fields, "stream", false);
    infill->response_fields =
        json_object_get(fields_get(fields, "response_fields", json_type_array));
    infill->min_indent = fields_int(fields, "n_indent", 0, INT32_MAX, 0);
    infill->time_limit_ms = fields_int(fields, "t_max_predict_ms", -1, INT32_MAX, 0);
    fields_refuse(fields, "n_probs", "/v1/completions has logprobs, and takes a suffix");
    if (!json_get(fields->body, "input_prefix") && !json_get(fields->body, "input_suffix"))
        fields_fail(fields, FAULT_INVALID, "input_prefix",
                    "input_prefix or input_suffix is needed");
    if (!call_reserve(call, fields, call->body_size))
        return;

    CLEANUP(buf_free) struct buf prefix = {0};
    CLEANUP(buf_free) struct buf suffix = {0};
    append_field(&prefix, fields, "input_prefix");
    append_field(&prefix, fields, "prompt"); /* the cursor's line, up to the cursor */
    append_field(&suffix, fields, "input_suffix");
    struct subrequest *subrequest =
        call_add_generation(call, fields, 0, 0, sampling_max_tokens(fields, -1));
    kvc_request *request = subrequest->job.request;
    kvc_request_add_text(request, "prompt", buf_string(&prefix), prefix.size);
    kvc_request_add_text(request, "suffix", buf_string(&suffix), suffix.size);
    add_files(fields, request);
    kvc_request_add_bool(request, "truncate", true);
    kvc_request_add_string(request, "priority",
                           subrequest->is_prefill_only ? "normal" : "interactive");
}

static bool is_past_time_limit(const struct infill *infill)
{
    return infill->time_limit_ms > 0 &&
           clock_ns() - infill->first_token_ns > infill->time_limit_ms * NS_PER_MS;
}

/* Ends the suggestion before an under-indented line, or at a newline past the time limit. */
static void take_byte(struct infill *infill, char byte)
{
    if (infill->is_indenting && (byte == ' ' || byte == '\t')) {
        buf_add(&infill->indent, &byte, 1);
        return;
    }
    if ((infill->has_ended =
             infill->is_indenting && (int64_t)infill->indent.size < infill->min_indent))
        return;
    buf_add(&infill->content, buf_string(&infill->indent), infill->indent.size);
    buf_add(&infill->content, &byte, 1);
    buf_truncate(&infill->indent, 0);
    infill->is_indenting = byte == '\n' && infill->min_indent > 0;
    infill->has_ended = byte == '\n' && is_past_time_limit(infill);
}

static void on_token(struct call *call, struct subrequest *subrequest, const kvc_value *token)
{
    struct infill *infill = (struct infill *)call;
    const kvc_value *text = kvc_value_get(token, "text");
    if (infill->has_ended)
        return;
    infill->first_token_ns = infill->first_token_ns ?: clock_ns();
    for (size_t i = 0; i < kvc_value_size(text) && !infill->has_ended; i++)
        take_byte(infill, string_of(token, "text")[i]);
    if (infill->has_ended)
        job_control(&subrequest->job, "cancel");
    if (!call->streams || infill->content.size == 0)
        return;
    call_begin_event(call);
    json_begin_object(&call->out, NULL);
    json_write_text(&call->out, "content", infill->content.data, infill->content.size);
    json_write_bool(&call->out, "stop", false);
    json_end_object(&call->out);
    call_end_event(call);
    buf_truncate(&infill->content, 0);
}

static void write_speed(struct json_writer *out, const char *phase, int64_t n_tokens, double ms)
{
    static const char *const names[] = {"n", "ms", "per_token_ms", "per_second"};
    const double values[] = {0, ms, ms / (double)MAX(n_tokens, 1),
                             1e3 * (double)n_tokens / fmax(ms, 1e-3)};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        CLEANUP(freep) char *key = xasprintf("%s_%s", phase, names[i]);
        if (i == 0)
            json_write_int(out, key, n_tokens);
        else
            json_write_float(out, key, values[i]);
    }
}

static void write_result(struct json_writer *out, const struct infill *infill)
{
    const struct subrequest *subrequest = infill->call.subrequests[0];
    const kvc_value *timing = event_get(subrequest->done, "timing");
    double first_ms = kvc_value_double(kvc_value_get(timing, "first_token_ms"));
    double total_ms = kvc_value_double(kvc_value_get(timing, "total_ms"));
    int64_t n_prompt = subrequest_usage(subrequest, "prompt_tokens");
    int64_t n_cached = subrequest_usage(subrequest, "cached_tokens");
    int64_t n_output = subrequest_usage(subrequest, "output_tokens");
    json_begin_object(out, NULL);
    json_write_text(out, "content", buf_string(&infill->content), infill->content.size);
    json_write_string(out, "model", infill->call.model);
    json_write_bool(out, "stop", true);
    json_write_string(
        out, "stop_type",
        !infill->has_ended && strcmp(subrequest_finish(subrequest), "stop") == 0 ? "eos" : "limit");
    json_write_bool(out, "truncated", subrequest_usage(subrequest, "truncated_tokens") > 0);
    json_write_int(out, "tokens_evaluated", n_prompt);
    json_write_int(out, "tokens_predicted", n_output);
    json_write_int(out, "tokens_cached", n_cached);
    json_begin_object(out, "timings");
    json_write_int(out, "cache_n", n_cached);
    write_speed(out, "prompt", n_prompt - n_cached, first_ms);
    write_speed(out, "predicted", n_output, total_ms - first_ms);
    json_end_object(out);
    json_end_object(out);
}

/* Writes only the response_fields, each keyed by its full path, such as "timings/prompt_n". */
static void write_selected(struct json_writer *out, const struct infill *infill)
{
    CLEANUP(json_writer_free) struct json_writer result = {0};
    CLEANUP(json_object_putp) struct json_object *all = NULL;
    CLEANUP(json_object_putp) struct json_object *selected = json_object_new_object();
    write_result(&result, infill);
    json_parse(result.text.data, result.text.size, &all, &(struct error){0});
    for (size_t i = 0; i < json_length(infill->response_fields); i++) {
        const char *path =
            json_object_get_string(json_object_array_get_idx(infill->response_fields, i));
        struct json_object *value;
        if (path && json_pointer_getf(all, &value, "/%s", path) == 0)
            json_object_object_add(selected, path, json_object_get(value));
    }
    json_write_tree(out, NULL, selected);
}

static void finish(struct call *call)
{
    struct infill *infill = (struct infill *)call;
    if (!infill->has_ended)
        buf_add(&infill->content, buf_string(&infill->indent), infill->indent.size);
    call_begin_event(call);
    (json_length(infill->response_fields) ? write_selected : write_result)(&call->out, infill);
    call_end_event(call);
}

static void destroy(struct call *call)
{
    struct infill *infill = (struct infill *)call;
    json_object_put(infill->response_fields);
    buf_free(&infill->content);
    buf_free(&infill->indent);
}

void llama_infill(struct gateway *gateway, struct exchange *exchange)
{
    static const struct call_class class = {
        sizeof(struct infill), llama_write_failure, read_request, on_token, NULL, finish, destroy,
    };
    call_start(gateway, exchange, &class);
}
