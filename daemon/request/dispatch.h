/* Routes what happens in the lower layers to the requests that it concerns. server.c installs these
 * functions as those layers' hooks, whose declarations say when each is called. */
#pragma once

#include "daemon/models/models.h"
#include "daemon/net/connection.h"

/* struct connection_hooks. Whatever is wrong with a frame is answered with an error event. */
void dispatch_frame(struct connection *connection, char *bytes, size_t size);
void dispatch_refused_frame(struct connection *connection, const uint64_t *id, int result,
                            const char *message);
void dispatch_congestion(struct connection *connection);
void dispatch_dismissal(struct connection *connection, int result, const char *reason);
void dispatch_disconnect(struct connection *connection);

/* struct models_hooks. */
void dispatch_list_claims(const struct daemon *daemon, struct claims *claims);
void dispatch_model_failure(struct daemon *daemon, const struct served_model *served, int result,
                            const char *message);

/* For an event that has an id. Takes what the request keeps out of the event. */
void dispatch_engine_event(struct daemon *daemon, struct engine_event *event);
