#include "client/common/stream.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>

#include "common/base/clock.h"

struct stream {
    struct stream_style style;
    kvc_client *client;
    int64_t id, start_ns;
    bool can_colour, on_terminal;
    bool in_reasoning, in_line; /* what is unfinished on the screen */
};

static void finish_reasoning(struct stream *stream)
{
    if (stream->in_reasoning)
        fputs("\n\n", stderr);
    stream->in_reasoning = false;
}

/* The colour is reset after every piece, so that no exit leaves the terminal dim. */
static void show_reasoning(struct stream *stream, const char *text, size_t size)
{
    CLEANUP(buf_free) struct buf safe = {0};
    output_escape(&safe, text, size, OUTPUT_LINES);
    fprintf(stderr, stream->can_colour ? "\033[2m%s\033[0m" : "%s", buf_string(&safe));
    stream->in_reasoning = true;
}

static int show_answer(struct stream *stream, const char *text, size_t size)
{
    finish_reasoning(stream);
    stream->in_line = text[size - 1] != '\n';
    if (!stream->on_terminal)
        return output_write(text, size);
    CLEANUP(buf_free) struct buf safe = {0};
    output_escape(&safe, text, size, OUTPUT_LINES);
    return output_buf(&safe);
}

static int show_event(struct stream *stream, const kvc_event *event)
{
    if (strcmp(kvc_event_name(event), "token") != 0)
        return stream->in_line || stream->in_reasoning ? 0 : connect_show_progress(event, NULL);
    output_end_progress();
    if (stream->style.quiet)
        return 0;
    const kvc_value *reasoning = event_get(event, "reasoning"), *answer = event_get(event, "text");
    if (kvc_value_size(reasoning))
        show_reasoning(stream, kvc_value_string(reasoning), kvc_value_size(reasoning));
    size_t size = kvc_value_size(answer);
    return size ? show_answer(stream, kvc_value_string(answer), size) : 0;
}

static void cancel(const struct stream *stream)
{
    struct signalfd_siginfo signal;
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("cancel");
    kvc_request_add_int(request, "target", stream->id);
    if (read(stream->style.interrupts, &signal, sizeof signal) > 0)
        kvc_send(stream->client, request);
}

/*
 * The daemon enforces --timeout itself. Once that has passed, the liveness timeout drops to its
 * minimum, since a healthy daemon would already have answered.
 */
static int poll_timeout_ms(const struct stream *stream)
{
    int64_t left_ms = stream->style.timeout_ms - (clock_ns() - stream->start_ns) / NS_PER_MS;
    if (stream->style.timeout_ms && left_ms <= 0)
        kvc_set_timeout(stream->client, CONNECT_LIVENESS_MIN_MS);
    int due_ms = kvc_poll_timeout(stream->client);
    return left_ms > 0 ? (int)MIN(due_ms, left_ms) : due_ms;
}

/* Also polls stdout, so that a reader that exits during prefill cancels the request. */
static void wait_for_daemon(const struct stream *stream)
{
    struct pollfd watched[] = {
        {kvc_fd(stream->client), kvc_poll_events(stream->client), 0},
        {STDOUT_FILENO, 0, 0},
        {stream->style.interrupts, POLLIN, 0},
    };
    if (poll(watched, ARRAY_SIZE(watched), poll_timeout_ms(stream)) > 0 && watched[1].revents)
        output_die_of_sigpipe();
    if (watched[2].revents)
        cancel(stream);
    kvc_process(stream->client);
}

static int next_event(const struct stream *stream, kvc_event **event)
{
    int r;
    while ((r = kvc_next_event(stream->client, event)) >= 0 && kvc_event_id(*event) != stream->id) {
        if (r == 0)
            wait_for_daemon(stream);
        kvc_event_free(*event);
    }
    return r;
}

int stream_generate(kvc_client *client, kvc_request *request, struct stream_style style,
                    kvc_event **done)
{
    struct stream stream = {style,
                            client,
                            kvc_send(client, request),
                            clock_ns(),
                            output_can_colour(),
                            .on_terminal = isatty(STDOUT_FILENO)};
    CLEANUP(kvc_event_freep) kvc_event *event = NULL;
    int r = stream.id < 0 ? (int)stream.id : 0;
    while (r >= 0 && (r = next_event(&stream, &event)) > 0 && !kvc_event_is_final(event)) {
        if (show_event(&stream, event))
            return EXIT_FAILURE;
        kvc_event_free(TAKE(event));
    }

    kvc_set_timeout(client, connect_liveness_ms(style.timeout_ms));
    finish_reasoning(&stream);
    if (stream.in_line && style.end_of_line && output_string("\n"))
        return EXIT_FAILURE;
    int status = connect_report(client, r, event);
    if (!status)
        *done = TAKE(event);
    return status;
}
