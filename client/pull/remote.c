#include "client/pull/remote.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/buf.h"
#include "common/base/json.h"
#include "common/base/units.h"

enum { LISTING_MAX = 16 << 20, LISTING_VALUES_MAX = 1 << 22 };

static void add_escaped(struct buf *path, const char *text, const char *plain)
{
    buf_add_string(path, "/");
    for (; *text; text++)
        buf_printf(path, strchr(plain, *text) ? "%c" : "%%%02X", *text);
}

static char *path_of(const struct remote *remote, const char *file_name)
{
    struct buf path = {0};
    buf_printf(&path, "%s/resolve", remote->name->id);
    add_escaped(&path, remote->revision, HUB_NAME_CHARACTERS);
    add_escaped(&path, file_name, HUB_NAME_CHARACTERS "/");
    return path.data;
}

static bool has_code(const struct http_reply *reply, const char *code)
{
    return strcmp(reply->headers[HTTP_ERROR_CODE], code) == 0;
}

/* The hub answers 401 for what does not exist too, so as not to reveal private models. */
static int explain_denial(const struct remote *remote, const struct http_reply *reply,
                          struct error *error)
{
    const char *origin = http_origin(remote->http), *id = remote->name->id;
    const char *advice = remote->is_token_rejected || (reply->saw_token && reply->status == 401)
                             ? "check that your token has not expired, and may read it"
                         : http_has_token(remote->http)
                             ? "check that your token is valid and may read it"
                             : "set HF_TOKEN to a token that may read it";
    const char *message = reply->headers[HTTP_ERROR_MESSAGE];
    if (has_code(reply, "GatedRepo"))
        return error_set(error, EACCES, "the model is gated: accept its terms at %s/%s, and %s",
                         origin, id, advice);
    return error_set(error, EACCES,
                     "%s does not offer it (HTTP %ld%s%s): check the spelling; if the model is "
                     "private or gated, %s",
                     origin, reply->status, *message ? ", " : "", message, advice);
}

/* Turns an unsuccessful response into an error. -ENOENT is a missing file. */
static int explain(const struct remote *remote, const struct http_reply *reply,
                   const char *file_name, struct error *error)
{
    const char *origin = http_origin(remote->http), *message = reply->headers[HTTP_ERROR_MESSAGE];
    long status = reply->status;
    if (has_code(reply, "RevisionNotFound"))
        return error_set(error, ESRCH, "it has no branch, tag or commit '%s'", remote->revision);
    if (status == 401 || status == 403 || has_code(reply, "RepoNotFound"))
        return explain_denial(remote, reply, error);
    if (has_code(reply, "EntryNotFound"))
        return error_set(error, ENOENT, "it has no %s", file_name);
    if (status == 404)
        return error_set(error, ENOENT, "%s has no such model or revision, or no %s in it", origin,
                         file_name);

    bool is_transient = status == 408 || status == 429 || (status >= 500 && status != 501);
    error_format(error, "%s answered HTTP %ld%s%s", origin, status, *message ? ", " : "", message);
    return is_transient ? -EAGAIN : status == 416 ? -ERANGE : -EPROTO;
}

/* The value of `key` among an item's parameters, each of which is ";KEY=NUMBER"; or -1. */
static int64_t read_parameter(const char *item, char key)
{
    for (const char *at = item; (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, " ");
        const char *equals = *at == key ? at + 1 + strspn(at + 1, " ") : "";
        if (*equals == '=')
            return MIN(strtoll(equals + 1, NULL, 10), INT32_MAX);
    }
    return -1;
}

/*
 * RateLimit lists quotas, as in `"api";r=0;t=55`: `r` requests remain for the next `t` seconds. The
 * hub rounds `t` down, so a second is added.
 */
