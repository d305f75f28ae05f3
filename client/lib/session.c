/* The operations on sessions, each as one call. */
#include "client/lib/kvclient.h"

/* Calls `visitor` on each member of the array `key` in every event. */
struct visit {
    const char *key;
    kvc_visitor *visitor;
    void *context;
};

static int visit_members(const kvc_event *event, void *context)
{
    const struct visit *visit = context;
    const kvc_value *members = kvc_value_get(kvc_event_value(event), visit->key);
    int r = 0;
    for (size_t i = 0; r == 0 && visit->visitor && i < kvc_value_size(members); i++)
        r = visit->visitor(kvc_value_at(members, i), visit->context);
    return r;
}

static int call_and_free(kvc_client *client, kvc_request *request, kvc_callback *callback,
                         void *context, kvc_event **last)
{
    int r = kvc_call(client, request, callback, context, last);
    kvc_request_free(request);
    return r;
}

void kvc_request_add_session(kvc_request *request, const char *name)
{
    if (name)
        kvc_request_add_string(request, "session", name);
    else
        kvc_request_add_bool(request, "continue", true);
}

static kvc_request *request_for(const char *op, const char *name)
{
    kvc_request *request = kvc_request_new(op);
    kvc_request_add_session(request, name);
    return request;
}

int kvc_session_list(kvc_client *client, kvc_visitor *visitor, void *context, kvc_event **last)
{
    return call_and_free(client, kvc_request_new("session_list"), visit_members,
                         &(struct visit){"sessions", visitor, context}, last);
}

int kvc_session_show(kvc_client *client, const char *name, kvc_visitor *visitor, void *context,
                     kvc_event **last)
{
    return call_and_free(client, request_for("session_show", name), visit_members,
                         &(struct visit){"messages", visitor, context}, last);
}

int kvc_session_fork(kvc_client *client, const char *name, const char *to, kvc_event **last)
{
    kvc_request *request = request_for("session_fork", name);
    kvc_request_add_string(request, "to", to);
    return call_and_free(client, request, NULL, NULL, last);
}

int kvc_session_rewind(kvc_client *client, const char *name, int64_t n_turns, kvc_event **last)
{
    kvc_request *request = request_for("session_rewind", name);
    kvc_request_add_int(request, "turns", n_turns);
    return call_and_free(client, request, NULL, NULL, last);
}

int kvc_session_remove(kvc_client *client, const char *name, kvc_event **last)
{
    return call_and_free(client, request_for("session_rm", name), NULL, NULL, last);
}

int kvc_session_pin(kvc_client *client, const char *name, kvc_callback *callback, void *context,
                    kvc_event **last)
{
    return call_and_free(client, request_for("session_pin", name), callback, context, last);
}

int kvc_session_unpin(kvc_client *client, const char *name, kvc_event **last)
{
    return call_and_free(client, request_for("session_unpin", name), NULL, NULL, last);
}

int kvc_session_export(kvc_client *client, const char *name, bool with_pages,
                       kvc_callback *callback, void *context, kvc_event **last)
{
    kvc_request *request = request_for("session_export", name);
    kvc_request_add_bool(request, "kv", with_pages);
    return call_and_free(client, request, callback, context, last);
}

int kvc_session_import(kvc_client *client, const char *name, const char *model, kvc_source *source,
                       void *context, kvc_event **last)
{
    kvc_request *request = kvc_request_new("session_import");
    kvc_request_add_string(request, "session", name);
    kvc_request_add_string(request, "model", model);
    int r = kvc_call_with_data(client, request, source, context, last);
    kvc_request_free(request);
    return r;
}
