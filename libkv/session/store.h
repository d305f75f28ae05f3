/*
 * What must never be lost: sessions, their transcripts, and pins. Also which KV pages each of them
 * holds, so that it is known when a page is nobody's any more.
 *
 * One thread at a time may use a store. Calls go between store_begin and store_end, which reports
 * the first failure and then undoes them all.
 */
#pragma once

#include "libkv/cache/key.h"
#include "libkv/session/transcript.h"

/* Sessions and pins both own pages, by an id that no other has. */
struct session {
    int64_t id;
    int64_t revision; /* 0 until it is stored */
    char *name;
    char *model;      /* the name of the model that last answered; NULL stands for the default */
    char *model_path; /* where that name led, or NULL if that is not known */
    int n_turns, n_messages, n_tokens;
    bool pinned;
    int64_t created_ms, used_ms;
};

struct stored_pin {
    int64_t id;
    char *name, *model; /* The second may be NULL. */
    bool is_session;
    int n_tokens;
    int64_t expires_ms; /* 0: never */
    bool published;
};

struct store_limits {
    int n_sessions;
    uint64_t bytes;
};

struct store;

/* Its file is made by the first write, and is open only during a transaction. */
struct store *store_new(const char *folder);
void store_free(struct store *store);
bool store_exists(const struct store *store);

/* Outside a transaction: whether its file has been deleted or replaced since the last call. */
bool store_was_replaced(struct store *store);

/* Refuses one of a later version sooner than its use would. */
int store_check_version(struct store *store, struct error *error);

void store_begin(struct store *store, bool writes);
int store_end(struct store *store, struct error *error);

/* For the other files that have tables in it. */
struct database *store_database(struct store *store);

/* This transaction deletes text, which must not come back after a power cut. */
void store_scrub_at_end(struct store *store);

/* Fails with EDQUOT unless there is room for so many bytes, and maybe another session. */
void store_check_room(struct store *store, const struct store_limits *limits, bool for_session,
                      size_t n_bytes);

/* One that is not stored yet. */
struct session session_new(const char *name);
void session_free(struct session *session);
void stored_pin_free(struct stored_pin *pin);
bool stored_pin_is_due(const struct stored_pin *pin);

/* By name or, for NULL, the one last used. False if there is none. */
bool store_find(struct store *store, const char *name, struct session *out);

/* Gives a stored session earlier times, and its place among the others by `used_ms`. */
void store_backdate(struct store *store, struct session *session, int64_t created_ms,
                    int64_t used_ms);

/* The last used first. The caller frees them all. */
size_t store_list(struct store *store, struct session **out);

/* These fail if someone else has changed the session since it was found. */
void store_load(struct store *store, const struct session *session, struct transcript *out);
void store_fork(struct store *store, const struct session *parent, struct session *fork);

/* Of its messages and their ids. */
size_t store_session_bytes(struct store *store, const struct session *session);

/* Without a transcript, the session does not count as used. */
void store_save(struct store *store, struct session *session, struct transcript *transcript);

/*
 * Outside a transaction. Appends the pages that nobody holds any more.
 *
 * When the disk has no room for the journal of the whole removal, it goes in small transactions. If
 * those are interrupted, the rest of the session can no longer be loaded, only removed.
 */
int store_remove(struct store *store, const struct session *session, struct keys *orphans,
                 struct error *error);

/* The session stops holding the pages that may depend on more than its first `n_messages`. */
void store_release_after(struct store *store, const struct session *session, size_t n_messages,
                         struct keys *released);

int64_t store_pin_id(const char *name);

/* `input` says what is pinned, and is the caller's business. */
void store_save_pin(struct store *store, const struct stored_pin *pin, struct json_object *input);
bool store_load_pin(struct store *store, const char *name, struct stored_pin *out,
                    struct json_object **input);
void store_remove_pin(struct store *store, const struct stored_pin *pin);

/* Fails with EDQUOT if there are now too many, pinned sessions included. */
void store_check_pins(struct store *store);

/* With the pinned sessions. The caller frees them all. */
size_t store_list_pins(struct store *store, struct stored_pin **out);
