/*
 * Model affinity: a session stays with the model that last answered it, until a request names
 * another. For a hub id that means the same snapshot, wherever `refs/main` points now.
 */
#pragma once

#include "libkv/session/session.h"

/*
 * If session->model now leads to another snapshot or to nothing, returns another name that still
 * leads to the session's model. Otherwise, or if there is none, NULL. The caller frees the name.
 *
 * This reads paths that the session's owner chose: never call it in a shared daemon.
 */
char *affinity_find(const struct session *session);

/* Fails unless the model at `path` is of the snapshot that the session used. It reads no file. */
int affinity_check(const struct session *session, const char *path, struct error *error);

/* Sets the error for a session whose model is missing, and returns -ENOENT. */
int affinity_missing_error(const struct session *session, const char *cause, struct error *error);
