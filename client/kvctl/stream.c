#include "client/kvctl/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

struct stream {
    struct stream_style style;
    bool can_draw, can_colour;
    bool in_progress, in_reasoning, in_line; /* what is unfinished on the screen */
};

static void finish_stderr_line(struct stream *stream)
{
    fputs(stream->in_progress ? "\r\033[K" : stream->in_reasoning ? "\n\n" : "", stderr);
    stream->in_progress = stream->in_reasoning = false;
}

static void show_progress(struct stream *stream, const kvc_event *event)
{
    if (!stream->can_draw)
        return;
    stream->in_progress = true;
    if (event_get(event, "position"))
        fprintf(stderr, "\r\033[Knumber %" PRId64 " in the queue",
                kvc_value_int(event_get(event, "position")));
    else
        fprintf(stderr, "\r\033[Kreading the prompt: %" PRId64 " of %" PRId64 " tokens",
                kvc_value_int(event_get(event, "computed_tokens")),
                kvc_value_int(event_get(event, "prompt_tokens")));
}

static int show_token(struct stream *stream, const kvc_event *event)
{
    const kvc_value *reasoning = event_get(event, "reasoning"), *answer = event_get(event, "text");
    if (stream->in_progress)
        finish_stderr_line(stream);
    if (stream->style.quiet)
        return 0;
    /* The colour is undone each time, so that no way of ending leaves the terminal dim. */
    if (kvc_value_size(reasoning)) {
        fprintf(stderr, stream->can_colour ? "\033[2m%s\033[0m" : "%s",
                kvc_value_string(reasoning));
        stream->in_reasoning = true;
    }
    size_t size = kvc_value_size(answer);
    if (size == 0)
        return 0;
    finish_stderr_line(stream);
    stream->in_line = kvc_value_string(answer)[size - 1] != '\n';
    return output_write(kvc_value_string(answer), size);
}

/* Watches stdout too, so that a reader who leaves during a long prompt ends the work. */
static int wait_event(kvc_client *client, kvc_event **event)
{
    struct pollfd watched[] = {{.fd = kvc_fd(client)}, {.fd = STDOUT_FILENO}};
    int r;
    while ((r = kvc_next_event(client, event)) == 0) {
        watched[0].events = kvc_poll_events(client);
        if (poll(watched, ARRAY_SIZE(watched), -1) > 0 && watched[1].revents)
            output_die_of_sigpipe();
        kvc_process(client);
    }
    return r;
}

int stream_generate(kvc_client *client, kvc_request *request, struct stream_style style,
                    kvc_event **done)
{
    struct stream stream = {style, output_can_draw(), .can_colour = output_can_colour()};
    CLEANUP(kvc_event_freep) kvc_event *event = NULL;
    int64_t id = kvc_send(client, request);
    int r = id < 0 ? (int)id : 0;
    while (r >= 0 && (r = wait_event(client, &event)) > 0 && !kvc_event_is_final(event)) {
        const char *name = kvc_event_name(event);
        if (strcmp(name, "queued") == 0 || strcmp(name, "progress") == 0)
            show_progress(&stream, event);
        else if (strcmp(name, "token") == 0 && show_token(&stream, event))
            return EXIT_FAILURE;
        kvc_event_free(TAKE(event));
    }

    finish_stderr_line(&stream);
    if (stream.in_line && style.end_of_line && output_string("\n"))
        return EXIT_FAILURE;
    if (strcmp(kvc_event_name(event), "done") != 0)
        return connect_report(client, r, event);
    *done = TAKE(event);
    return 0;
}
