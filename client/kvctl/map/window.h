/*
 * The lines that have been read and not yet written, and their requests. Their number and their
 * bytes are bounded, so one slow line or a slow reader stops the reading of stdin.
 */
#pragma once

#include "client/kvctl/map/questions.h"

struct window {
    const struct questions *questions;
    kvc_client *client;
    struct list lines;        /* all of them, in order */
    struct list unsent, sent; /* those that are not over; the first in order too */
    size_t n_lines, held_bytes;

    size_t n_sent, sent_max;
    size_t n_allowed; /* fewer than sent_max after a `busy`, and doubled at `retry_ns` */
    int64_t retry_ns;
    size_t n_waiting, waiting_bytes; /* of those sent, what has not begun */

    int64_t stopped_ns; /* The caller adds time that no line is to be blamed for. */
    bool is_proven;     /* The daemon has taken what the lines share. */
    bool has_said_busy;
};

/* `parallel` may be 0, for as many as fill the batch. */
void window_open(struct window *window, const struct questions *questions, kvc_client *client,
                 size_t parallel);
void window_close(struct window *window);

/* Whether another line could be sent at once. Adding one takes it over. */
bool window_has_room(const struct window *window);
void window_add(struct window *window, struct line *line);

/* Sends what is due, and takes the events that have come. A status other than 0 ends the run. */
int window_advance(struct window *window);

/* When window_advance has work even without an event, by clock_ns; or INT64_MAX. */
int64_t window_due_ns(const struct window *window);

/* The first line, if that is over. The caller frees it. */
struct line *window_take(struct window *window);
