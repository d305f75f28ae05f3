/* The `score` operation: the logprob of each of a text's tokens, for perplexity. */
#pragma once

#include "daemon/request/request.h"

extern const struct request_class score_class;
