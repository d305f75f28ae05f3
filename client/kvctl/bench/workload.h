/*
 * Generates a cell's requests: numbered conversations of random tokens, with one turn except in
 * `chat`. Lengths, tokens and arrivals depend only on the seed, so a baseline does the same work as
 * its cell.
 */
#pragma once

#include "client/kvctl/bench/cell.h"
#include "common/base/buf.h"

struct work {
    struct cell cell;
    int n_reply; /* as the user asked */
    int n_ids;   /* Token ids are drawn from [0, n_ids). */
    uint64_t seed;
    uint64_t salt; /* unique to this cell and run, to prevent cache hits from earlier cells */
};

struct turn {
    int64_t conversation;
    int index;
    int n_prompt, n_reply; /* The prompt includes the earlier turns. */
    bool is_last;
};

struct turn workload_turn(const struct work *work, int64_t conversation, int index);

/* Extends `tokens`, the conversation so far, to the turn's prompt. */
void workload_write_prompt(const struct work *work, struct turn turn, struct tokens *tokens);

/* False for workloads without shared prefixes, which would only pollute the cache. */
bool workload_uses_cache(const struct work *work);

/* The gap from this conversation's arrival to the next: exponential, with mean 1. */
double workload_interarrival(const struct work *work, int64_t conversation);

/* A typical request of a cell: its prompt and reply, and the prefix that all requests share. */
struct kv_demand {
    int64_t n_tokens, n_shared;
};

struct kv_demand workload_kv_demand(const struct work *work);
