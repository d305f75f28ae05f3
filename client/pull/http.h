/*
 * The HTTP client for the hub. This is the only module that uses libcurl.
 *
 * Redirects are followed here and not by libcurl, so that the token goes only to the endpoint's own
 * scheme, host and port, and so that the hub's headers survive a redirect to its CDN.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

enum http_header {
    /* The hub's own headers. Across redirects, the first value of each is kept. */
    HTTP_REPO_COMMIT,
    HTTP_LINKED_ETAG,
    HTTP_LINKED_SIZE,
    /* These come only from the final response. */
    HTTP_ETAG,
    HTTP_CONTENT_LENGTH,
    HTTP_CONTENT_RANGE,
    HTTP_RATE_LIMIT,
    HTTP_ERROR_CODE,
    HTTP_ERROR_MESSAGE,
    N_HTTP_HEADERS,
};

struct http_reply {
    long status;
    int64_t retry_after_s;             /* from Retry-After, or 0 */
    bool saw_token;                    /* The final request carried the token. */
    char headers[N_HTTP_HEADERS][256]; /* Printable ASCII; "" when absent. */
};

/* Receives the file's bytes at `offset`. An error aborts the transfer, and http_send returns it. */
struct http_sink {
    int (*write)(struct http_sink *sink, uint64_t offset, const void *bytes, size_t size,
                 struct error *error);
};

struct http;

/* Reads the endpoint, the token, the stall limit and the certificates from the environment. */
int http_new(struct http **out, struct error *error);
void http_free(struct http *http);
DEFINE_CLEANUP(struct http *, http_free)

/* The endpoint's scheme, host and port, for messages: it holds no password. */
const char *http_origin(const struct http *http);
bool http_has_token(const struct http *http);
/* Whether the endpoint's address holds a user's name, which every request then carries. */
bool http_has_login(const struct http *http);

struct http_request {
    const char *path;       /* under the endpoint */
    struct http_sink *sink; /* NULL for HEAD, which stops at a redirect that describes the file */
    /* The Range to request, which a server may ignore. An `end` of 0 is open. */
    uint64_t start, end;
    bool omits_token;
};

/* Returns 0 for a response of any status. -EAGAIN is a transient failure. */
int http_send(struct http *http, const struct http_request *request, struct http_reply *reply,
              struct error *error);
