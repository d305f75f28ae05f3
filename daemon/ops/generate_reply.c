#include "daemon/ops/generate_reply.h"

#include <errno.h>

#include "common/base/random.h"
#include "libkv/chat/constraints.h"
#include "libkv/chat/infill.h"

/* The schema may come as JSON text, which no frame limits the depth of. */
static int read_keys(const struct params *params, struct json_object **out, struct error *error)
{
    int r = params_json(params, PARAM_BIT(SCHEMA) | PARAM_BIT(CHOICE) | PARAM_BIT(TOOL_CHOICE), out,
                        error);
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
static void add_model_stops(const struct model *model, struct reply_spec *spec)
{
    const struct stops *stops = &model->config.defaults.stops;
    for (const struct buf *stop = stops->strings; stop < stops->strings + stops->n; stop++) {
        int32_t token = tokenizer_find_added(model->tokenizer, stop->data);
        if (!tokenizer_is_special(model->tokenizer, token))
            stops_add(&spec->stops, stop->data, stop->size);
        else if (!spec->calls || !call_mark(spec->syntax, token))
            tokens_add(&spec->stop_tokens, token);
    }
}

int demands_prepare_reply(struct request *request, struct json_object *tools, uint64_t seed,
                          struct error *error)
{
    const struct params *params = &request->params;
    const struct model *model = request->served->model;
    CLEANUP(json_object_putp) struct json_object *keys = NULL;
    int r = read_keys(params, &keys, error);
    if (r < 0)
        return r;
    const char *tool_name = json_get_string(json_get(keys, "tool_choice"), "name");
    struct constraints constraints = {
        .schema = json_get(keys, "schema"),
        .choices = json_get(keys, "choice"),
        .tools = tools,
        .tool_choice =
            tool_name ? TOOL_REQUIRED : params_choice(params, PARAM_TOOL_CHOICE, TOOL_UNPARSED),
        .tool_name = tool_name,
        .one_call = tool_name || !params_flag(params, PARAM_PARALLEL_TOOL_CALLS, true),
        .seed = random_at(seed, request->prepared.encoded.tokens.n),
    };
    struct reply_spec spec = {model->tokenizer, &model->config.end_tokens,
                              &model->capabilities.syntax,
                              .start = request->prepared.encoded.start};
    CLEANUP(buf_free) struct buf ignored = {0};
    if ((r = constraints_prepare(model, &constraints, &spec, &ignored, error)) < 0)
        return r;
    if (ignored.size)
        request_warn(request, "the tools' %s cannot be enforced", ignored.data);
    params_stops(params, &spec.stops);
    bool grammar_ends_it = spec.mask_state && spec.mask_mode == CONSTRAIN_ANSWER;
    if (!params->values[PARAM_STOP] && !grammar_ends_it &&
        !params_flag(params, PARAM_IGNORE_EOS, false))
        add_model_stops(model, &spec);
    if (params->values[PARAM_SUFFIX] && !spec.mask_state &&
        !params_flag(params, PARAM_IGNORE_EOS, false))
        infill_add_ends(model, &spec.stop_tokens);
    if (spec.mask_state && request->server->options->shared)
        mask_state_limit_work(spec.mask_state);

    request->prepared.reply = reply_new(&spec);
    const char *failure = mask_state_failure(reply_mask_status(request->prepared.reply));
    return failure ? error_set(error, EINVAL, "%s", failure) : 0;
}
