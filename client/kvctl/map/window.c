/*
 * Keeps the daemon's batch full without knowing its size: lines are sent until enough of them are
 * waiting in the daemon's queue. A longer queue would gain nothing, and priority ageing would let
 * it outrank other requests. After a `busy` error the limit drops to the number in flight, and then
 * doubles at intervals, like TCP's slow start.
 */
#include "client/kvctl/map/window.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "common/base/clock.h"

enum { LINES_MAX = 4096, HELD_BYTES_MAX = 32 << 20 };
enum { WAITING_MAX = 128, WAITING_BYTES_MAX = 64 << 10, WAITING_MIN = 2 };
enum { RETRY_NS = 200 * NS_PER_MS };

/* About what a token takes in an event, apart from its text. */
enum { TOKEN_BYTES = 64 };

void window_open(struct window *window, const struct map_input *input, kvc_client *client,
                 size_t parallel)
{
    /* By default, half of the user's request quota is left for their other commands. */
    size_t limit = MAX(int_of(kvc_value_get(kvc_greeting(client), "limits"), "requests"), 1);
    limit = parallel ? MIN(parallel, limit) : DIV_UP(limit, 2);
    *window = (struct window){input, client, .sent_max = limit, .n_allowed = limit};
    list_init(&window->lines);
    list_init(&window->unsent);
    list_init(&window->sent);
}

void window_close(struct window *window)
{
    list_for_each (struct line, line, &window->lines, link)
        line_free(line);
}

static int64_t now_ns(const struct window *window)
{
    return clock_ns() - window->stopped_ns;
}

static bool may_send(const struct window *window)
{
    return window->n_sent < window->n_allowed && window->n_waiting < WAITING_MAX &&
           (window->n_waiting < WAITING_MIN || window->waiting_bytes < WAITING_BYTES_MAX) &&
           !(kvc_poll_events(window->client) & POLLOUT);
}

bool window_has_room(const struct window *window)
{
    return window->n_lines < LINES_MAX && window->held_bytes < HELD_BYTES_MAX &&
           list_empty(&window->unsent) && may_send(window);
}

void window_add(struct window *window, struct line *line)
{
    list_insert_before(&window->lines, &line->link);
    if (!line->is_finished)
        list_insert_before(&window->unsent, &line->queue_link);
    window->n_lines++;
    window->held_bytes += line->held_bytes;
}

struct line *window_take(struct window *window)
{
    struct line *line = list_first(&window->lines, struct line, link);
    if (!line || !line->is_finished)
        return NULL;
    list_remove(&line->link);
    window->n_lines--;
    window->held_bytes -= line->held_bytes;
    return line;
}

/* A line's timeout starts at its first token, or when it becomes the oldest line in the window. */
static void start_clock(const struct window *window, struct line *line)
{
    int64_t ms = window->input->timeout_ms;
    if (ms && !line->deadline_ns)
        line->deadline_ns = now_ns(window) + MIN(ms, INT64_MAX / 2 / NS_PER_MS) * NS_PER_MS;
}

static void stop_waiting(struct window *window, struct line *line)
{
    if (line->has_begun)
        return;
    line->has_begun = true;
    window->n_waiting--;
    window->waiting_bytes -= line->held_bytes;
}

static void requeue(struct window *window, struct line *line)
{
    struct list *place = window->unsent.next;
    while (place != &window->unsent &&
           CONTAINER_OF(place, struct line, queue_link)->number < line->number)
        place = place->next;
    list_insert_before(place, &line->queue_link);
    window->n_allowed = MIN(window->n_allowed, window->n_sent);
    window->retry_ns = now_ns(window) + RETRY_NS;
}

static const char *code_of(const kvc_event *event)
{
    return string_of(kvc_event_value(event), "code");
}

/* Handles a rejected line. A probe tells an error in this line from one that all lines share. */
static int handle_rejection(struct window *window, struct line *line, const char *code,
                            const char *message)
{
    bool may_be_own = strcmp(code, "bad_request") == 0 || strcmp(code, "too_long") == 0;
    bool is_busy = strcmp(code, "busy") == 0;
    if (!is_busy && !(may_be_own && window->are_keys_accepted)) {
        CLEANUP(kvc_request_freep) kvc_request *probe = map_input_probe(window->input);
        CLEANUP(kvc_event_freep) kvc_event *last = NULL;
        int r = kvc_call(window->client, probe, NULL, NULL, &last);
        is_busy = strcmp(code_of(last), "busy") == 0;
        if (r < 0 && !is_busy)
            return connect_report(window->client, r, last);
        window->are_keys_accepted |= r >= 0;
    } else if (is_busy && !window->n_sent && !window->has_said_busy) {
        window->has_said_busy = true;
        output_note("waiting, as the daemon is busy: %s", message);
    }
    if (is_busy)
        requeue(window, line);
    else
        line_fail(line, code, message);
    return 0;
}