static int64_t asked_wait_s(const struct http_reply *reply)
{
    int64_t wait_s = reply->retry_after_s;
    CLEANUP(freep) char *quotas = xstrdup(reply->headers[HTTP_RATE_LIMIT]);
    for (char *rest = quotas, *quota; reply->status == 429 && (quota = strsep(&rest, ","));)
        if (read_parameter(quota, 'r') == 0)
            wait_s = MAX(wait_s, read_parameter(quota, 't') + 1);
    return wait_s;
}

static bool is_denial(const struct http_reply *reply)
{
    return reply->status == 401 || reply->status == 403;
}

/*
 * Makes one attempt. The hub denies even a public model to an expired token, so a denied request is
 * repeated without the token. If that is denied too, the first response is kept.
 */
static int send_request(struct remote *remote, struct http_request request,
                        struct http_reply *reply, struct error *error)
{
    request.omits_token |= remote->is_token_rejected;
    int r = http_send(remote->http, &request, reply, error);
    if (r == 0 && reply->saw_token && is_denial(reply) && !has_code(reply, "GatedRepo")) {
        struct http_reply first = *reply;
        request.omits_token = true;
        r = http_send(remote->http, &request, reply, error);
        if (r == 0 && is_denial(reply)) {
            *reply = first;
        } else if (r == 0 && (reply->status < 400 || has_code(reply, "EntryNotFound"))) {
            remote->is_token_rejected = true;
            progress_note(remote->progress,
                          "%s rejects your token, which may have expired; going on without it",
                          http_origin(remote->http));
        }
    }
    remote->asked_wait_s = r == 0 ? asked_wait_s(reply) : 0;
    return r;
}

bool remote_retry(struct remote *remote, struct retry *retry, int result, struct error *error)
{
    return result == -EAGAIN && retry_wait(retry, remote->asked_wait_s, remote->progress, error);
}

static int head_once(struct remote *remote, const char *file_name, bool omits_token,
                     struct http_reply *reply, struct error *error)
{
    CLEANUP(freep) char *path = path_of(remote, file_name);
    struct http_request request = {.path = path, .omits_token = omits_token};
    int r = send_request(remote, request, reply, error);
    if (r < 0 || reply->status == 200 || reply->status / 100 == 3)
        return r;
    return explain(remote, reply, file_name, error);
}

static int head(struct remote *remote, const char *file_name, bool omits_token,
                struct http_reply *reply, struct error *error)
{
    for (struct retry retry = {0};;) {
        int r = head_once(remote, file_name, omits_token, reply, error);
        if (!remote_retry(remote, &retry, r, error))
            return r;
    }
}

int remote_ask_without_token(struct remote *remote, const char *file_name, struct error *error)
{
    if (http_has_login(remote->http))
        return error_set(error, EACCES, "%s is reached with a login", http_origin(remote->http));
    struct http_reply reply;
    remote->revision = remote->revision ?: remote->name->revision;
    return head(remote, file_name, true, &reply, error);
}

struct body {
    struct http_sink sink;
    struct buf text;
};

static void body_free(struct body *body)
{
    buf_free(&body->text);
}

static int on_body(struct http_sink *sink, uint64_t offset, const void *bytes, size_t size,
                   struct error *error)
{
    struct body *body = CONTAINER_OF(sink, struct body, sink);
    if (body->text.size + size > LISTING_MAX)
        return error_set(error, EFBIG, "its list of files is over %s",
                         units_size(LISTING_MAX).text);
    buf_add(&body->text, bytes, size);
    return 0;
}

static int read_listing(const struct buf *text, void (*visit)(void *context, const char *name),
                        void *context, struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *model = NULL;
    const struct json_limits limits = {
        .max_bytes = LISTING_MAX,
        .max_depth = JSON_DEPTH_MAX,
        .n_values_left = &(int64_t){LISTING_VALUES_MAX},
        .object_surcharge = JSON_OBJECT_SURCHARGE,
    };
    if (json_parse_bounded(buf_string(text), text->size, &limits, &model, error) == -E2BIG)
        return error_wrap(error, -EFBIG, "its list of files");
    struct json_object *files = json_get(model, "siblings");
    if (!json_object_is_type(files, json_type_array))
        return -ENOENT;
    for (size_t i = 0; i < json_length(files); i++)
        visit(context, json_get_string(json_object_array_get_idx(files, i), "rfilename") ?: "");
    return 0;
}

