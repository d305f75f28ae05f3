/*
 * The models that the daemon serves. Those of --model are loaded at the start, and others when a
 * request names them. Weights are loaded only for a request that needs them, and are unloaded
 * after --model-idle or when another model needs the memory. A model that still has requests is
 * then put to sleep (see libkv/engine/runner.h), and is woken for its next time slice.
 *
 * All of these functions are for the event loop. Where one takes a name, NULL is the default model.
 */
#pragma once

#include "daemon/core/daemon.h"
#include "daemon/models/swap.h"

struct models_hooks {
    /* Calls claims_add for each request that has work for a model. */
    void (*list_claims)(const struct daemon *daemon, struct claims *claims);
    /* A sleeping model could not be woken. */
    void (*fail_requests)(struct daemon *daemon, const struct served_model *served, int result,
                          const char *message);
    /* The model `name` is resident, so its pins can be taken again. `blocked` is that model if its
     * published prefixes are not known yet, and otherwise NULL. */
    void (*restore_pins)(struct daemon *daemon, const char *name, struct served_model *blocked);
};

/* Starts loading the models of --model. If one of them fails, the daemon stops. */
struct models *models_start(struct daemon *daemon, const struct models_hooks *hooks);
void models_free(struct models *models);

/* Call after daemon->settings has replaced `old`. */
void models_reconfigure(struct models *models, const struct options *old);

/* Call for the engine's EVENT_CLOSED. */
void models_note_closed(struct models *models);

/* A shared daemon serves only its configured models: this replaces *name by the configured name
 * that it stands for, or fails. A private daemon permits any name. */
int models_permit(const struct models *models, char **name, struct error *error);

/* Calls wait->ready, now or later. A model that it passes is a reference, for models_put. */
void models_get(struct models *models, const char *name, struct model_wait *wait);

/* Call whenever a request ends, with NULL if it had no model. */
void models_put(struct models *models, struct served_model *served);

/* Call when a request has new work for the engine, in case its model must be woken. */
void models_note_work(struct models *models, const struct served_model *served);

/* Takes a reference, and makes new users of the model wait until models_unblock. Page keys depend
 * on what is published, so users are blocked while published prefixes are restored. Both accept
 * NULL. */
struct served_model *models_block(struct served_model *served);
void models_unblock(struct models *models, struct served_model *served);

/* Withdraws a tenant's pin from the published prefixes of every model. */
void models_unpublish(struct models *models, const struct tenant *tenant, int64_t pin);

/* Drops the alias from `name` to `served`, so that the name is next resolved on disk. */
void models_forget(struct models *models, struct served_model *served, const char *name);

const char *models_default_name(const struct models *models);

/* NULL if the default model is not loaded. */
const struct served_model *models_default(const struct models *models);

/* Of struct served_model. */
const struct list *models_list(const struct models *models);
