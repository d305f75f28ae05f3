/* The counters kept for each tenant, which the `metrics` and `status` operations report. */
#pragma once

#include "common/base/histogram.h"
#include "libkv/cache/cache.h"

/* The `code` of an error event. */
enum error_code {
    CODE_BAD_REQUEST,
    CODE_TOO_LONG,
    CODE_BUSY,
    CODE_QUOTA,
    CODE_NOT_FOUND,
    CODE_DENIED,
    CODE_INTERNAL,
    N_CODES
};
#define CODE_NAMES "bad_request", "too_long", "busy", "quota", "not_found", "denied", "internal"

struct metrics {
    struct histogram queue_ms, first_token_ms, inter_token_ms;
    uint64_t n_requests, n_prompt_tokens, n_output_tokens; /* of requests that reached the engine */
    uint64_t n_drafted_tokens, n_accepted_tokens;
    uint64_t n_hit_tokens[N_TIERS], n_errors[N_CODES];
};
