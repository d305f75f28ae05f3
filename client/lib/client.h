/* The inside of a connection, for the calls that are built on it. */
#pragma once

#include "kvclient.h"

/* Like kvc_call, but follows the request with the data frames of `source`, and then the last. */
int client_call_with_data(kvc_client *client, kvc_request *request, kvc_source *source,
                          void *context, kvc_event **last);
