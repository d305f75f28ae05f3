#include "client/pull/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/base/buf.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/units.h"

enum { REDRAW_NS = 100 * NS_PER_MS, RATE_WINDOW_S = 5 };
enum { NAME_COLUMNS = 32, NUMBERS_COLUMNS = 40, BAR_COLUMNS_MIN = 8, BAR_COLUMNS_MAX = 40 };

struct progress progress_make(bool quiet)
{
    bool terminal = isatty(STDERR_FILENO) && strcmp(file_env("TERM") ?: "", "dumb") != 0;
    return (struct progress){
        .style = quiet      ? PROGRESS_QUIET
                 : terminal ? PROGRESS_BAR
                            : PROGRESS_LINES,
        .colour = terminal && !file_env("NO_COLOR"),
    };
}

/* One less than the width: a line that wraps cannot be drawn over. */
static int usable_columns(void)
{
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    return (window.ws_col ?: 80) - 1;
}

static void describe(const struct progress *progress, double fraction, struct buf *out)
{
    buf_printf(out, " %3d%% of %-8s", (int)(100 * fraction), units_size(progress->size).text);
    if (progress->bytes_per_s >= 1 && progress->done < progress->size) {
        long left_s =
            (long)MIN((double)(progress->size - progress->done) / progress->bytes_per_s, 1e6);
        buf_printf(out, " %8s/s %2ld:%02ld left", units_size((uint64_t)progress->bytes_per_s).text,
                   left_s / 60, left_s % 60);
    }
}

static void draw(struct progress *progress)
{
    double fraction = progress->size ? (double)progress->done / (double)progress->size : 1;
    CLEANUP(buf_free) struct buf numbers = {0}, line = {0};
    describe(progress, fraction, &numbers);

    /* On a narrow terminal the name shrinks first, then the bar, then the numbers. */
    int n_columns = usable_columns(), n_spare = MAX(n_columns - NUMBERS_COLUMNS, 0);
    int n_name = MIN(NAME_COLUMNS, n_spare * 2 / 3);
    int n_bar = MIN(n_spare - n_name - 3, BAR_COLUMNS_MAX), n_used = n_name;
    int n_cut = MAX((int)strlen(progress->name) - n_name, 0); /* Shards differ at the end. */
    buf_printf(&line, "\r%-*s", n_name, progress->name + n_cut);
    if (n_bar >= BAR_COLUMNS_MIN) {
        buf_printf(&line, " [%s", progress->colour ? "\033[32m" : "");
        for (int i = 0; i < n_bar; i++)
            buf_add_string(&line, i < (int)(fraction * n_bar) ? "=" : " ");
        buf_printf(&line, "%s]", progress->colour ? "\033[m" : "");
        n_used += n_bar + 3;
    }
    buf_printf(&line, "%-*.*s", n_columns - n_used, n_columns - n_used, numbers.data);
    fputs(line.data, stderr);
    progress->n_columns_drawn = n_columns;
}

static void sample_rate(struct progress *progress, int64_t now_ns)
{
    double seconds = (double)(now_ns - progress->sampled_ns) / NS_PER_S;
    if (progress->done >= progress->sampled) { /* Otherwise the download has restarted. */
        double rate = (double)(progress->done - progress->sampled) / seconds;
        /*
         * A plain mean at first, so that a slow first byte fades quickly; then an exponential one.
         */
        progress->window_s = MIN(progress->window_s + seconds, RATE_WINDOW_S);
        double weight = MIN(seconds / progress->window_s, 1);
        progress->bytes_per_s += weight * (rate - progress->bytes_per_s);
    }
    progress->sampled = progress->done;
    progress->sampled_ns = now_ns;
}

void progress_begin(struct progress *progress, const char *name, uint64_t size, uint64_t done)
{
    progress->name = name;
    progress->size = size;
    progress->done = progress->sampled = done;
    progress->sampled_ns = clock_ns();
    progress->bytes_per_s = progress->window_s = 0;
    if (progress->style == PROGRESS_BAR)
        draw(progress);
    else if (done)
        progress_note(progress, "resuming %s (%s) at %s", name, units_size(size).text,
                      units_size(done).text);
    else
        progress_note(progress, "fetching %s (%s)", name, units_size(size).text);
}

void progress_update(struct progress *progress, uint64_t done)
{
    progress->done = done;
    int64_t now_ns = clock_ns();
    if (progress->style != PROGRESS_BAR || now_ns - progress->sampled_ns < REDRAW_NS)
        return;
    sample_rate(progress, now_ns);
    draw(progress);
}

void progress_end(struct progress *progress)
{
    if (progress->style != PROGRESS_BAR)
        return;
    draw(progress);
    fputc('\n', stderr);
    progress->n_columns_drawn = 0;
}

void progress_note(struct progress *progress, const char *format, ...)
{
    if (progress->style == PROGRESS_QUIET)
        return;
    if (progress->n_columns_drawn)
        fprintf(stderr, "\r%*s\r", progress->n_columns_drawn, "");
    progress->n_columns_drawn = 0;

    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "kvctl: %s\n", text);
}
