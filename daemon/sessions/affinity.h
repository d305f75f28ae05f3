/*
 * A session stays with the model that last answered it, until a request names another. For a hub
 * id that means the same snapshot, wherever `refs/main` points now.
 */
#pragma once

#include "libkv/session/session.h"

/*
 * A name for the session's model, for when its own name now leads to another snapshot or to
 * nothing; or NULL. The caller frees it.
 *
 * This reads paths that the session's owner chose: never call it in a shared daemon.
 */
char *affinity_find(const struct session *session);

/* Fails unless the model at `path` is of the snapshot that the session used. It reads no file. */
int affinity_check(const struct session *session, const char *path, struct error *error);

/* The error for a session whose model is missing for that cause. */
int affinity_missing_error(const struct session *session, const char *cause, struct error *error);