int remote_list(struct remote *remote, void (*visit)(void *context, const char *name),
                void *context, struct error *error)
{
    remote->revision = remote->revision ?: remote->name->revision;
    CLEANUP(buf_free) struct buf path = {0};
    buf_printf(&path, "api/models/%s/revision", remote->name->id);
    add_escaped(&path, remote->revision, HUB_NAME_CHARACTERS);
    for (struct retry retry = {0};;) {
        CLEANUP(body_free) struct body body = {.sink.write = on_body};
        struct http_reply reply;
        struct http_request request = {.path = path.data, .sink = &body.sink};
        int r = send_request(remote, request, &reply, error);
        if (r == 0)
            r = reply.status == 200 ? read_listing(&body.text, visit, context, error)
                                    : explain(remote, &reply, "list of files", error);
        if (r == -ENOENT)
            return error_set(error, ENOENT,
                             "%s gives no list of its files; check the spelling, or put a file's "
                             "whole name after the colon",
                             http_origin(remote->http));
        if (!remote_retry(remote, &retry, r, error))
            return r;
    }
}

static const char *either(const struct http_reply *reply, enum http_header first,
                          enum http_header second)
{
    return reply->headers[*reply->headers[first] ? first : second];
}

/* For an LFS file, only the X-Linked headers describe the content. */
static int read_description(const struct remote *remote, const struct http_reply *reply,
                            struct remote_file *file, struct error *error)
{
    const char *etag = either(reply, HTTP_LINKED_ETAG, HTTP_ETAG);
    const char *size = either(reply, HTTP_LINKED_SIZE, HTTP_CONTENT_LENGTH);
    const char *digits = etag + strspn(etag, "W/\"");
    size_t n_digits = strcspn(digits, "\"");
    snprintf(file->etag, sizeof file->etag, "%.*s", (int)n_digits, digits);
    if ((n_digits != HUB_SHA1_DIGITS && n_digits != HUB_SHA256_DIGITS) ||
        !hub_is_digest(file->etag, n_digits))
        return error_set(error, EPROTO, "%s gives no checksum for %s: its etag is '%s'",
                         http_origin(remote->http), file->name, etag);

    int64_t value;
    if (units_parse_integer(size, 0, INT64_C(1) << 50, &value, error) < 0)
        return error_set(error, EPROTO, "%s gives no size for %s: its length is '%s'",
                         http_origin(remote->http), file->name, size);
    file->size = value;
    file->presence = REMOTE_PRESENT;
    return 0;
}

static int check_commit(const struct remote *remote, const struct http_reply *reply,
                        struct error *error)
{
    const char *commit = reply->headers[HTTP_REPO_COMMIT];
    if (!hub_is_digest(commit, HUB_SHA1_DIGITS))
        return error_set(error, EPROTO,
                         "%s does not answer as a model hub does (X-Repo-Commit is '%s'); check "
                         "HF_ENDPOINT and any proxy",
                         http_origin(remote->http), commit);
    if (*remote->commit && strcmp(commit, remote->commit) != 0)
        return error_set(error, ESTALE, "'%s' changed from commit %s to %s; pull again",
                         remote->revision, remote->commit, commit);
    return 0;
}

/*
 * Requests by commit id are immune to a push during the pull. A mirror that does not support them
 * answers 404, so they are tested once, on a file that is known to exist.
 */
static void try_pinning(struct remote *remote, const char *file_name)
{
    struct http_reply reply;
    struct error ignored;
    remote->revision = remote->commit;
    if (head_once(remote, file_name, false, &reply, &ignored) < 0 ||
        check_commit(remote, &reply, &ignored) < 0)
        remote->revision = remote->name->revision;
}

