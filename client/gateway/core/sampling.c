#include "client/gateway/core/sampling.h"

#include "common/base/clock.h"
#include "common/base/random.h"

static void add_number(struct fields *fields, const char *name, const char *key,
                       kvc_request *request)
{
    struct json_object *value = fields_get(fields, name, json_type_double);
    if (value)
        kvc_request_add_double(request, key, json_object_get_double(value));
}

static void add_stops(struct fields *fields, kvc_request *request)
{
    struct json_object *stop = json_get(fields->body, "stop");
    bool is_list = json_object_is_type(stop, json_type_array);
    size_t n_added = 0;
    for (size_t i = 0, n = is_list ? json_length(stop) : stop != NULL; i < n; i++) {
        struct json_object *it = is_list ? json_object_array_get_idx(stop, i) : stop;
        if (!json_object_is_type(it, json_type_string))
            fields_fail(fields, FAULT_INVALID, "stop",
                        "stop must be a string, or an array of them");
        if (json_object_get_string_len(it) == 0)
            continue;
        if (n_added++ == 0)
            kvc_request_begin_array(request, "stop");
        json_add_to_request(request, NULL, it);
    }
    if (n_added)
        kvc_request_end(request);
}

static void refuse_unsupported(struct fields *fields)
{
    static const char *const constraints[] = {
        "grammar",      "json_schema",    "guided_json",        "guided_choice",
        "guided_regex", "guided_grammar", "structured_outputs",
    };
    fields_refuse(fields, "logit_bias", "leave it out");
    for (size_t i = 0; i < ARRAY_SIZE(constraints); i++)
        fields_refuse(fields, constraints[i], "give a JSON Schema in response_format");
}

void sampling_add(struct fields *fields, int nth, kvc_request *request)
{
    static const char *const numbers[] = {"temperature", "top_p", "min_p", "presence_penalty",
                                          "frequency_penalty"};
    kvc_request_add_bool(request, "sample", true); /* The APIs' clients expect varied replies. */
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        add_number(fields, numbers[i], numbers[i], request);
    add_number(fields,
               json_get(fields->body, "repeat_penalty") ? "repeat_penalty" : "repetition_penalty",
               "repeat_penalty", request);
    if (json_get(fields->body, "top_k"))
        kvc_request_add_int(request, "top_k",
                            MAX(fields_int(fields, "top_k", -1, INT32_MAX, 0), 0));

    int64_t seed = fields_int(fields, "seed", INT64_MIN, INT64_MAX, -1);
    if (seed != -1)
        kvc_request_add_int(request, "seed", (int64_t)(((uint64_t)seed + nth) & INT64_MAX));
    else if (nth > 0) /* Otherwise a model whose files set a seed would give identical choices. */
        kvc_request_add_int(request, "seed", (int64_t)(random_at(clock_ns(), nth) >> 33));
    if (fields_bool(fields, "ignore_eos", false))
        kvc_request_add_bool(request, "ignore_eos", true);
    if (!fields_bool(fields, "cache_prompt", true))
        kvc_request_add_bool(request, "cache", false);
    add_stops(fields, request);
    refuse_unsupported(fields);
}

int sampling_max_tokens(struct fields *fields, int fallback)
{
    static const char *const names[] = {"n_predict", "max_tokens", "max_completion_tokens"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        fallback = (int)fields_int(fields, names[i], -1, INT32_MAX, fallback);
    return fallback;
}
