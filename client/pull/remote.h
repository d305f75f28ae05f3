/*
 * One commit of one repository on the hub, seen through `resolve` addresses wherever they will do,
 * since mirrors serve little else. Commit ids and etags are checked here, so they are safe as file
 * names.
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
    const char *revision;   /* What addresses name: the commit, if the server takes that. */
    int64_t asked_wait_s;   /* What the last answer asked for, or 0. */
    bool is_token_rejected; /* The hub refused the token, so requests go without it. */
};

/*
 * All of these but remote_read wait out outages and rate limits (retry.h), and give -EAGAIN only
 * when they have given up.
 */

/* Gives `visit` the name of each file, as the hub's API lists them. `remote` need not be open. */
int remote_list(struct remote *remote, void (*visit)(void *context, const char *name),
                void *context, struct error *error);

/* 0 if the hub serves the file to anyone, and -EACCES if it denies it. `remote` need not be open.
 */
int remote_ask_without_token(struct remote *remote, const char *file_name, struct error *error);

/* Describes `file`, which has to exist, and pins the commit that its answer names. */
int remote_open(struct remote *remote, struct remote_file *file, struct error *error);

/* Fills in the file that has `file->name`. That it does not exist is no failure. */
int remote_describe(struct remote *remote, struct remote_file *file, struct error *error);

/* Extends `start`, the first bytes of the file, to `end` bytes or to the whole file. */
int remote_read_start(struct remote *remote, const struct remote_file *file, uint64_t end,
                      struct buf *start, struct error *error);

/* One attempt. -EAGAIN may pass; -ERANGE says that the server will not start at `offset`. */
int remote_read(struct remote *remote, const struct remote_file *file, uint64_t offset,
                struct http_sink *sink, struct error *error);

/* Whether to repeat a request that gave `result`. If so, the wait is over when this returns. */
bool remote_retry(struct remote *remote, struct retry *retry, int result, struct error *error);
