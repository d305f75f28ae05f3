/*
 * HTTP as the hub speaks it: the one home of libcurl.
 *
 * Redirects are followed here, not by libcurl, so that the token goes only to the endpoint's own
 * scheme, host and port, and so that the hub's headers are kept when it points at its storage.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

enum http_header {
    /* The hub's own. Along a chain of redirects, the first of each is kept. */
    HTTP_REPO_COMMIT,
    HTTP_LINKED_ETAG,
    HTTP_LINKED_SIZE,
    /* From the last answer alone. */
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
    int64_t retry_after_s; /* from Retry-After, or 0 */
    bool saw_token;        /* The server that gave the last answer was sent the token. */
    char headers[N_HTTP_HEADERS][256]; /* Printable ASCII; "" when absent. */
};

/* Takes the bytes of a file that belong at `offset`. A failure ends the transfer and is its result.
 */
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
    uint64_t start, end; /* The bytes to ask for, though a server may send others. 0 is no end. */
    bool omits_token;
};

/* Returns 0 on an answer of any status. -EAGAIN is a failure that may pass. */
int http_send(struct http *http, const struct http_request *request, struct http_reply *reply,
              struct error *error);
