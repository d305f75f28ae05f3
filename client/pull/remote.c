#include "client/pull/remote.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/buf.h"
#include "base/json.h"
#include "base/units.h"

enum { FIRST_DELAY_MS = 100, RETRY_AFTER_MAX_S = 60, LISTING_MAX = 16 << 20 };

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
    const char *cure = http_has_token(remote->http)
                           ? "check that your token is valid and may read it"
                           : "set HF_TOKEN to a token that may read it";
    const char *message = reply->headers[HTTP_ERROR_MESSAGE];
    if (has_code(reply, "GatedRepo"))
        return error_set(error, EACCES, "the model is gated: accept its terms at %s/%s, and %s",
                         origin, id, cure);
    return error_set(error, EACCES,
                     "%s does not offer it (HTTP %ld%s%s): check the spelling; if the model is "
                     "private or gated, %s",
                     origin, reply->status, *message ? ", " : "", message, cure);
}

/* Turns an answer that is not the file into an error. -ENOENT is a missing file. */
static int explain(struct remote *remote, const struct http_reply *reply, const char *file_name,
                   struct error *error)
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

    int64_t seconds;
    if (units_parse_integer(reply->headers[HTTP_RETRY_AFTER], 0, INT64_MAX, &seconds, error) == 0)
        remote->retry_after_ms = MIN(seconds, RETRY_AFTER_MAX_S) * 1000;
    bool may_pass = status == 408 || status == 429 || (status >= 500 && status != 501);
    error_format(error, "%s answered HTTP %ld%s%s", origin, status, *message ? ", " : "", message);
    return may_pass ? -EAGAIN : status == 416 ? -ERANGE : -EPROTO;
}

void remote_back_off(struct remote *remote, int n_failures, const struct error *cause)
{
    int64_t ms = remote->retry_after_ms;
    if (ms < 0)
        ms = FIRST_DELAY_MS << 2 * (n_failures - 1);
    progress_note(remote->progress, "%s; trying again in %g s", cause->message, (double)ms / 1000);
    poll(NULL, 0, (int)ms);
}

static int head(struct remote *remote, const char *file_name, int n_attempts,
                struct http_reply *reply, struct error *error)
{
    CLEANUP(freep) char *path = path_of(remote, file_name);
    for (int attempt = 1;; attempt++) {
        remote->retry_after_ms = -1;
        int r = http_head(remote->http, path, reply, error);
        if (r == 0 && reply->status != 200 && reply->status / 100 != 3)
            r = explain(remote, reply, file_name, error);
        if (r != -EAGAIN || attempt == n_attempts)
            return r;
        remote_back_off(remote, attempt, error);
    }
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

static int read_listing(const struct buf *text, struct variants *out, struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *model = NULL;
    json_parse(buf_string(text), text->size, &model, error);
    struct json_object *files = json_get(model, "siblings");
    if (!json_object_is_type(files, json_type_array))
        return -ENOENT;
    for (size_t i = 0; i < json_length(files); i++)
        variants_add(out, json_get_string(json_object_array_get_idx(files, i), "rfilename") ?: "");
    return 0;
}

int remote_list(struct remote *remote, struct variants *out, int n_attempts, struct error *error)
{
    remote->revision = remote->revision ?: remote->name->revision;
    CLEANUP(buf_free) struct buf path = {0};
    buf_printf(&path, "api/models/%s/revision", remote->name->id);
    add_escaped(&path, remote->revision, HUB_NAME_CHARACTERS);
    for (int attempt = 1;; attempt++) {
        CLEANUP(body_free) struct body body = {.sink.write = on_body};
        struct http_reply reply;
        remote->retry_after_ms = -1;
        int r = http_get(remote->http, path.data, 0, &body.sink, &reply, error);
        if (r == 0)
            r = reply.status == 200 ? read_listing(&body.text, out, error)
                                    : explain(remote, &reply, "list of files", error);
        if (r == -ENOENT)
            return error_set(error, ENOENT,
                             "%s gives no list of its files; check the spelling, or put a file's "
                             "whole name after the colon",
                             http_origin(remote->http));
        if (r != -EAGAIN || attempt == n_attempts)
            return r;
        remote_back_off(remote, attempt, error);
    }
}

static const char *either(const struct http_reply *reply, enum http_header first,
                          enum http_header second)
{
    return reply->headers[*reply->headers[first] ? first : second];
}

/* For a large file, the hub's X-Linked headers tell of the content and the plain ones do not. */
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
 * Asking by commit survives a push in mid-pull. A mirror that cannot do it answers as it would for
 * a missing file, so it is tried once, on a file that is known to exist.
 */
static void try_pinning(struct remote *remote, const char *file_name)
{
    struct http_reply reply;
    struct error ignored;
    remote->revision = remote->commit;
    if (head(remote, file_name, 1, &reply, &ignored) < 0 ||
        check_commit(remote, &reply, &ignored) < 0)
        remote->revision = remote->name->revision;
}

int remote_open(struct remote *remote, struct remote_file *file, int n_attempts,
                struct error *error)
{
    remote->revision = remote->name->revision;
    bool pinned = hub_is_digest(remote->revision, HUB_SHA1_DIGITS);
    if (pinned)
        memcpy(remote->commit, remote->revision, sizeof remote->commit);

    struct http_reply reply;
    int r = head(remote, file->name, n_attempts, &reply, error);
    if (r == 0)
        r = check_commit(remote, &reply, error);
    if (r < 0)
        return r;
    memcpy(remote->commit, reply.headers[HTTP_REPO_COMMIT], sizeof remote->commit);
    if (!pinned)
        try_pinning(remote, file->name);
    return read_description(remote, &reply, file, error);
}

int remote_describe(struct remote *remote, struct remote_file *file, struct error *error)
{
    struct http_reply reply;
    int r = head(remote, file->name, REMOTE_ATTEMPTS_MAX, &reply, error);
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

int remote_read(struct remote *remote, const struct remote_file *file, uint64_t offset,
                struct http_sink *sink, struct error *error)
{
    CLEANUP(freep) char *path = path_of(remote, file->name);
    struct http_reply reply;
    remote->retry_after_ms = -1;
    int r = http_get(remote->http, path, offset, sink, &reply, error);
    if (r < 0 || reply.status == 200 || reply.status == 206)
        return r;
    return explain(remote, &reply, file->name, error);
}
