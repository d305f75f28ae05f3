/*
 * One commit of one repository on the hub. It uses `resolve` URLs wherever possible, since mirrors
 * serve little else. Commit ids and etags are validated here, so they are safe as file names.
 */
#pragma once

#include "client/pull/http.h"
#include "client/pull/retry.h"
#include "common/catalog/hub.h"

enum remote_presence {
    REMOTE_PRESENT,
    REMOTE_ABSENT,    /* The hub says that the commit has no such file. */
    REMOTE_NOT_SERVED /* A bare 404, which may be true of this mirror alone. */
};

struct remote_file {
    const char *name; /* borrowed */
    enum remote_presence presence;
    char etag[HUB_SHA256_DIGITS + 1]; /* The content's SHA-256, or its id as a git blob. */
    uint64_t size;
};

struct remote {
    /* Borrowed, and set by the caller. */
    struct http *http;
    struct progress *progress;
    const struct hub_name *name;

    char commit[HUB_SHA1_DIGITS + 1];
    const char *revision;   /* The revision in URLs: the commit id, if the server accepts it. */
    int64_t asked_wait_s;   /* the wait that the last response asked for, or 0 */
    bool is_token_rejected; /* The hub refused the token, so requests go without it. */
};

/*
 * All of these except remote_read retry through outages and rate limits (retry.h), and return
 * -EAGAIN only after giving up.
 */

/* Gives `visit` the name of each file, as the hub's API lists them. `remote` need not be open. */
int remote_list(struct remote *remote, void (*visit)(void *context, const char *name),
                void *context, struct error *error);

/* Returns 0 if the file is public, and -EACCES if not. `remote` need not be open. */
int remote_ask_without_token(struct remote *remote, const char *file_name, struct error *error);

/* Looks up `file`, which must exist, and pins `remote` to the commit in the response. */
int remote_open(struct remote *remote, struct remote_file *file, struct error *error);

/* Looks up the presence, etag and size of file->name. A missing file is not an error. */
int remote_stat(struct remote *remote, struct remote_file *file, struct error *error);

/* Extends `start`, the first bytes of the file, to `end` bytes or to the whole file. */
int remote_read_start(struct remote *remote, const struct remote_file *file, uint64_t end,
                      struct buf *start, struct error *error);

/* Makes one attempt. -EAGAIN is transient; -ERANGE means that the server rejected `offset`. */
int remote_read(struct remote *remote, const struct remote_file *file, uint64_t offset,
                struct http_sink *sink, struct error *error);

/* Whether to retry a request that returned `result`. If so, it sleeps first. */
bool remote_retry(struct remote *remote, struct retry *retry, int result, struct error *error);
