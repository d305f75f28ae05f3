/*
 * The engine thread, which owns the sequences, pages and back ends, and steps each model in turn.
 *
 * Only the thread that starts the engine (in the daemon, the event loop) calls these functions, and
 * it gets the results as events. Only engine_stop waits. A job is one request inside the engine,
 * named by an id that the caller chooses. A command for a job that has ended does nothing.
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
    int n_public; /* leading pages in a published prefix; CHAIN_PUBLIC to publish the prompt */
    int64_t arrival_ns;
    uint64_t arrival_step;                /* engine_steps() at arrival */
    struct tokens prompt;                 /* shorter than the context */
    int n_system_tokens, n_stable_tokens; /* as in struct encoded */
    struct reply *reply;
    struct sampling sampling;
    int max_tokens; /* 0: the rest of the context */
    enum priority priority;
    bool ignore_eos, use_cache;
    bool paused;       /* Start paused, until engine_pause resumes the job. */
    bool explain;      /* Report why the prompt missed the prefix cache. */
    bool score;        /* Output the logprob of each prompt token after the first. No `reply`. */
    int64_t owner;     /* a session, pin or cache key that holds the pages on completion; or 0 */
    bool pin;          /* Also pin the pages, replacing the owner's previous pin. */
    bool is_cache_key; /* whether `owner` is a cache key */
    bool in_memory;    /* Keep the pages off the disk, and so do not hold them. */
};

/*
 * A cache command is an operation on the KV cache outside any job. The names in these comments are
 * fields of struct cache_command, and an "answer" is the command's EVENT_ANSWER. cache/page.h
 * defines holds, pins and owners.
 */
enum cache_command_kind {
    /* Holds `keys` in every tier. */
    CACHE_COMMAND_HOLD,
    /* Clears the holds on `keys`, and removes the pin of `owner`. */
    CACHE_COMMAND_RELEASE,
    /*
     * Erases `keys` from every tier and from the history, along with the pin, the history and the
     * unheld pages of any `owner`. Answers with the number of pages.
     */
    CACHE_COMMAND_ERASE,
    /* Erases `keys` and the tenant's pages, the held pages only if `all`. Answers as ERASE does. */
    CACHE_COMMAND_CLEAR,
    /* The tenant's session store was replaced, so each held page must be audited again. */
    CACHE_COMMAND_RECHECK,
    /* Evicts any tenant's files until the disk has room for the session stores. */
    CACHE_COMMAND_TRIM,
    /* Answers with an array of struct pin_size. */
    CACHE_COMMAND_PINS,
    /* For export: answers with the record of `runner`'s page `key`, and 1 if any tier has it. */
    CACHE_COMMAND_READ,
    /* For import: stores `record` as page `key`. Answers 1 if it is valid and a tier takes it. */
    CACHE_COMMAND_WRITE,

    /* The rest answer with the result of a function in cache/retention.h. */

    /* retention_measure, of `keys`. */
    CACHE_COMMAND_MEASURE,
    /* retention_apply_verdicts on `record`, and then retention_list_unchecked. */
    CACHE_COMMAND_UNCHECKED,
    /* retention_expire for all tenants, with `cutoff_ms`, and `all` as `unclaimed`. */
    CACHE_COMMAND_EXPIRE,
};

/* The engine takes ownership of `keys` and `record`. */
struct cache_command {
    enum cache_command_kind kind;
    uint64_t id; /* of the answer's event; 0 for no answer */
    struct runner *runner;
    struct account *account; /* Only this tenant's pages, pins and history are affected. */
    int64_t owner;
    struct keys keys;
    struct page_key key, alias; /* `alias` replaces `key` in an exported or imported record. */
    struct buf record;          /* the command's input, if it has one */
    bool all;
    int64_t cutoff_ms; /* Unix time */
};

/* One runner's statistics, at least as recent as the last event posted. */
struct runner_status {
    int n_running, n_waiting;
    uint64_t n_preemptions;
    struct cache_counts pages;
    bool has_pins; /* hard pins */
};

struct engine_status {
    int64_t busy_ns; /* time spent in steps */
    uint64_t n_evictions, n_preemptions;
    struct histogram batch_tokens, batch_seqs;
    size_t pinned_bytes;
    struct tier_usage tiers[N_TIERS]; /* TIER_POOL is not filled in. */
};

/* The engine borrows the strings. */
struct engine_config {
    uint64_t kv_bytes; /* the budget that all pools share */
    struct tiers_config tiers;
    const char *memo_folder; /* where fingerprints of weights are cached */
};

struct engine;

/* Events are posted to `events`, and the reader frees each with engine_event_free. */
int engine_start(const struct engine_config *config, struct mailbox *events, struct engine **out,
                 struct error *error);

/* Waits for the current step, cancels all jobs, saves the held pages and closes the runners. */
void engine_stop(struct engine *engine);

/* For runner_open. */
struct runner_shared *engine_shared(struct engine *engine);

/* The engine takes ownership of the runner. */
void engine_add_runner(struct engine *engine, struct runner *runner);

/* Closes a runner that has no jobs or cache commands. Its model may be freed at once. */
void engine_drop_runner(struct engine *engine, struct runner *runner);

/* Preempts a runner's jobs and frees its weights and pool. EVENT_CLOSED follows. */
void engine_sleep_runner(struct engine *engine, struct runner *runner);

/* Call after that EVENT_CLOSED. The engine takes ownership of `backend`, from runner_reopen. */
void engine_wake_runner(struct engine *engine, struct runner *runner, struct backend *backend);

/* The engine takes ownership of the prompt and the reply. */
void engine_submit(struct engine *engine, const struct job_spec *spec);
void engine_cancel(struct engine *engine, uint64_t id, enum finish finish);
void engine_pause(struct engine *engine, uint64_t id, bool paused);

void engine_send_cache_command(struct engine *engine, const struct cache_command *command);

/* Whether the statistics include the effect on the pools of every cache command sent so far. */
bool engine_stats_are_current(struct engine *engine);

/* Figures for pins, tiers and runners are one tenant's, or the totals if `account` is NULL. */
struct engine_status engine_status(struct engine *engine, const struct account *account);
struct runner_status engine_runner_status(struct engine *engine, const struct runner *runner,
                                          const struct account *account);

uint64_t engine_steps(const struct engine *engine);

/* For a watchdog: whether the engine is idle, or *heartbeat has changed. Updates *heartbeat. */
bool engine_is_alive(const struct engine *engine, uint64_t *heartbeat);
