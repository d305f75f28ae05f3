/* POST /v1/chat/completions */
#include <string.h>

#include "client/gateway/api/openai/common.h"
#include "client/gateway/api/openai/conversation.h"
#include "client/gateway/core/sampling.h"

struct chat {
    struct completion completion;
    struct choice {
        bool has_role;               /* its stream has sent the role */
        struct json_writer logprobs; /* array items not yet sent */
    } choices[CALL_CHOICES_MAX];
};

static void refuse_other_media(struct fields *fields)
{
    struct json_object *modalities = fields_get(fields, "modalities", json_type_array);
    for (size_t i = 0; i < json_length(modalities); i++) {
        const char *modality = json_object_get_string(json_object_array_get_idx(modalities, i));
        if (!modality || strcmp(modality, "text") != 0)
            fields_fail(fields, FAULT_UNSUPPORTED, "modalities", "only text is supported");
    }
    fields_refuse(fields, "audio", "replies are text");
    if (json_get(fields->body, "web_search_options"))
        fields_fail(fields, FAULT_UNSUPPORTED, "web_search_options",
                    "web_search_options is not supported; offer a tool that searches");
}

static void read_request(struct call *call, struct fields *fields)
{
    struct completion *completion = (struct completion *)call;
    completion_read(completion, fields, "chatcmpl");
    completion->object = call->streams ? "chat.completion.chunk" : "chat.completion";
    int n_top = (int)fields_int(fields, "top_logprobs", 0, OPENAI_TOP_LOGPROBS_MAX, 0);
    completion->top_logprobs = fields_bool(fields, "logprobs", false) || n_top ? n_top : -1;
    int max_tokens = sampling_max_tokens(fields, -1);
    refuse_other_media(fields);
    if (!call_reserve(call, fields, completion->n * call->body_size))
        return;
    CLEANUP(json_object_putp) struct json_object *conversation = conversation_translate(fields);
    for (int i = 0; i < completion->n && !fields->has_failed; i++)
        json_add_members(completion_add_choice(completion, fields, i, max_tokens), conversation);
}

static void write_candidate(struct json_writer *out, const kvc_value *piece,
                            const kvc_value *logprob)
{
    const uint8_t *bytes = kvc_value_bytes(piece);
    json_write_kvc_text(out, "token", piece);
    json_write_float(out, "logprob", completion_logprob(logprob));
    json_begin_array(out, "bytes");
    for (size_t i = 0; bytes && i < kvc_value_size(piece); i++)
        json_write_int(out, NULL, bytes[i]);
    json_end_array(out);
}

/* Control tokens have empty pieces, and are left out. */
static void collect_logprobs(struct json_writer *out, const kvc_value *token)
{
    const kvc_value *pieces = kvc_value_get(token, "pieces");
    for (size_t i = 0; i < kvc_value_size(pieces); i++) {
        const kvc_value *top = kvc_value_at(kvc_value_get(token, "top_logprobs"), i);
        if (kvc_value_size(kvc_value_at(pieces, i)) == 0)
            continue;
        json_begin_object(out, NULL);
        write_candidate(out, kvc_value_at(pieces, i),
                        kvc_value_at(kvc_value_get(token, "logprobs"), i));
        json_begin_array(out, "top_logprobs");
        for (size_t j = 0; j < kvc_value_size(top); j++) {
            json_begin_object(out, NULL);
            write_candidate(out, kvc_value_get(kvc_value_at(top, j), "piece"),
                            kvc_value_get(kvc_value_at(top, j), "logprob"));
            json_end_object(out);
        }
        json_end_array(out);
        json_end_object(out);
    }
}

/* Only the first delta of a call has its id and name. */
static void write_tool_calls(struct json_writer *out, const kvc_value *calls, bool are_deltas)
{
    if (kvc_value_size(calls) == 0)
        return;
    json_begin_array(out, "tool_calls");
    for (size_t i = 0; i < kvc_value_size(calls); i++) {
        const kvc_value *call = kvc_value_at(calls, i);
        json_begin_object(out, NULL);
        if (are_deltas)
            json_write_int(out, "index", int_of(call, "index"));
        if (*string_of(call, "id")) {
            json_write_string(out, "id", string_of(call, "id"));
            json_write_string(out, "type", "function");
        }
        json_begin_object(out, "function");
        if (*string_of(call, "name"))
            json_write_string(out, "name", string_of(call, "name"));
        json_write_kvc_text(out, "arguments", kvc_value_get(call, "arguments"));
        json_end_object(out);
        json_end_object(out);
    }
    json_end_array(out);
}

