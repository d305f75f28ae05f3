/*
 * The models that the daemon serves, loaded off the event loop: those of --model at the start,
 * others when a request names them. The weights are loaded only for a request that needs them,
 * and unloaded when they have been idle for long or another model needs their room. A model that
 * still has requests then is put to sleep (see engine/runner.h), and woken for its next turn.
 */
#pragma once

#include "daemon/models/published.h"
#include "daemon/server.h"
#include "libkv/sched/residency.h"

/* Beyond this many, models that no request uses are forgotten, the least recently used first. */
enum { MODELS_KEPT_MAX = ENGINE_RUNNERS_MAX - 1 };

enum model_need {
    NEED_STARTUP, /* no model, but for those of --model to be loaded */
    NEED_TEXT,
    NEED_WEIGHTS,
};

/* It lives while a name leads to it or a request uses it. Once set, `runner` stays while it has
 * users. */
struct served_model {
    struct list link;
    char *name; /* the first that it was asked for by */
    struct model *model;
    struct runner *runner;
    struct list published;
    struct list waits;      /* for its holds to end */
    struct list room_waits; /* for memory, while it has no runner */
    char *load_name;        /* that its weights were last asked for by */
    int n_aliases, n_users, n_holds;
    bool is_asleep;
    uint64_t n_closed_when_tried; /* Until another model has closed, it would still not fit. */
    struct residency residency;
    atomic_bool is_frozen; /* It is of --model and resident, so its files are not looked at. */
};

static inline bool served_is_resident(const struct served_model *served)
{
    return served->runner && !served->is_asleep;
}

struct model_wait {
    struct list link; /* Removing it gives up the wait. */
    enum model_need need;
    bool is_own;                     /* It is not worth a load. */
    bool is_restoring;               /* It passes holds. */
    struct served_model *lacks_room; /* while it is among that model's `room_waits` */
    void (*ready)(struct model_wait *wait, struct served_model *served, int result,
                  const struct error *error);
};

/* Sets server->models, and starts loading those of --model. If one fails, the server stops. */
void models_start(struct server *server);
void models_free(struct models *models);

/* After server->settings has replaced `old`. */
void models_reconfigure(struct models *models, const struct options *old);

/* Unloads what is due. Call for WATCH_MODELS, and with `closed` for EVENT_CLOSED. */
void models_review(struct models *models, bool closed);

/* A shared daemon has only its configured models. *name may be NULL, and may be replaced. */
int models_permit(const struct models *models, char **name, struct error *error);

void models_unpublish(struct models *models, const struct tenant *tenant, int64_t pin);

/* Calls wait->ready, now or later, with a reference. Here a NULL name is the default model's. */
void models_get(struct models *models, const char *name, struct model_wait *wait);
void models_put(struct models *models, struct served_model *served);

/* Call when a request has work for the engine, in case its model is asleep. */
void models_note_work(struct models *models, const struct served_model *served);

/* Until the release, new users wait: their pages' keys depend on what is published. NULL is none.
 */
struct served_model *models_hold(struct served_model *served);
void models_release(struct models *models, struct served_model *served);

/* Not on the event loop: whether `name` now leads to other files than were loaded for it. */
bool models_is_stale(const struct served_model *served, const char *name);

/* So that the name is looked up afresh. */
void models_forget(struct models *models, struct served_model *served, const char *name);

const char *models_default_name(const struct models *models);

/* NULL if the default model is not loaded. */
const struct served_model *models_default(const struct models *models);

/* Of struct served_model. */
const struct list *models_list(const struct models *models);
