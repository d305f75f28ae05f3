/*
 * Who may read the system service's models. A model that the hub gives to anyone is readable by
 * everyone. Any other model is gated or private, and only root and the service's group may read it.
 */
#pragma once

#include "client/pull/store.h"

/* Points the hub cache at the service's models, if the caller may write there. */
int system_use_store(struct error *error);

/*
 * Restricts the store's repository, and all that is later written into it, unless the hub serves
 * `file_name` without a token. Call this before the first download.
 */
int system_protect(struct store *store, const char *file_name, struct error *error);

/* Restricts every repository that everyone can read although the hub denies it without a token. */
int system_protect_others(struct http *http, struct progress *progress, struct error *error);
