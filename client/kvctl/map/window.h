/*
 * A sliding window over the lines that have been read but not yet written. Requests finish in any
 * order, and leave the window in input order. Its lines and bytes are bounded, so a slow line or a
 * slow reader stops the reading of stdin.
 */
#pragma once

#include "client/kvctl/map/input.h"

struct window {
    const struct map_input *input;
    kvc_client *client;
    struct list lines;        /* all of them, in order */
    struct list unsent, sent; /* unfinished lines; `unsent` is in input order */
    size_t n_lines, held_bytes;

    size_t n_sent, sent_max;
    size_t n_allowed; /* fewer than sent_max after a `busy`, and doubled at `retry_ns` */
    int64_t retry_ns;
    size_t n_waiting, waiting_bytes; /* sent lines that have no token yet */

    int64_t stopped_ns;     /* time blocked on stdout, which the caller adds; timeouts exclude it */
    bool are_keys_accepted; /* The daemon has accepted the keys that all lines share. */
    bool has_said_busy;
};

/* `parallel` may be 0, for as many as fill the batch. */
void window_open(struct window *window, const struct map_input *input, kvc_client *client,
                 size_t parallel);
void window_close(struct window *window);

/* Whether another line could be sent at once. window_add takes ownership of the line. */
bool window_has_room(const struct window *window);
void window_add(struct window *window, struct line *line);

/* Sends what is due, and takes the events that have come. A status other than 0 ends the run. */
int window_advance(struct window *window);

/* When window_advance has work even without an event, by clock_ns; or INT64_MAX. */
int64_t window_due_ns(const struct window *window);

/* Removes and returns the first line if it is finished, or else NULL. The caller frees it. */
struct line *window_take(struct window *window);
