/* What every operation on a session starts with: resolving its name, locking it and reading it. */
#pragma once

#include "daemon/sessions/lock.h"
#include "daemon/sessions/orphans.h"
#include "libkv/session/session.h"

// clang-format off
#define SESSION_KEYS \
    {"session", PARAM_NAME, .one_of = true}, \
    {"continue", PARAM_TRUE, .one_of = true}
// clang-format on

/* A params_check for a table with both of those keys. */
int session_params_check(const struct params *params, struct error *error);

/* All but the first take the session's lock. */
enum session_access {
    SESSION_READ,           /* an existing session, with its transcript */
    SESSION_LOCK,           /* an existing session */
    SESSION_LOCK_OR_CREATE, /* A new session is stored only when the operation saves it. */
    SESSION_CREATE,
};

/* The first member of the state of an operation on a session. */
struct session_op {
    struct name_lock lock;
    enum session_access access;
    char *name;
    request_step *on_open;
    struct store_limits limits;
    struct session session;
    struct transcript transcript; /* empty until session_op_load */
    bool is_loaded;
    struct orphans orphans; /* Any that are left are erased when the request ends. */

    /* For session_model.h. */
    bool keeps_model;  /* The request names no model, and the session has one. */
    char *model_alias; /* another name for that model, or NULL; see affinity_find */

    /* For session_events.h. */
    struct {
        struct writer event;
        size_t n_sent;
        bool with_ids;
        request_step *next;
    } sending;
};

/*
 * Ends a step. The session is the one that op->name is already set to, or else the one that the key
 * `session` names, or else the last used. `next` finds it in op->session.
 */
void session_op_open(struct request *request, enum session_access access, request_step *next);

/* An operation's `destroy`, or a part of it. */
void session_op_destroy(struct request *request);

/* A request_work for WORKER_STORE: reads the transcript, unless it has been read. */
int session_op_load(struct request *request, struct error *error);

/* In a transaction: fails it unless the tenant's quota has room for `n_bytes`, and for the session
 * if that is new. */
void session_op_check_quota(struct request *request, size_t n_bytes);

/* Sets the error for a name that is taken, and returns -EEXIST. */
int session_exists_error(const char *name, struct error *error);
