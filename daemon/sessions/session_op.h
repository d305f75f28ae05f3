/* A request's visit to a session: the steps that the operations on sessions share. */
#pragma once

#include "daemon/sessions/queue.h"
#include "libkv/session/session.h"

enum visit_kind {
    VISIT_LOOK,   /* at a session that exists, without queueing */
    VISIT_CHANGE, /* one that exists */
    VISIT_ANY,    /* or else a new one, not yet stored */
    VISIT_NEW,
};

/* What `request->own` starts with. */
struct visit {
    enum visit_kind kind;
    char *name;
    struct ticket ticket;
    request_step *next, *with_room;
    bool disk_is_short;
    struct store_limits limits;
    struct session session;
    struct transcript transcript; /* empty until visit_load */
    bool is_loaded;
    bool keeps_model;  /* The request names no model, and the session has one. */
    char *model_alias; /* what affinity_find gave for that model */
    struct {
        struct writer event;
        size_t n_sent;
        bool with_ids;
        request_step *next;
    } sending;
    request_step *erased;
    bool drops_pin;      /* Erasing also takes the session's unheld pages, and renews its pin. */
    struct keys orphans; /* pages that the store has found to be nobody's; erased at the end */
    bool orphans_are_guessed; /* The store could not say, so they only stop being held. */
    int64_t loose_pin;        /* in the engine but not in the store, and so undone at the end */
};

/* Takes the name from the request unless it has one, waits its turn and finds the session. */
void visit_start(struct request *request, enum visit_kind kind, request_step *next);
void visit_destroy(struct request *request);

/* Work for the store's lane: reads the transcript. VISIT_LOOK starts with it read. */
int visit_load(struct request *request, struct error *error);

/* Before a change to the store: if the disk is nearly full, cached pages give way. */
void visit_make_room(struct request *request, request_step *next);

int visit_refuse_name(const char *name, struct error *error);

/* request_find_model, for the one that the request names or else the session's. `prepare` then has
 * the transcript. */
void visit_find_model(struct request *request);

/* In `prepare`: fails unless the model that was found is one that may answer the session. */
int visit_check_model(const struct request *request, struct error *error);

/* Makes the request's model the session's. */
void visit_adopt_model(struct request *request);

/* A class's `prepare`: the tokens that the session's next turn will start with. */
int visit_prepare_prefix(struct request *request, struct error *error);

/* Computes the prepared tokens, and holds their pages for the spec's owner. */
void visit_warm(struct request *request, struct job_spec spec, request_step *next);

/*
 * On the store's lane, after a job that changes nothing else: its pages become `owner`'s too if
 * that `exists`, and otherwise orphans unless someone holds them.
 */
int visit_record_pages(struct request *request, int64_t owner, bool exists, struct error *error);

/* In a transaction: whether the tenant has room for so many bytes, and for the session if new. */
void visit_check_room(struct request *request, size_t n_bytes);

/* store_end, for a transaction that records a job's pages. If it fails, they are the orphans. */
int visit_end_storing(struct request *request, struct error *error);

/* For the prepared tokens: the keys in this tenant's cache, and those that exports have instead. */
void visit_make_keys(const struct request *request, int n_public, struct keys *own,
                     struct keys *exported);

/* Sends the orphans on an errand that needs no answer. */
void visit_let_go(struct request *request, enum cache_command_kind kind);

/* Erases the orphans from every tier, and waits for that. */
void visit_erase(struct request *request, request_step *next);

/* The sentence for a job whose pin was over the budget. */
struct error visit_pin_refusal(const struct request *request);

void visit_write_summary(struct writer *writer, const struct session *session);

/* Starts a `done` event with the summary. */
void visit_begin_answer(struct request *request, struct writer *done);
void visit_answer(struct request *request);

/* As `data` events, each made once the client has read the last. */
void visit_send_messages(struct request *request, bool with_ids, request_step *next);
