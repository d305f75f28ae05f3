/*
 * The allowlist of models that a request may name: those in the daemon's configuration and, for a
 * private daemon, those that the user has pulled. A private daemon would load any path for its
 * owner, but the API key must not grant access to the owner's files.
 */
#pragma once

#include "client/gateway/core/upstream.h"

struct model {
    char *id;  /* the name that clients see; for a path, its last component */
    char *ref; /* for the daemon */
};

struct models_wait {
    struct list link;
    /* `failure` is NULL on success. */
    void (*ready)(struct models_wait *wait, const struct failure *failure);
};

/* Takes ownership of `preferred`, which overrides the daemon's default model unless NULL. */
struct models *models_new(struct upstream *upstream, char *preferred);
void models_free(struct models *models);

/* Refreshes the list, and calls `ready` later. To stop waiting, list_remove the wait's link. */
void models_refresh(struct models *models, struct models_wait *wait);

/* Starts a refresh in the background if the list is more than a few seconds old. */
void models_keep_fresh(struct models *models);

/*
 * The functions below read the cached list, which counts as empty after a reconnection. Their
 * results are valid until control returns to the event loop.
 */

/* The default comes first. NULL past the end. */
const struct model *models_at(const struct models *models, size_t index);

/* "" and "default" name the default. */
const struct model *models_find(const struct models *models, const char *name,
                                struct failure *failure);

/*
 * The name to send to the daemon for the model that `name` found. NULL selects the daemon's
 * default, which a reload may change.
 */
const char *models_ref(const struct models *models, const char *name, const struct model *model);
