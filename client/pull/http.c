#include "client/pull/http.h"

#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "client/pull/settings.h"
#include "common/base/alloc.h"
#include "common/base/buf.h"
#include "common/base/clock.h"

enum { REDIRECTS_MAX = 10, IGNORED_BODY_MAX = 1 << 20, RECEIVE_BUFFER_SIZE = 512 << 10 };

static const char *const header_names[N_HTTP_HEADERS] = {
    [HTTP_REPO_COMMIT] = "X-Repo-Commit:",     [HTTP_LINKED_ETAG] = "X-Linked-Etag:",
    [HTTP_LINKED_SIZE] = "X-Linked-Size:",     [HTTP_ETAG] = "ETag:",
    [HTTP_CONTENT_LENGTH] = "Content-Length:", [HTTP_CONTENT_RANGE] = "Content-Range:",
    [HTTP_RATE_LIMIT] = "RateLimit:",          [HTTP_ERROR_CODE] = "X-Error-Code:",
    [HTTP_ERROR_MESSAGE] = "X-Error-Message:",
};

struct http {
    CURL *curl; /* One handle for all requests, so that they share connections. */
    struct curl_slist *anonymous, *authorized;
    struct settings settings;
    char *origin;
    char failure[CURL_ERROR_SIZE];
};

/* One request and its response. */
struct exchange {
    struct http *http;
    struct http_reply *reply;
    struct http_sink *sink; /* NULL for HEAD */
    struct error *error;
    uint64_t n_received;
    int64_t last_activity_ns;
    int result; /* of the sink */
};

DEFINE_CLEANUP(CURLU *, curl_url_cleanup)
DEFINE_CLEANUP(char *, curl_free)

/* "scheme://host:port", or NULL unless the scheme is http or https. The caller frees. */
static char *origin_of(const char *text)
{
    CLEANUP(curl_url_cleanupp) CURLU *url = curl_url();
    CLEANUP(curl_freep) char *scheme = NULL, *host = NULL, *port = NULL;
    if (!url || curl_url_set(url, CURLUPART_URL, text, 0) ||
        curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) ||
        curl_url_get(url, CURLUPART_HOST, &host, 0) ||
        (strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0))
        return NULL;
    curl_url_get(url, CURLUPART_PORT, &port, CURLU_NO_DEFAULT_PORT);
    return xasprintf("%s://%s%s%s", scheme, host, port ? ":" : "", port ?: "");
}

/* Trims the value and masks what is not printable, since it may reach a terminal. */
static void copy_value(char *out, size_t capacity, const char *start, const char *end)
{
    while (start < end && (unsigned char)*start <= ' ')
        start++;
    while (start < end && (unsigned char)end[-1] <= ' ')
        end--;
    size_t size = MIN((size_t)(end - start), capacity - 1);
    for (size_t i = 0; i < size; i++)
        out[i] = start[i] >= ' ' && start[i] <= '~' ? start[i] : '?';
    out[size] = '\0';
}

static size_t on_header(char *line, size_t one, size_t size, void *context)
{
    struct exchange *exchange = context;
    exchange->last_activity_ns = clock_ns();
    curl_easy_getinfo(exchange->http->curl, CURLINFO_RESPONSE_CODE, &exchange->reply->status);
    for (size_t i = 0; i < N_HTTP_HEADERS; i++) {
        size_t name_size = strlen(header_names[i]);
        char *value = exchange->reply->headers[i];
        if (!*value && size >= name_size && strncasecmp(line, header_names[i], name_size) == 0)
            copy_value(value, sizeof exchange->reply->headers[i], line + name_size, line + size);
    }
    return size;
}

static bool carries_file(const struct http_reply *reply)
{
    return reply->status == 200 || reply->status == 206;
}

/* Where in the file the body starts. Content-Range is "bytes FIRST-LAST/SIZE". */
static uint64_t body_start(const struct http_reply *reply)
{
    const char *range = reply->headers[HTTP_CONTENT_RANGE];
    return reply->status == 206 ? strtoull(range + strcspn(range, "0123456789"), NULL, 10) : 0;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context)
{
    struct exchange *exchange = context;
    uint64_t offset = body_start(exchange->reply) + exchange->n_received;
    exchange->n_received += size;
    if (!exchange->sink || !carries_file(exchange->reply))
        return exchange->n_received <= IGNORED_BODY_MAX ? size : 0;
    exchange->result = exchange->sink->write(exchange->sink, offset, bytes, size, exchange->error);
    exchange->last_activity_ns = clock_ns(); /* After the write: a slow disk is no stall. */
    return exchange->result < 0 ? 0 : size;
}

/* libcurl calls this at least once a second, from the name's lookup on. Nonzero ends the wait. */
static int on_tick(void *context, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                   curl_off_t up)
{
    const struct exchange *exchange = context;
    return (clock_ns() - exchange->last_activity_ns) / NS_PER_MS >
           exchange->http->settings.stall_ms;
}

static int explain(const struct http *http, CURLcode code, const char *origin, struct error *error)
{
    const char *cause = *http->failure ? http->failure : curl_easy_strerror(code);
    switch (code) {
    case CURLE_ABORTED_BY_CALLBACK:
        return error_set(error, EAGAIN, "%s sent nothing for %g s (HF_HUB_DOWNLOAD_TIMEOUT)",
                         origin, (double)http->settings.stall_ms / 1000);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return error_set(error, EPERM,
                         "cannot trust %s: %s; install ca-certificates, or set CURL_CA_BUNDLE to "
                         "a file of the authorities that you trust",
                         origin, cause);
    default:
        return error_set(error, EAGAIN, "the connection to %s failed: %s", origin, cause);
    }
}