static void end_choice(struct chat *chat, const struct subrequest *subrequest)
{
    struct json_writer *out = &chat->completion.call.out,
                       *logprobs = &chat->choices[subrequest->index].logprobs;
    if (logprobs->text.size ||
        (chat->completion.top_logprobs >= 0 && !chat->completion.call.streams)) {
        json_begin_object(out, "logprobs");
        json_write_items(out, "content", logprobs);
        json_write_null(out, "refusal");
        json_end_object(out);
    } else {
        json_write_null(out, "logprobs");
    }
    json_writer_free(logprobs);
    completion_end_choice(&chat->completion, subrequest);
}

/* Streams one token's delta, or the choice's final chunk if `token` is NULL. */
static void write_delta(struct chat *chat, const struct subrequest *subrequest,
                        const kvc_value *token)
{
    struct json_writer *out = &chat->completion.call.out;
    struct choice *choice = &chat->choices[subrequest->index];
    const kvc_value *text = kvc_value_get(token, "text");
    const kvc_value *reasoning = kvc_value_get(token, "reasoning");
    const kvc_value *calls = kvc_value_get(token, "tool_calls");
    if (token && !kvc_value_size(text) && !kvc_value_size(reasoning) && !kvc_value_size(calls))
        return;
    if (!choice->has_role) {
        /* The role gets its own chunk: OpenAI's client duplicates any list in the first one. */
        completion_begin_choice(&chat->completion, subrequest->index);
        json_begin_object(out, "delta");
        json_write_string(out, "role", "assistant");
        json_write_string(out, "content", "");
        json_end_object(out);
        json_write_null(out, "logprobs");
        completion_end_choice(&chat->completion, NULL);
        choice->has_role = true;
    }
    completion_begin_choice(&chat->completion, subrequest->index);
    json_begin_object(out, "delta");
    if (kvc_value_size(reasoning))
        json_write_kvc_text(out, "reasoning_content", reasoning);
    if (kvc_value_size(text))
        json_write_kvc_text(out, "content", text);
    write_tool_calls(out, calls, true);
    json_end_object(out);
    end_choice(chat, subrequest);
}

static void write_message(struct completion *completion, const struct subrequest *subrequest)
{
    struct json_writer *out = &completion->call.out;
    const kvc_value *text = subrequest_output(subrequest, "text"),
                    *calls = subrequest_output(subrequest, "tool_calls");
    completion_begin_choice(completion, subrequest->index);
    json_begin_object(out, "message");
    json_write_string(out, "role", "assistant");
    if (kvc_value_size(text) || !kvc_value_size(calls))
        json_write_kvc_text(out, "content", text);
    else
        json_write_null(out, "content");
    if (kvc_value_size(subrequest_output(subrequest, "reasoning")))
        json_write_kvc_text(out, "reasoning_content", subrequest_output(subrequest, "reasoning"));
    json_write_null(out, "refusal");
    write_tool_calls(out, calls, false);
    json_end_object(out);
    end_choice((struct chat *)completion, subrequest);
}

static void on_token(struct call *call, struct subrequest *subrequest, const kvc_value *token)
{
    struct chat *chat = (struct chat *)call;
    collect_logprobs(&chat->choices[subrequest->index].logprobs, token);
    if (call->streams)
        write_delta(chat, subrequest, token);
}

static void on_done(struct call *call, struct subrequest *subrequest)
{
    if (call->streams)
        write_delta((struct chat *)call, subrequest, NULL);
}

static void finish(struct call *call)
{
    completion_finish((struct completion *)call, write_message);
}

static void destroy(struct call *call)
{
    struct chat *chat = (struct chat *)call;
    for (int i = 0; i < chat->completion.n; i++)
        json_writer_free(&chat->choices[i].logprobs);
}

void openai_chat(struct gateway *gateway, struct exchange *exchange)
{
    static const struct call_class class = {
        sizeof(struct chat), openai_write_failure, read_request, on_token, on_done, finish, destroy,
    };
    call_start(gateway, exchange, &class);
}
