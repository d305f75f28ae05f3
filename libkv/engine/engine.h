/*
 * The engine thread, which owns sequences, pages and back ends, and steps each model in turn.
 *
 * Its owner speaks to it only through these functions, none of which waits, and hears from it
 * through events. Jobs are named by ids that the owner chooses; a command for one that has ended
 * does nothing.
 */
#pragma once

#include "base/mailbox.h"
#include "engine/runner.h"

enum { ENGINE_RUNNERS_MAX = 32 };

enum priority { PRIORITY_INTERACTIVE, PRIORITY_NORMAL, PRIORITY_BATCH };
enum finish { FINISH_STOP, FINISH_LENGTH, FINISH_CANCELLED, FINISH_TIMEOUT };

struct job_spec {
    uint64_t id;
    struct runner *runner;
    int64_t arrival_ns;
    struct tokens prompt; /* shorter than the context */
    struct reply *reply;
    struct sampling sampling;
    int max_tokens; /* 0: the rest of the context */
    enum priority priority;
    bool ignore_eos, use_cache, paused;
};

enum event_kind {
    EVENT_QUEUED,
    EVENT_PROGRESS,
    EVENT_OUTPUT,
    EVENT_DONE,   /* A job's last event is this, */
    EVENT_FAILED, /* or this. */
    EVENT_BROKEN, /* For no job: a back end is lost, all jobs have failed, and the process should
                     end. */
};

struct engine_event {
    struct list link;
    enum event_kind kind;
    uint64_t id;
    union {
        struct {
            int position; /* from 1 */
            int64_t wait_ns;
        } queued;
        struct {
            int n_computed, n_prompt;
        } progress;
        struct {
            struct choice choice;
            bool has_choice; /* If not, this is only text that was held back. */
            struct reply_text text;
        } output;
        struct {
            enum finish finish;
            int n_cached;
            int64_t admitted_ns; /* 0 if it never was */
        } done;
        char *failure;
    };
};

/* As of the events that have been posted. */
struct runner_status {
    int n_running, n_waiting;
    uint64_t n_preemptions;
    struct cache_counts pages;
    int64_t busy_ns; /* in steps */
};

struct engine;

/* Events are posted to `events`, and the reader frees each with engine_event_free. */
int engine_start(uint64_t kv_bytes, struct mailbox *events, struct engine **out,
                 struct error *error);

/* Waits for the step in hand, drops any jobs without a word, and closes the runners. */
void engine_stop(struct engine *engine);

/* For runner_open. */
struct cache_budget *engine_budget(struct engine *engine);

/* The engine takes over the runner. */
void engine_add_runner(struct engine *engine, struct runner *runner);

/* Closes a runner that has no jobs. Its model may be freed at once. */
void engine_drop_runner(struct engine *engine, struct runner *runner);

/* The engine takes over the prompt and the reply. */
void engine_submit(struct engine *engine, const struct job_spec *spec);
void engine_cancel(struct engine *engine, uint64_t id, enum finish finish);
void engine_pause(struct engine *engine, uint64_t id, bool paused);

struct runner_status engine_status(struct engine *engine, const struct runner *runner);

void engine_event_free(struct engine_event *event);