int remote_open(struct remote *remote, struct remote_file *file, struct error *error)
{
    remote->revision = remote->name->revision;
    bool pinned = hub_is_digest(remote->revision, HUB_SHA1_DIGITS);
    if (pinned)
        memcpy(remote->commit, remote->revision, sizeof remote->commit);

    struct http_reply reply;
    int r = head(remote, file->name, false, &reply, error);
    if (r == 0)
        r = check_commit(remote, &reply, error);
    if (r < 0)
        return r;
    memcpy(remote->commit, reply.headers[HTTP_REPO_COMMIT], sizeof remote->commit);
    if (!pinned)
        try_pinning(remote, file->name);
    return read_description(remote, &reply, file, error);
}

int remote_stat(struct remote *remote, struct remote_file *file, struct error *error)
{
    struct http_reply reply;
    int r = head(remote, file->name, false, &reply, error);
    if (r == -ENOENT) {
        bool names_commit = *reply.headers[HTTP_REPO_COMMIT];
        file->presence =
            names_commit && has_code(&reply, "EntryNotFound") ? REMOTE_ABSENT : REMOTE_NOT_SERVED;
        return names_commit ? check_commit(remote, &reply, error) : 0;
    }
    if (r < 0)
        return error_wrap(error, r, "%s", file->name);
    r = check_commit(remote, &reply, error);
    return r < 0 ? r : read_description(remote, &reply, file, error);
}

static int get(struct remote *remote, const struct remote_file *file, struct http_request request,
               struct error *error)
{
    CLEANUP(freep) char *path = path_of(remote, file->name);
    struct http_reply reply;
    request.path = path;
    int r = send_request(remote, request, &reply, error);
    if (r < 0 || reply.status == 200 || reply.status == 206)
        return r;
    return explain(remote, &reply, file->name, error);
}

int remote_read(struct remote *remote, const struct remote_file *file, uint64_t offset,
                struct http_sink *sink, struct error *error)
{
    return get(remote, file, (struct http_request){.sink = sink, .start = offset}, error);
}

struct prefix {
    struct http_sink sink;
    struct buf *bytes;
    uint64_t end;
};

/* A server that ignores Range sends the whole file, and is cut off at the end of the prefix. */
static int on_prefix(struct http_sink *sink, uint64_t offset, const void *bytes, size_t size,
                     struct error *error)
{
    const struct prefix *prefix = CONTAINER_OF(sink, struct prefix, sink);
    uint64_t held = prefix->bytes->size, end = MIN(offset + size, prefix->end);
    if (offset > held)
        return error_set(error, ERANGE, "the server sent another part than the one asked for");
    if (end > held)
        buf_add(prefix->bytes, (const char *)bytes + (held - offset), end - held);
    return offset + size > end ? error_set(error, ECANCELED, "the rest is not needed") : 0;
}

int remote_read_start(struct remote *remote, const struct remote_file *file, uint64_t end,
                      struct buf *start, struct error *error)
{
    struct prefix prefix = {{on_prefix}, start, MIN(end, file->size)};
    bool asks_range = true;
    for (struct retry retry = {0}; start->size < prefix.end;) {
        size_t held = start->size;
        struct http_request request = {.sink = &prefix.sink,
                                       .start = asks_range ? held : 0,
                                       .end = asks_range ? prefix.end : 0};
        int r = get(remote, file, request, error);
        if (start->size > held) {
            retry = (struct retry){0};
        } else if (r == -ERANGE && asks_range) {
            asks_range = false;
        } else {
            r = r ?: error_set(error, EAGAIN, "the server stopped after %zu bytes", held);
            if (!remote_retry(remote, &retry, r, error))
                return error_wrap(error, r, "%s", file->name);
        }
    }
    return 0;
}
