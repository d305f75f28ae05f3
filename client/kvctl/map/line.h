/* One line of map's input, on its way from stdin to the daemon to stdout. */
#pragma once

#include "client/common/connect.h"
#include "client/common/json.h"
#include "common/base/list.h"

struct line {
    struct list link, in_stage; /* for window.c */
    int64_t number;             /* from 1 */
    size_t held_bytes;

    /* The question. A blank line has neither text nor messages. */
    struct buf text;
    struct json_object *messages; /* or NULL */
    struct json_object *keys;     /* of the request; they may be shared with other lines */
    struct json_object *label;    /* the record's `id`, or NULL */

    int64_t id; /* of the request, while that is in flight */
    bool has_begun, is_cancelled;
    int64_t deadline_ns; /* 0 until its time starts to run */

    /* The answer. A line with a `failure` may have a `done` as well. */
    bool is_over;
    kvc_event *done;
    char *code, *failure;
};

struct line *line_new(int64_t number);
void line_free(struct line *line);
DEFINE_CLEANUP(struct line *, line_free)

/* `code` is one of the protocol's, or a `finish`. */
void line_fail(struct line *line, const char *code, const char *message);
