/* A request inside the engine thread: its sequence, its reply, and the events that they give. */
#pragma once

#include "libkv/engine/engine.h"

struct job {
    struct list link;
    struct job_spec spec;
    struct sequence seq;
    struct ban_mask *bans; /* or NULL */
    int max_size;          /* of the sequence */
    int64_t admitted_ns;
    uint64_t n_steps;      /* of the engine, from its arrival to its first token */
    int64_t notified_ns;   /* when it last heard its place in the queue, */
    int notified_position; /* and what */
};

/* All of these append their events to `events`. Those that end the job also free it. */

/* Adds it to its runner's scheduler, unless it starts paused. */
struct job *job_new(const struct job_spec *spec);

void job_note_queued(struct job *job, int position, int64_t wait_ns, int64_t now_ns,
                     struct list *events);

/* After a step that it was in, with the choices for its outputs. True if that ended the job. */
bool job_advance(struct job *job, const struct sampled_token *sampled, struct list *events);

void job_finish(struct job *job, enum finish finish, struct list *events);
void job_fail(struct job *job, int result, const struct error *error, struct list *events);

/* Ends a job that pins leave no room for. */
void job_end_unschedulable(struct job *job, struct list *events);
