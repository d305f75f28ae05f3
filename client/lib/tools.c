/* Request builders for a tool-calling loop. They use only the public interface. */
#include "client/lib/kvclient.h"

static void begin_function(kvc_request *request)
{
    kvc_request_add_string(request, "type", "function");
    kvc_request_begin_map(request, "function");
}

void kvc_request_add_tool(kvc_request *request, const char *name, const char *description,
                          const char *parameters_json)
{
    kvc_request_begin_map(request, NULL);
    begin_function(request);
    kvc_request_add_string(request, "name", name);
    if (description)
        kvc_request_add_string(request, "description", description);
    if (parameters_json)
        kvc_request_add_string(request, "parameters", parameters_json);
    kvc_request_end(request);
    kvc_request_end(request);
}

static void add_call(kvc_request *request, const kvc_value *call)
{
    kvc_request_begin_map(request, NULL);
    kvc_request_add_value(request, "id", kvc_value_get(call, "id"));
    begin_function(request);
    kvc_request_add_value(request, "name", kvc_value_get(call, "name"));
    kvc_request_add_value(request, "arguments", kvc_value_get(call, "arguments"));
    kvc_request_end(request);
    kvc_request_end(request);
}

void kvc_request_add_reply(kvc_request *request, const kvc_event *done)
{
    const kvc_value *result = kvc_event_value(done), *calls = kvc_value_get(result, "tool_calls");
    kvc_request_begin_map(request, NULL);
    kvc_request_add_string(request, "role", "assistant");
    kvc_request_add_value(request, "content", kvc_value_get(result, "text"));
    if (kvc_value_size(kvc_value_get(result, "reasoning")) > 0)
        kvc_request_add_value(request, "reasoning_content", kvc_value_get(result, "reasoning"));
    if (kvc_value_size(calls) > 0) {
        kvc_request_begin_array(request, "tool_calls");
        for (size_t i = 0; i < kvc_value_size(calls); i++)
            add_call(request, kvc_value_at(calls, i));
        kvc_request_end(request);
    }
    kvc_request_end(request);
}

void kvc_request_add_tool_result(kvc_request *request, const char *call_id, const char *content,
                                 size_t size)
{
    kvc_request_begin_map(request, NULL);
    kvc_request_add_string(request, "role", "tool");
    kvc_request_add_string(request, "tool_call_id", call_id);
    kvc_request_add_text(request, "content", content, size);
    kvc_request_end(request);
}
