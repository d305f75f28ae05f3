/* The fields that steer generation and that the APIs share, with the usual local extensions. */
#pragma once

#include "client/gateway/core/fields.h"

/* Adds them to a `generate` request for the `nth` choice, which shifts the seed. */
void sampling_add(struct fields *fields, int nth, kvc_request *request);

/* The limit on a reply's tokens under any of its names, or the fallback. -1 is none. */
int sampling_max_tokens(struct fields *fields, int fallback);
