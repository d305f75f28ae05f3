/* One line of map's input, on its way from stdin to the daemon to stdout. */
#pragma once

#include "client/common/connect.h"
#include "client/common/json.h"
#include "common/base/list.h"

struct line {
    struct list link, queue_link; /* for window.c */
    int64_t number;               /* from 1 */
    size_t held_bytes;

    /* The input. A blank line has neither text nor messages. */
    struct buf text;
    struct json_object *messages;  /* or NULL */
    struct json_object *keys;      /* request keys, possibly shared with other lines */
    struct json_object *record_id; /* the record's `id`, or NULL */

    int64_t id; /* the request's id while it is in flight, or 0 */
    bool has_begun, is_cancelled;
    int64_t deadline_ns; /* 0 until its timeout starts */

    /* The result. A line with a `failure` may also have a `done`. */
    bool is_finished;
    kvc_event *done;
    char *code, *failure;
};

struct line *line_new(int64_t number);
void line_free(struct line *line);
DEFINE_CLEANUP(struct line *, line_free)

/* `code` is a protocol error code, or a finish reason. */
void line_fail(struct line *line, const char *code, const char *message);