static int send_line(struct window *window, struct line *line)
{
    CLEANUP(kvc_request_freep) kvc_request *request = map_input_request(window->input, line);
    int64_t id = kvc_send(window->client, request);
    list_remove(&line->queue_link);
    if (id < 0) {
        struct error cause;
        error_format(&cause, "%s", kvc_error(window->client));
        return handle_rejection(window, line, id == -E2BIG ? "too_long" : "bad_request",
                                cause.message);
    }
    line->id = id;
    line->has_begun = line->is_cancelled = false;
    list_insert_before(&window->sent, &line->queue_link);
    window->n_sent++;
    window->n_waiting++;
    window->waiting_bytes += line->held_bytes;
    return 0;
}

static void store_result(struct window *window, struct line *line, kvc_event *done)
{
    size_t size = kvc_value_size(event_get(done, "text")) +
                  kvc_value_size(event_get(done, "reasoning")) +
                  kvc_value_size(event_get(done, "tokens")) * TOKEN_BYTES;
    line->held_bytes += size;
    window->held_bytes += size;
    line->done = done;
    line->is_finished = true;
}

static struct line *find_sent(const struct window *window, int64_t id)
{
    list_for_each (struct line, line, &window->sent, queue_link)
        if (line->id == id)
            return line;
    return NULL;
}

static int take_event(struct window *window, kvc_event **event)
{
    struct line *line = find_sent(window, kvc_event_id(*event));
    if (line && strcmp(kvc_event_name(*event), "token") == 0) {
        window->are_keys_accepted |= line->keys == window->input->keys;
        stop_waiting(window, line);
        start_clock(window, line);
    }
    if (!line || !kvc_event_is_final(*event))
        return 0;
    stop_waiting(window, line);
    list_remove(&line->queue_link);
    line->id = 0;
    window->n_sent--;
    if (*code_of(*event))
        return handle_rejection(window, line, code_of(*event),
                                string_of(kvc_event_value(*event), "message"));
    store_result(window, line, TAKE(*event));
    return 0;
}

static bool is_late(const struct line *line, int64_t now)
{
    return line->deadline_ns && line->deadline_ns <= now && !line->is_cancelled;
}

static void run_timers(struct window *window)
{
    int64_t now = now_ns(window);
    if (window->n_allowed < window->sent_max && window->retry_ns <= now) {
        window->n_allowed = MIN(2 * window->n_allowed + 1, window->sent_max);
        window->retry_ns = now + RETRY_NS;
    }
    if (!window->input->timeout_ms || list_empty(&window->lines))
        return;
    start_clock(window, list_first(&window->lines, struct line, link));
    list_for_each (struct line, line, &window->sent, queue_link) {
        if (!is_late(line, now))
            continue;
        CLEANUP(kvc_request_freep) kvc_request *cancel = kvc_request_new("cancel");
        kvc_request_add_int(cancel, "target", line->id);
        kvc_send(window->client, cancel);
        line->is_cancelled = true;
    }
    list_for_each (struct line, line, &window->unsent, queue_link) {
        if (line->deadline_ns && line->deadline_ns <= now) {
            list_remove(&line->queue_link);
            line_fail(line, "timeout", "timed out, as the daemon stayed busy");
        }
    }
}

int window_advance(struct window *window)
{
    for (int status = 0;;) {
        CLEANUP(kvc_event_freep) kvc_event *event = NULL;
        int r = kvc_next_event(window->client, &event);
        if (r < 0)
            return connect_report(window->client, r, NULL);
        if (r == 0)
            run_timers(window);
        struct line *next = list_first(&window->unsent, struct line, queue_link);
        if (r == 0 && !(next && may_send(window)))
            return 0;
        if ((status = r ? take_event(window, &event) : send_line(window, next)))
            return status;
    }
}

int64_t window_due_ns(const struct window *window)
{
    int64_t due = window->n_allowed < window->sent_max ? window->retry_ns : INT64_MAX;
    list_for_each (struct line, line, &window->sent, queue_link)
        if (is_late(line, due))
            due = line->deadline_ns;
    return due == INT64_MAX ? due : due + window->stopped_ns;
}
