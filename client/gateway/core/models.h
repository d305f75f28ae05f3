/*
 * The models that a key holder may name: the daemon's configured ones and, for a private daemon,
 * those that are pulled. That would load any path for its owner, but a key is not a login.
 */
#pragma once

#include "client/gateway/core/uplink.h"

struct model {
    char *id;  /* for clients: of a path, the last component */
    char *ref; /* for the daemon */
};

struct models_wait {
    struct list link;
    /* With a failure, or NULL. */
    void (*ready)(struct models_wait *wait, const struct failure *failure);
};

/* `preferred`, unless NULL, is taken, and is the default in place of the daemon's. */
struct models *models_new(struct uplink *uplink, char *preferred);
void models_free(struct models *models);

/* Lists them afresh. `ready` never runs within this; to stop waiting, list_remove the link. */
void models_refresh(struct models *models, struct models_wait *wait);

/* Lists them afresh if that was last done some seconds ago. */
void models_keep_fresh(struct models *models);

/* These see the last list, if it came over this connection, and hold until the loop's next turn. */

/* The default comes first. NULL past the end. */
const struct model *models_at(const struct models *models, size_t index);

/* "" and "default" name the default. */
const struct model *models_find(const struct models *models, const char *name,
                                struct failure *failure);

/* What to give the daemon for the model that `name` found: NULL for its default, which may change.
 */
const char *models_ref(const struct models *models, const char *name, const struct model *model);
