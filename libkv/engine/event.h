/* What the engine tells its owner. */
#pragma once

#include "libkv/cache/pins.h"
#include "libkv/chat/reply.h"
#include "libkv/engine/history.h"

enum finish { FINISH_STOP, FINISH_LENGTH, FINISH_CANCELLED, FINISH_TIMEOUT, FINISH_TOOL_CALLS };
#define FINISH_NAMES "stop", "length", "cancelled", "timeout", "tool_calls"

static inline bool finish_is_complete(enum finish finish)
{
    return finish == FINISH_STOP || finish == FINISH_LENGTH || finish == FINISH_TOOL_CALLS;
}

enum event_kind {
    EVENT_QUEUED,
    EVENT_PROGRESS,
    EVENT_OUTPUT,
    EVENT_DONE,   /* A job's last event is this, */
    EVENT_FAILED, /* or this. */
    EVENT_ANSWER, /* An errand's only event is this, or EVENT_FAILED. */
    EVENT_CLOSED, /* For no job: a dropped or sleeping runner has given its memory back. */
    EVENT_BROKEN, /* For no job: a back end is lost, all jobs have failed, and the process should
                     end. */
};

struct job_result {
    enum finish finish;
    int n_reused[N_TIERS];
    int n_drafted, n_accepted;
    int64_t admitted_ns; /* 0 if it never was */
    struct keys keys;    /* of its pages, if it has an owner */
    struct pin_excess refused_pin;
    struct explanation *explanation; /* if asked for */
};

struct answer {
    int count;
    struct buf record;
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
            struct sampled_token sampled;
            bool has_token; /* If not, this is only text that was held back. */
            struct reply_text text;
        } output;
        struct job_result done;
        struct answer answer;
        struct {
            int result; /* a negative errno */
            char *message;
        } failure;
    };
};

/* Appends one, with all else zero. */
struct engine_event *engine_event_add(struct list *events, enum event_kind kind, uint64_t id);
void engine_event_add_failure(struct list *events, enum event_kind kind, uint64_t id, int result,
                              const struct error *error);
void engine_event_free(struct engine_event *event);
