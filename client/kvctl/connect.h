/* Reaching a daemon, and starting the user's private one where that is called for. */
#pragma once

#include <kvclient.h>

#include "client/kvctl/cli.h"

DEFINE_CLEANUP(kvc_client *, kvc_free)
DEFINE_CLEANUP(kvc_request *, kvc_request_free)
DEFINE_CLEANUP(kvc_event *, kvc_event_free)

/* These return exit statuses. */
int connect_daemon(const struct cli *cli, kvc_client **out);

/* Connects and makes one call. *done is set on success. */
int connect_call(const struct cli *cli, kvc_request *request, kvc_callback *callback, void *context,
                 kvc_event **done);

/* Connects, makes one call, and prints the `text` of its result. */
int connect_print_text(const struct cli *cli, kvc_request *request);

/* Reports a call's failure. `last` is its `error` event, or NULL. */
int connect_report(const kvc_client *client, int result, const kvc_event *last);

/* Passes on the warning in a `done` event, if it has one. */
void connect_warn(const kvc_event *done);

/* Adds the model that -m or $KVSERVED_MODEL names, if any, in a form that suits the daemon. */
void connect_add_model(kvc_request *request, const char *ref);

static inline const kvc_value *event_get(const kvc_event *event, const char *key)
{
    return kvc_value_get(kvc_event_value(event), key);
}
