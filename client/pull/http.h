/*
 * HTTP as the hub speaks it: the one home of libcurl.
 *
 * Redirects are followed here, not by libcurl, so that the token goes only to the endpoint's own
 * scheme, host and port, and so that the hub's headers are kept when it points at its storage.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum http_header {
    /* The hub's own. Along a chain of redirects, the first of each is kept. */
    HTTP_REPO_COMMIT,
    HTTP_LINKED_ETAG,
    HTTP_LINKED_SIZE,
    /* From the last answer alone. */
    HTTP_ETAG,
    HTTP_CONTENT_LENGTH,
    HTTP_CONTENT_RANGE,
    HTTP_RETRY_AFTER,
    HTTP_ERROR_CODE,
    HTTP_ERROR_MESSAGE,
    N_HTTP_HEADERS,
};

struct http_reply {
    long status;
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

/*
 * Both ask for `path` under the endpoint, and return 0 on an answer of any status. -EAGAIN is a
 * failure that may pass. HEAD stops at a redirect that describes the file.
 */
int http_head(struct http *http, const char *path, struct http_reply *reply, struct error *error);

/* Asks for the bytes from `offset` on, though a server may start elsewhere. */
int http_get(struct http *http, const char *path, uint64_t offset, struct http_sink *sink,
             struct http_reply *reply, struct error *error);
