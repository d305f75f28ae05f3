/*
 * One commit of one repository on the hub, seen through `resolve` addresses wherever they will do,
 * since mirrors serve little else. Commit ids and etags are checked here, so they are safe as file
 * names.
 */
#pragma once

#include "base/hub.h"
#include "client/pull/http.h"
#include "client/pull/progress.h"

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
    int64_t retry_after_ms; /* What the last answer asked for, or -1. */
};

enum { REMOTE_ATTEMPTS_MAX = 5 };

/* Asks the hub's API for the revision's GGUF models. `remote` need not be open. */
int remote_list(struct remote *remote, struct variants *out, int n_attempts, struct error *error);

/* Describes `file`, which has to exist, and pins the commit that its answer names. */
int remote_open(struct remote *remote, struct remote_file *file, int n_attempts,
                struct error *error);

/* Fills in the file that has `file->name`. That it does not exist is no failure. */
int remote_describe(struct remote *remote, struct remote_file *file, struct error *error);

/* One attempt. -EAGAIN may pass; -ERANGE says that the server will not start at `offset`. */
int remote_read(struct remote *remote, const struct remote_file *file, uint64_t offset,
                struct http_sink *sink, struct error *error);

/* Reports the failure and waits before the next attempt, the longer the more have failed. */
void remote_back_off(struct remote *remote, int n_failures, const struct error *cause);
