#include "client/gateway/api/routes.h"

#include <string.h>

#include "client/gateway/api/llama.h"
#include "client/gateway/api/monitor.h"
#include "client/gateway/api/openai/openai.h"
#include "client/gateway/http/key.h"

#define BEARER "Bearer "

static const struct route {
    const char *method, *path; /* A path that ends with a slash is a prefix. */
    route_handler *handle;
    failure_writer *write_failure;
    bool is_public; /* needs no key */
} routes[] = {
    {"POST", "/v1/chat/completions", openai_chat, .write_failure = openai_write_failure},
    {"POST", "/v1/completions", openai_completions, .write_failure = openai_write_failure},
    {"GET", "/v1/models", openai_models, .write_failure = openai_write_failure},
    {"GET", "/v1/models/", openai_models, .write_failure = openai_write_failure},
    {"POST", "/infill", llama_infill, .write_failure = llama_write_failure},
    {"GET", "/metrics", monitor_metrics, .write_failure = openai_write_failure},
    {"GET", "/health", monitor_health, openai_write_failure, .is_public = true},
};

static const struct route *find_route(const char *path)
{
    for (const struct route *it = routes; it < routes + ARRAY_SIZE(routes); it++) {
        size_t size = strlen(it->path);
        if (strncmp(path, it->path, size) == 0 && (!path[size] || it->path[size - 1] == '/'))
            return it;
    }
    return NULL;
}

static int check_key(const char *key, const struct exchange *exchange, struct failure *failure)
{
    const char *given = exchange_header(exchange, "Authorization");
    if (!given || strncasecmp(given, BEARER, strlen(BEARER)) != 0)
        return failure_set(failure, FAULT_NO_KEY,
                           "send the header 'Authorization: " BEARER
                           "KEY', with the key from `kvctl gateway --print-key`");
    given += strlen(BEARER);
    if (!key_matches(key, given + strspn(given, " ")))
        return failure_set(failure, FAULT_NO_KEY,
                           "the key is wrong; `kvctl gateway --print-key` prints it");
    return 0;
}

static void refuse_path(struct exchange *exchange, const char *path)
{
    CLEANUP(buf_free) struct buf known = {0};
    for (const struct route *it = routes; it < routes + ARRAY_SIZE(routes); it++)
        if (it->path[strlen(it->path) - 1] != '/')
            buf_printf(&known, "%s%s", known.size ? ", " : "", it->path);
    struct failure failure;
    failure_set(&failure, FAULT_NO_ROUTE, "there is no %.200s; the gateway has %s", path,
                known.data);
    exchange_fail(exchange, openai_write_failure, &failure);
}

static void refuse_method(struct exchange *exchange, const struct route *route)
{
    struct failure failure;
    failure_set(&failure, FAULT_METHOD, "%s takes %s", route->path, route->method);
    exchange_add_header(exchange, "Allow", route->method);
    exchange_fail(exchange, route->write_failure, &failure);
}

void routes_dispatch(struct exchange *exchange, void *context)
{
    struct gateway *gateway = context;
    CLEANUP(freep) char *path = exchange_path(exchange);
    const struct route *route = find_route(path);
    struct failure failure;
    if (!(route && route->is_public) && check_key(gateway->key, exchange, &failure) < 0)
        exchange_fail(exchange, route ? route->write_failure : openai_write_failure, &failure);
    else if (!route)
        refuse_path(exchange, path);
    else if (strcmp(exchange_method(exchange), route->method) != 0)
        refuse_method(exchange, route);
    else
        route->handle(gateway, exchange);
}
