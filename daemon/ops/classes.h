/* The operations on sessions and on the cache. Each file that has some says how they go. */
#pragma once

#include "daemon/request/request.h"

extern const struct request_class turn_class, keyed_class;
extern const struct request_class session_list_class, session_show_class, session_fork_class,
    session_rewind_class, session_rm_class, session_pin_class, session_unpin_class;
extern const struct request_class session_export_class, session_import_class;
extern const struct request_class cache_pin_class, cache_unpin_class, cache_list_class,
    cache_clear_class;

/* The daemon's own requests, for pins that are in the store. */
void session_pin_again(struct server *server, struct tenant *tenant, const char *name);
void cache_pin_again(struct server *server, struct tenant *tenant, const char *name,
                     struct served_model *restoring);
void cache_pin_expire(struct server *server, struct tenant *tenant, const char *name);

/* Ends the pins whose time is up, and sets the timer for the next. Then takes pages for those of
 * `model`, unless that is NULL. `served` is that model, whose users wait for its published
 * prefixes. */
void cache_review_pins(struct server *server, const char *model, struct served_model *served);
