/* A request inside the engine thread: its sequence, its reply, and the events that they give. */
#pragma once

#include "engine/engine.h"

struct job {
    struct list link;
    struct job_spec spec;
    struct sequence seq;
    int max_size; /* of the sequence */
    int64_t admitted_ns;
    int64_t told_ns;   /* when it last heard its place in the queue, */
    int told_position; /* and what */
};

/* All of these append their events to `events`. Those that end the job also free it. */

/* Adds it to its runner's scheduler, unless it starts paused. */
struct job *job_new(const struct job_spec *spec);

void job_note_queued(struct job *job, int position, int64_t wait_ns, int64_t now_ns,
                     struct list *events);
void job_note_progress(const struct job *job, struct list *events);

/* Returns true if that ended the job. */
bool job_accept(struct job *job, struct choice choice, struct list *events);

void job_finish(struct job *job, enum finish finish, struct list *events);
void job_fail(struct job *job, const char *message, struct list *events);

struct engine_event *job_add_event(struct list *events, enum event_kind kind, uint64_t id);
