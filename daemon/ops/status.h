/* The `status` operation. It is answered however full the queue is. */
#pragma once

#include "daemon/request/request.h"

extern const struct request_class status_class;

/* Writes a path, which may hold any bytes, as text. */
void status_write_path(struct writer *writer, const char *key, const char *path);

void status_write_tiers(struct writer *writer, const struct engine_status *status);

/* Over all models. */
struct tenant_usage {
    int n_running, n_waiting;
    uint64_t bytes[N_TIERS];
};

struct tenant_usage status_usage(const struct server *server, const struct tenant *tenant);
