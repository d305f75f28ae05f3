/* The events that the engine thread posts to the thread that started it. */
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
    EVENT_QUEUED,   /* a waiting job's position in the queue */
    EVENT_PROGRESS, /* how much of a job's prompt is computed */
    EVENT_OUTPUT,   /* a sampled token and its text */
    EVENT_DONE,     /* A job's last event is EVENT_DONE or EVENT_FAILED. */
    EVENT_FAILED,   /* of a job or a cache command */
    EVENT_ANSWER,   /* the result of a cache command that succeeded */
    EVENT_CLOSED,   /* No id: a dropped or sleeping runner has freed its memory. */
    EVENT_BROKEN, /* No id: a back end is lost, all jobs have failed, and the process should end. */
};

struct job_result {
    enum finish finish;
    int n_reused[N_TIERS]; /* tokens that hit the prefix cache, by tier */
    int n_drafted, n_accepted;
    int64_t admitted_ns; /* 0 if the job was never admitted */
    struct keys keys;    /* of the job's pages, if the job has an `owner` */
    size_t n_chain_keys; /* The first of those are keys of the chain; the rest are snapshots'. */
    size_t pinned_bytes; /* for a job without a reply: the size of a pin of its pages */
    struct pin_excess refused_pin;
    struct explanation *explanation; /* if asked for */
};

/* The result of a cache command. enum cache_command_kind says what each command returns. */
struct answer {
    int count;
    struct buf record; /* a page's record, or the structs that the command names */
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
            bool has_token; /* If false, the event only flushes text that was held back. */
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

/* Appends an event whose other fields are zero. */
struct engine_event *engine_event_add(struct list *events, enum event_kind kind, uint64_t id);
void engine_event_add_failure(struct list *events, enum event_kind kind, uint64_t id, int result,
                              const struct error *error);
void engine_event_free(struct engine_event *event);
