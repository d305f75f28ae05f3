/*
 * The engine thread, which owns sequences, pages and back ends, and steps each model in turn.
 *
 * Its owner speaks to it only through these functions, none of which waits, and hears from it
 * through events. Jobs are named by ids that the owner chooses; a command for one that has ended
 * does nothing.
 */
#pragma once

#include "common/base/histogram.h"
#include "common/base/mailbox.h"
#include "libkv/cache/pins.h"
#include "libkv/engine/event.h"
#include "libkv/engine/runner.h"

enum { ENGINE_RUNNERS_MAX = 64 };

enum priority { PRIORITY_INTERACTIVE, PRIORITY_NORMAL, PRIORITY_BATCH };
#define PRIORITY_NAMES "interactive", "normal", "batch"

struct job_spec {
    uint64_t id;
    struct runner *runner;
    struct account *account;
    int n_public; /* pages of the prompt that have been published; CHAIN_PUBLIC to publish it */
    int64_t arrival_ns;
    uint64_t arrival_step; /* engine_steps, then */
    struct tokens prompt;  /* shorter than the context */
    struct reply *reply;
    struct sampling sampling;
    int max_tokens; /* 0: the rest of the context */
    enum priority priority;
    bool ignore_eos, use_cache, paused, explain;
    bool score; /* Its outputs are the prompt's own tokens, from the second. It has no `reply`. */
    int64_t owner;     /* If it completes, its pages are held for this session or pin, */
    bool pin;          /* and maybe pinned, in place of those that the owner had. */
    bool is_cache_key; /* The owner is a cache key. */
    bool in_memory;    /* Its pages stay off the disk, and so are not held. */
};

/* Work on the cache that is not a job's. */
enum cache_command_kind {
    CACHE_COMMAND_HOLD,    /* `keys`, in every tier */
    CACHE_COMMAND_RELEASE, /* `keys` become ordinary pages, and `owner` has no pin */
    /* `keys` from every tier and from the history. Any `owner` then has no pin, no history, and no
     * page that is not held. Counts the pages. */
    CACHE_COMMAND_ERASE,
    CACHE_COMMAND_CLEAR,   /* `keys`, and the pages that are not held, or `all`. Counts them. */
    CACHE_COMMAND_RECHECK, /* The store was replaced, so the audit must judge each held page again.
                            */
    CACHE_COMMAND_TRIM,    /* Anyone's pages leave the disk until it has room for transcripts. */
    CACHE_COMMAND_PINS,    /* Answers with a record that is an array of struct pin_size. */
    CACHE_COMMAND_READ,  /* Answers with the record of `runner`'s page `key`, if any tier has it. */
    CACHE_COMMAND_WRITE, /* Counts 1 if `record` is sound and a tier takes it. */

    /* These answer with a record from their namesakes in retention.h. */
    CACHE_COMMAND_MEASURE,   /* `keys`, and the tenant's files that are not held */
    CACHE_COMMAND_UNCHECKED, /* Applies the verdicts in `record`, and lists the next pages to check.
                              */
    CACHE_COMMAND_EXPIRE,    /* everyone's files; with `all`, held ones that are unchecked too */
};

/* The engine takes over `keys` and `record`. */
struct cache_command {
    enum cache_command_kind kind;
    uint64_t id; /* for the answer; 0 for none */
    struct runner *runner;
    struct account *account; /* It touches no other's pages, pins or history. */
    int64_t owner;
    struct keys keys;
    struct page_key key, alias; /* The record has the second. */
    struct buf record;
    bool all;
    int64_t cutoff_ms;
};

/* As of the events that have been posted. */
struct runner_status {
    int n_running, n_waiting;
    uint64_t n_preemptions;
    struct cache_counts pages;
    bool has_pins; /* hard ones */
};

struct engine_status {
    int64_t busy_ns; /* in steps */
    uint64_t n_evictions, n_preemptions;
    struct histogram batch_tokens, batch_seqs;
    size_t pinned_bytes;
    struct tier_usage tiers[N_TIERS]; /* but for the pool */
};

/* Its strings are borrowed. */
struct engine_config {
    uint64_t kv_bytes;
    struct tiers_config tiers;
    const char *memo_folder;
};

struct engine;

/* Events are posted to `events`, and the reader frees each with engine_event_free. */
int engine_start(const struct engine_config *config, struct mailbox *events, struct engine **out,
                 struct error *error);

/* Waits for the step in hand, cancels any jobs, saves the held pages and closes the runners. */
void engine_stop(struct engine *engine);

/* For runner_open. */
struct runner_shared *engine_shared(struct engine *engine);

/* The engine takes over the runner. */
void engine_add_runner(struct engine *engine, struct runner *runner);

/* Closes a runner that has no jobs or errands. Its model may be freed at once. */
void engine_drop_runner(struct engine *engine, struct runner *runner);

/* Preempts a runner's jobs and frees its weights and pool, which ends with EVENT_CLOSED. */
void engine_sleep_runner(struct engine *engine, struct runner *runner);

/* After that event. The engine takes over the back end, which is from runner_reopen. */
void engine_wake_runner(struct engine *engine, struct runner *runner, struct backend *backend);

/* The engine takes over the prompt and the reply. */
void engine_submit(struct engine *engine, const struct job_spec *spec);
void engine_cancel(struct engine *engine, uint64_t id, enum finish finish);
void engine_pause(struct engine *engine, uint64_t id, bool paused);

void engine_send_cache_command(struct engine *engine, const struct cache_command *command);

/* Whether the statuses show what every errand that has been sent did to the pools. */
bool engine_stats_are_current(struct engine *engine);

/* Pins, tiers and runners are as one tenant has them, or for NULL as they are. */
struct engine_status engine_status(struct engine *engine, const struct account *account);
struct runner_status engine_runner_status(struct engine *engine, const struct runner *runner,
                                          const struct account *account);

uint64_t engine_steps(const struct engine *engine);

/* Whether it has nothing to do, or has made progress since *pulse, which this updates. */
bool engine_is_alive(const struct engine *engine, uint64_t *heartbeat);

/* Old names. */
#define engine_commons engine_shared
#define runner_commons runner_shared
#define engine_is_current engine_stats_are_current
#define runner_room runner_available_bytes
#define runner_refuse_change runner_files_changed_error
