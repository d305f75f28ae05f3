#include "client/top/live.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>

#include "client/top/screen.h"
#include "common/base/clock.h"

/* `status` may wait for one engine step. A reply slower than this puts a notice on screen. */
static const int64_t slow_reply_ns = 2LL * NS_PER_S;

struct live {
    kvc_client *client;
    int signals, keys; /* descriptors, or -1 */
    int64_t interval_ns;
    int64_t due_ns; /* when the next `status` is due, or when the pending one counts as slow */
    bool is_pending, is_over;
    int ending_signal;
    kvc_event *status;
    struct view view;
    struct buf notice;
};

static void set_notice(struct live *live, const char *text)
{
    buf_truncate(&live->notice, 0);
    output_escape(&live->notice, text, strlen(text), OUTPUT_ONE_LINE);
}

static void request_status_if_due(struct live *live)
{
    if (clock_ns() < live->due_ns)
        return;
    if (live->is_pending) {
        set_notice(live, "waiting for the daemon to answer");
    } else {
        CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("status");
        kvc_send(live->client, request); /* A failure shows in place of the next event. */
    }
    live->is_pending = true;
    live->due_ns = clock_ns() + slow_reply_ns;
}

/* An error, such as `busy`, leaves the previous numbers on the screen. */
static int read_events(struct live *live)
{
    int r;
    for (kvc_event *event; (r = kvc_next_event(live->client, &event)) > 0; kvc_event_free(event)) {
        if (!kvc_event_is_final(event))
            continue;
        live->is_pending = false;
        live->due_ns = clock_ns() + live->interval_ns;
        set_notice(live, string_of(kvc_event_value(event), "message"));
        if (strcmp(kvc_event_name(event), "done") != 0)
            continue;
        view_fill(&live->view,
                  (struct period){kvc_event_value(live->status), kvc_event_value(event)});
        kvc_event_free(live->status);
        live->status = TAKE(event);
    }
    return r;
}

static void take_signal(struct live *live)
{
    struct signalfd_siginfo info;
    if (read(live->signals, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo == SIGWINCH) {
        screen_resize();
    } else {
        live->ending_signal = (int)info.ssi_signo;
        live->is_over = true;
    }
}

static void wait_for_input(struct live *live)
{
    struct pollfd watched[] = {
        {kvc_fd(live->client), kvc_poll_events(live->client), 0},
        {live->signals, POLLIN, 0},
        {live->keys, POLLIN, 0},
        {STDOUT_FILENO, 0, 0},
    };
    poll(watched, ARRAY_SIZE(watched), (int)DIV_UP(MAX(live->due_ns - clock_ns(), 0), NS_PER_MS));
    if (watched[1].revents)
        take_signal(live);
    if ((watched[2].revents && screen_wants_to_quit()) ||
        (watched[2].revents | watched[3].revents) & (POLLHUP | POLLERR))
        live->is_over = true;
    kvc_process(live->client);
}

int live_run(kvc_client *client, int64_t interval_ms)
{
    sigset_t caught, usual;
    sigemptyset(&caught);
    sigaddset(&caught, SIGINT);
    sigaddset(&caught, SIGTERM);
    sigaddset(&caught, SIGWINCH);
    CLEANUP(closep) int signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    sigprocmask(SIG_BLOCK, signals >= 0 ? &caught : NULL, &usual);

    struct live live = {client, signals, isatty(STDIN_FILENO) ? STDIN_FILENO : -1,
                        .interval_ns = interval_ms * NS_PER_MS};
    int r = 0;
    while (!live.is_over && (r = read_events(&live)) >= 0) {
        request_status_if_due(&live);
        screen_draw(&live.view, buf_string(&live.notice));
        wait_for_input(&live);
    }
    screen_close();
    kvc_event_free(live.status);
    view_free(&live.view);
    buf_free(&live.notice);

    if (live.ending_signal) {
        signal(live.ending_signal, SIG_DFL); /* ncurses has a handler of its own. */
        raise(live.ending_signal);
    }
    sigprocmask(SIG_SETMASK, &usual, NULL);
    return connect_report(client, r, NULL);
}