static int perform(struct exchange exchange, const char *url, const char *origin, bool trusted)
{
    struct http *http = exchange.http;
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, trusted ? http->authorized : http->anonymous);
    curl_easy_setopt(http->curl, CURLOPT_HEADERDATA, &exchange);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, &exchange);
    curl_easy_setopt(http->curl, CURLOPT_XFERINFODATA, &exchange);
    exchange.reply->status = 0;
    for (size_t i = HTTP_ETAG; i < N_HTTP_HEADERS; i++)
        exchange.reply->headers[i][0] = '\0';

    exchange.last_activity_ns = clock_ns();
    CURLcode code = curl_easy_perform(http->curl);
    curl_off_t retry_after_s = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RETRY_AFTER, &retry_after_s);
    exchange.reply->retry_after_s = MAX(retry_after_s, 0);
    exchange.reply->saw_token = trusted && http_has_token(http);
    if (exchange.result < 0)
        return exchange.result;
    return code == CURLE_OK ? 0 : explain(http, code, origin, exchange.error);
}

static bool describes_file(const struct http_reply *reply)
{
    return *reply->headers[HTTP_LINKED_ETAG] && *reply->headers[HTTP_LINKED_SIZE];
}

static int follow(struct exchange exchange, const char *path, bool trusted)
{
    struct http *http = exchange.http;
    *exchange.reply = (struct http_reply){0};
    CLEANUP(freep) char *url = xasprintf("%s/%s", http->settings.endpoint, path);
    for (int n_redirects = 0; n_redirects <= REDIRECTS_MAX; n_redirects++) {
        CLEANUP(freep) char *origin = origin_of(url);
        if (!origin)
            return error_set(exchange.error, EPROTO,
                             "%s redirects to something that is not an http or https address",
                             http->origin);
        /* The token is never sent again after a foreign host, which must not choose its target. */
        trusted = trusted && strcasecmp(origin, http->origin) == 0;
        int r = perform(exchange, url, origin, trusted);
        if (r < 0)
            return r;

        char *next = NULL;
        curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next || (!exchange.sink && describes_file(exchange.reply)))
            return 0;
        free(url);
        url = xstrdup(next);
    }
    return error_set(exchange.error, ELOOP, "%s redirects more than %d times", http->origin,
                     REDIRECTS_MAX);
}

int http_send(struct http *http, const struct http_request *request, struct http_reply *reply,
              struct error *error)
{
    CLEANUP(buf_free) struct buf range = {0};
    if (request->start || request->end)
        buf_printf(&range, "%" PRIu64 "-", request->start);
    if (request->end)
        buf_printf(&range, "%" PRIu64, request->end - 1);
    curl_easy_setopt(http->curl, request->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(http->curl, CURLOPT_RANGE, range.data);
    struct exchange exchange = {
        .http = http, .reply = reply, .sink = request->sink, .error = error};
    return follow(exchange, request->path, !request->omits_token);
}

/* Compression would make the sizes and etags those of something other than the file. */
static struct curl_slist *make_headers(const char *token)
{
    struct curl_slist *headers = curl_slist_append(NULL, "Accept-Encoding: identity");
    if (!token)
        return headers;
    CLEANUP(freep) char *authorization = xasprintf("Authorization: Bearer %s", token);
    return curl_slist_append(headers, authorization);
}

static void configure(struct http *http)
{
    CURL *curl = http->curl;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->failure);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_SIZE);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (http->settings.ca_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, http->settings.ca_file);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, http->settings.ca_file);
    }
    if (http->settings.ca_folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, http->settings.ca_folder);
}

int http_new(struct http **out, struct error *error)
{
    CLEANUP(http_freep) struct http *http = xcalloc(1, sizeof *http);
    int r = settings_read(&http->settings, error);
    if (r < 0)
        return r;
    http->curl = curl_easy_init();
    http->anonymous = make_headers(NULL);
    http->authorized = make_headers(http->settings.token);
    if (!http->curl || !http->anonymous || !http->authorized)
        return error_set(error, ENOMEM, "cannot start libcurl");
    http->origin = origin_of(http->settings.endpoint);
    if (!http->origin)
        return error_set(error, EINVAL, "HF_ENDPOINT is not an address such as " SETTINGS_ENDPOINT);
    configure(http);
    *out = TAKE(http);
    return 0;
}

void http_free(struct http *http)
{
    if (!http)
        return;
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->anonymous);
    curl_slist_free_all(http->authorized);
    settings_free(&http->settings);
    free(http->origin);
    free(http);
}

const char *http_origin(const struct http *http)
{
    return http->origin;
}

bool http_has_token(const struct http *http)
{
    return http->settings.token != NULL;
}

bool http_has_login(const struct http *http)
{
    CLEANUP(curl_url_cleanupp) CURLU *url = curl_url();
    CLEANUP(curl_freep) char *user = NULL;
    return !url || curl_url_set(url, CURLUPART_URL, http->settings.endpoint, 0) ||
           curl_url_get(url, CURLUPART_USER, &user, 0) != CURLUE_NO_USER;
}
