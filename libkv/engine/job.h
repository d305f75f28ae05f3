/* A job is a request inside the engine thread: its sequence, its reply, and its events. */
#pragma once

#include "libkv/engine/engine.h"

struct job {
    struct list link; /* in the engine's table of jobs */
    struct job_spec spec;
    struct sequence seq;
    struct ban_mask *bans; /* or NULL */
    bool mask_is_stale;    /* The bits of `seq.mask` are not yet those for the next token. */
    int max_size;          /* the most tokens that the sequence may reach */
    int64_t admitted_ns;   /* when it was first admitted; or 0 */
    uint64_t n_steps;      /* engine steps from its arrival to its first token */
    int64_t notified_ns;   /* when its last EVENT_QUEUED was sent */
    int notified_position; /* in that event; 0 before the first */
};

/* These functions append their events to `events`. A function that ends the job also frees it. */

/* Also adds the job to its runner's scheduler, unless it starts paused. */
struct job *job_new(const struct job_spec *spec);

/* Reports a changed queue position, at most once a second, and only before the first admission. */
void job_note_queued(struct job *job, int position, int64_t wait_ns, int64_t now_ns,
                     struct list *events);

/* Brings the mask up to date. Call it for each job of a step, before the step samples. */
void job_make_mask(struct job *job);

/* Call after a step that included the job. `sampled` is [seq.n_outputs]. True if the job ended. */
bool job_advance(struct job *job, const struct sampled_token *sampled, struct list *events);

void job_finish(struct job *job, enum finish finish, struct list *events);
void job_fail(struct job *job, int result, const struct error *error, struct list *events);

/* Ends a job that pins leave no room for: with FINISH_LENGTH if it has output, else an error. */
void job_end_unschedulable(struct job *job, struct list *events);
