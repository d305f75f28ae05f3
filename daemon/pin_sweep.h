/*
 * Keeps the engine's pins in step with the pins in the tenants' stores. A sweep reads each store,
 * removes the pins that have expired, and may restore the pins of a model that was just loaded.
 * Both are done by starting internal requests of the operations that clients use.
 */
#pragma once

#include "daemon/models/models.h"

struct pin_sweep {
    struct daemon *daemon;
    struct event *timer;
    int64_t due_ns; /* of the timer; INT64_MAX while it is unset */
};

void pin_sweep_init(struct pin_sweep *sweep, struct daemon *daemon);
void pin_sweep_free(struct pin_sweep *sweep);

/* Has a sweep run within `ms`. */
void pin_sweep_schedule(struct pin_sweep *sweep, int64_t ms);

/* Sweeps now, and restores the pins of the model `model_name` unless that is NULL. The users of
 * `blocked`, which may be NULL, wait until its published prefixes are known. */
void pin_sweep_run(struct pin_sweep *sweep, const char *model_name, struct served_model *blocked);
