/*
 * kvctl map: a reply to each line of stdin, in order.
 *
 * Lines flow from input.h through window.h to output.h, in one poll loop. Writes to stdout block.
 * The socket goes unread meanwhile, so backpressure makes the daemon pause the work.
 */
#include <inttypes.h>
#include <limits.h>
#include <poll.h>

#include "client/kvctl/commands.h"
#include "client/kvctl/map/output.h"
#include "client/kvctl/map/window.h"
#include "common/base/clock.h"

/* Progress is redrawn SETTLE_NS after a result, so that a later filter can print first. */
enum { REDRAW_NS = 500 * NS_PER_MS, SETTLE_NS = 30 * NS_PER_MS };

static const struct usage usage = {
    "map",
    "[PROMPT]",
    "Prints a line for each line of stdin: the reply to the files, PROMPT and that line.",
    settings_flags,
    N_FLAGS,
    .omitted = GEN_FLAGS | PIN_FLAGS | TOOL_FLAGS | FLAG(FLAG_SESSION) | FLAG(FLAG_CONTINUE) |
               FLAG(FLAG_NO_STDIN),
    .reads_text = true};

struct map {
    struct map_input *input;
    struct window *window;
    struct map_output *output;
    int64_t draw_ns; /* INT64_MAX where no progress is shown */
};

static int write_results(struct map *map)
{
    int64_t start_ns = clock_ns();
    int status = 0;
    for (struct line *line; !status && (line = window_take(map->window)); line_free(line)) {
        status = map_output_write(map->output, line);
        if (map->draw_ns < INT64_MAX)
            map->draw_ns = MIN(map->draw_ns, start_ns + SETTLE_NS);
    }
    map->window->stopped_ns += clock_ns() - start_ns;
    return status;
}

/* Does all that can be done without waiting. */
static int work(struct map *map)
{
    for (;;) {
        size_t n_before = map->window->n_lines;
        int failure = window_advance(map->window), status = write_results(map);
        if (failure && !status && map->output->n_lines)
            output_note("stopped after line %" PRId64, map->output->n_lines);
        if (failure || status)
            return status ?: failure;
        struct line *line = window_has_room(map->window) ? map_input_next(map->input) : NULL;
        if (line)
            window_add(map->window, line);
        else if (map->window->n_lines == n_before)
            return 0;
    }
}

/* Returns the next redraw time. Nothing is drawn while idle, since the user may be typing. */
static int64_t show_progress(struct map *map)
{
    if (!map->window->n_lines)
        return INT64_MAX;
    if (map->draw_ns <= clock_ns()) {
        map_output_show_progress(map->output, map->input->is_exhausted ? map->input->n_lines : 0);
        map->draw_ns = clock_ns() + REDRAW_NS;
    }
    return map->draw_ns;
}

/* Also polls stdout, so that the work stops as soon as the reader exits. */
static void wait_for_work(struct map *map)
{
    kvc_client *client = map->window->client;
    bool wants_input = window_has_room(map->window) && !map->input->is_exhausted;
    struct pollfd watched[] = {
        {kvc_fd(client), kvc_poll_events(client), 0},
        {STDOUT_FILENO, 0, 0},
        {wants_input ? STDIN_FILENO : -1, POLLIN, 0},
    };
    int64_t draw_ns = show_progress(map), due_ns = window_due_ns(map->window);
    int64_t ms = (MIN(draw_ns, due_ns) - clock_ns()) / NS_PER_MS + 1;
    if (kvc_poll_timeout(client) >= 0)
        ms = MIN(ms, kvc_poll_timeout(client));
    if (poll(watched, ARRAY_SIZE(watched), ms > INT_MAX ? -1 : (int)MAX(ms, 0)) < 0)
        return;
    if (watched[1].revents)
        output_die_of_sigpipe();
    if (watched[2].revents)
        text_stream_read(&map->input->stream);
    kvc_process(client);
}

static int run(const struct cli *cli, struct map_input *input, kvc_client *client, size_t parallel)
{
    CLEANUP(window_close) struct window window;
    window_open(&window, input, client, parallel);
    CLEANUP(map_output_free)
    struct map_output output = {cli, isatty(STDOUT_FILENO), .start_ns = clock_ns()};
    struct map map = {input, &window, &output, output_can_draw() ? 0 : INT64_MAX};
    int status;
    while (!(status = work(&map)) && (window.n_lines || !input->is_exhausted))
        wait_for_work(&map);
    return status ?: map_output_finish(&output) ?: input->stream.status;
}

int map_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    size_t report = cli_value(&cli, FLAG_LOGPROBS) ? FLAG_LOGPROBS : FLAG_EXPLAIN;
    if (cli_value(&cli, report) && !cli.json)
        return cli_refuse(&cli, report, "it needs --json, to say which line it is about");

    CLEANUP(map_input_close) struct map_input input = {0};
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    int64_t parallel = 0;
    if ((status = cli_integer(&cli, FLAG_PARALLEL, 1, INT32_MAX, &parallel)) ||
        (status = map_input_open(&cli, &input)) ||
        (status = connect_daemon_within(&cli, input.timeout_ms, &client)))
        return status;
    if (isatty(STDIN_FILENO))
        output_aside("type a line to have it answered; Ctrl-D ends");
    return run(&cli, &input, client, parallel);
}
