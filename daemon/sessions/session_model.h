/* Choosing a session's model, and rendering the session as a prompt for it. */
#pragma once

#include "daemon/request/generation.h"
#include "daemon/sessions/session_op.h"

/* request_find_model, for the model that the request names or else the session's own. The
 * transcript is loaded before `prepare` runs. */
void session_find_model(struct request *request);

/* In `prepare`: fails if the session's model's name has led to another snapshot; see affinity.h. */
int session_check_model(const struct request *request, struct error *error);

/* Records the request's model in op->session. */
void session_adopt_model(struct request *request);

/* An operation's `prepare`: the prompt is what the session's next turn will start with. */
int session_prepare_prefix(struct request *request, struct error *error);

/* The keys of the pages needed to resume after the prepared prompt's last full page: as this
 * tenant's cache has them, and as an export has them, which is without any tenant. Returns how many
 * of them, from the first, are within a published prefix. */
size_t session_page_keys(const struct request *request, struct keys *local, struct keys *exported);
