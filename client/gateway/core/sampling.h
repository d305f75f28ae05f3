/* The sampling fields that the APIs share, with the extensions of llama.cpp and vLLM. */
#pragma once

#include "client/gateway/core/fields.h"

/* Adds them to a `generate` request for the `nth` choice. `nth` is added to the seed. */
void sampling_add(struct fields *fields, int nth, kvc_request *request);

/* Reads max_tokens under any of its names, or returns the fallback. -1 is no limit. */
int sampling_max_tokens(struct fields *fields, int fallback);
