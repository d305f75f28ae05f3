/*
 * What a cell asks of the daemon: numbered conversations of random tokens, most of them with one
 * turn. Lengths, tokens and arrivals depend on the seed alone, so a baseline does its cell's work.
 */
#pragma once

#include "client/kvctl/bench/cell.h"
#include "common/base/buf.h"

struct work {
    struct cell cell;
    int n_reply; /* as the user asked */
    int n_ids;   /* Ids under this are the model's. */
    uint64_t seed;
    uint64_t salt; /* No other cell has it, in this run or another. */
};

struct turn {
    int64_t conversation;
    int index;
    int n_prompt, n_reply; /* The prompt includes the earlier turns. */
    bool is_last;
};

struct turn workload_turn(const struct work *work, int64_t conversation, int index);

/* Extends what the conversation has said so far to the turn's prompt. */
void workload_write_prompt(const struct work *work, struct turn turn, struct tokens *tokens);

/* Work that could have no hits stays out of the cache. */
bool workload_uses_cache(const struct work *work);

/* Under Poisson arrivals, from this conversation's start to the next, in mean pauses. */
double workload_pause(const struct work *work, int64_t conversation);

/* The tokens that the pool must hold for all of the cell's requests to run at once. */
int64_t workload_demand(const struct work *work);
