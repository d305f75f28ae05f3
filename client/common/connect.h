/* Connecting to a daemon, starting the user's private one if needed, and helpers for calls. */
#pragma once

#include "client/lib/kvclient.h"

#include "client/common/cli.h"

DEFINE_CLEANUP(kvc_client *, kvc_free)
DEFINE_CLEANUP(kvc_request *, kvc_request_free)
DEFINE_CLEANUP(kvc_event *, kvc_event_free)

/* The socket that --socket or the environment names, or NULL. */
const char *connect_named(const struct cli *cli);

/* Whether the system service has a socket for this user, who then gets no private daemon. */
bool connect_has_service(void);

/* Whether this path is one of the system service's. */
bool connect_is_of_service(const char *socket);

/* Extra advice for a `not_found` error about a model, or NULL. The caller frees. */
char *connect_pull_advice(const kvc_client *client, const char *message);

/*
 * The liveness timeout (kvc_set_timeout) that goes with a --timeout, or 0 without one. The minimum
 * keeps a short --timeout from mistaking a busy machine for a stopped daemon.
 */
enum { CONNECT_LIVENESS_MIN_MS = 2000 };
int connect_liveness_ms(int64_t timeout_ms);

/* These return exit statuses. `timeout_ms` is that of --timeout, or 0. */
int connect_daemon(const struct cli *cli, kvc_client **out);
int connect_daemon_within(const struct cli *cli, int64_t timeout_ms, kvc_client **out);

/* Connects and makes one call. *done is set on success. */
int connect_call(const struct cli *cli, kvc_request *request, kvc_callback *callback, void *context,
                 kvc_event **done);

/* Connects, makes one call, and prints the `text` of its result. */
int connect_print_text(const struct cli *cli, kvc_request *request);

/* Prints a call's error or warning, and returns an exit status. `last` may be NULL. */
int connect_report(const kvc_client *client, int result, const kvc_event *last);

/* Shows a `queued` or `progress` event on a terminal, and ignores others. A kvc_callback. */
int connect_show_progress(const kvc_event *event, void *unused);

/* A kvc_callback that appends each event's `tokens` to a struct tokens. */
int connect_collect_ids(const kvc_event *event, void *tokens);

/* Sends `plan`, which sizes a model without loading it. Returns as kvc_call does. */
int connect_plan(kvc_client *client, const char *model, kvc_event **last);

/* The model from -m or $KVSERVED_MODEL, with a path made absolute, or NULL. The caller frees. */
char *connect_model(const char *ref);
void connect_add_model(kvc_request *request, const char *ref);

static inline const kvc_value *event_get(const kvc_event *event, const char *key)
{
    return kvc_value_get(kvc_event_value(event), key);
}

static inline int64_t int_of(const kvc_value *map, const char *key)
{
    return kvc_value_int(kvc_value_get(map, key));
}

static inline bool bool_of(const kvc_value *map, const char *key)
{
    return kvc_value_bool(kvc_value_get(map, key));
}

/* "" if the key is absent or not a string. */
static inline const char *string_of(const kvc_value *map, const char *key)
{
    return kvc_value_string(kvc_value_get(map, key)) ?: "";
}
