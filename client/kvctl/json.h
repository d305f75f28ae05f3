/* Between JSON and the library's requests and values. */
#pragma once

#include <kvclient.h>

#include "base/json.h"
#include "client/kvctl/output.h"

void json_add_to_request(kvc_request *request, const char *key, struct json_object *value);

/* These print one line, and return an exit status. The first leaves out `id` and `event`. */
int json_print_event(const kvc_event *event);
int json_print(struct json_object *value);
