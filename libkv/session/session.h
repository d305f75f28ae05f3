/* Sessions in the store, and their transcripts. store.h gives the rules for transactions. */
#pragma once

#include "libkv/cache/key.h"
#include "libkv/session/store.h"
#include "libkv/session/transcript.h"

/* A session's row. The struct owns its strings. */
struct session {
    int64_t id;       /* as an owner of pages */
    int64_t revision; /* grows with each change; 0 until the session is stored */
    char *name;
    char *model;      /* the name of the model that last answered; NULL stands for the default */
    char *model_path; /* the path that the name led to, or NULL if that is not known */
    int n_turns, n_messages, n_tokens;
    bool pinned;
    int64_t created_ms, used_ms;
};

/* In place of `n_messages`, from the first to the last transaction of a removal. */
enum { SESSION_PARTLY_REMOVED = -1 };

/* A session that is not stored yet. */
struct session session_new(const char *name);
void session_free(struct session *session);

/* Finds a session by name or, for NULL, the most recently used. False if there is none. */
bool store_find(struct store *store, const char *name, struct session *out);

/* The most recently used first. The caller frees each session and the array. */
size_t store_list(struct store *store, struct session **out);

/*
 * Another daemon may share the store, so these three use optimistic locking: they fail with EBUSY
 * if the session has changed since it was found.
 */
void store_load(struct store *store, const struct session *session, struct transcript *out);
void store_fork(struct store *store, const struct session *parent, struct session *fork);

/* With a NULL transcript, only the row is saved, and the session does not count as used. */
void store_save(struct store *store, struct session *session, struct transcript *transcript);

/* Gives a stored session earlier times, and the place among the others that `used_ms` implies. */
void store_backdate(struct store *store, struct session *session, int64_t created_ms,
                    int64_t used_ms);

/* The size of the session's messages and their ids. */
size_t store_session_bytes(struct store *store, const struct session *session);

/*
 * Drops the session's holds on pages that may depend on more than its first `n_messages`, and
 * appends their keys to `released`.
 */
void store_release_after(struct store *store, const struct session *session, size_t n_messages,
                         struct keys *released);

/*
 * Called outside a transaction. Appends to `orphans` the pages that no owner holds any more. If the
 * removal is interrupted, the rest of the session can no longer be loaded, only removed.
 */
int store_remove(struct store *store, const struct session *session, struct keys *orphans,
                 struct error *error);
