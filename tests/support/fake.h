/*
 * A simulated back end and lower tier, for testing caches and schedulers. Transfers end only when
 * the test says so.
 *
 * In place of KV, each slot of a page holds a hash of the tokens up to its position. Every slot
 * that attention would read is checked, so a page that was wrongly evicted, loaded or shared fails
 * the test at once. A window group is checked in the same way, within its window. Recurrent state
 * is a running hash of the tokens, which each step continues from the pages that it is given.
 */
#pragma once

#include "libkv/sched/scheduler.h"

/* A layout of each kind that needs snapshots. */
#define FAKE_HYBRID ((struct cache_layout){1, 1, .windows = {0}, 3, 1, 7})
#define FAKE_WINDOWED ((struct cache_layout){1, 3, .windows = {0, 40, 17}})
#define FAKE_WINDOW_ONLY ((struct cache_layout){1, 1, .windows = {50}})
#define FAKE_MIXED ((struct cache_layout){1, 2, .windows = {0, 30}, 2, 1, 3})

struct slots {
    uint64_t hashes[PAGE_TOKENS];
};

struct fake_transfer {
    struct page_key key;
    enum { TRANSFER_NONE, TRANSFER_SAVE, TRANSFER_LOAD } kind;
    int n_tokens;
};

struct fake_model {
    struct scheduler scheduler;
    struct slots *pages;             /* [n_pages] */
    struct fake_transfer *transfers; /* [n_pages] */
    bool has_tier;                   /* If false, no page is ever saved. */
    struct fake_record {
        struct page_key key;
        struct slots slots;
    } * records; /* [n_records]: the lower tier */
    size_t n_records, capacity;
    uint64_t n_computed;        /* tokens */
    uint64_t n_loads, n_copies; /* pages */
};

void fake_open(struct fake_model *model, const struct scheduler_config *config, int n_pages,
               size_t page_bytes, struct cache_budget *budget);
void fake_close(struct fake_model *model);

/* Runs the planned batch. */
void fake_compute(struct fake_model *model);

/* Ends the page's transfer, if it has one. */
void fake_finish_transfer(struct fake_model *model, int32_t page, bool succeeds);
void fake_finish_transfers(struct fake_model *model);
bool fake_has_transfers(const struct fake_model *model);
