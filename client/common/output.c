#include "client/common/output.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/file.h"
#include "common/base/utf8.h"

static bool shows_progress;

void output_die_of_sigpipe(void)
{
    signal(SIGPIPE, SIG_DFL);
    raise(SIGPIPE);
    _exit(128 + SIGPIPE); /* Reached only if SIGPIPE is blocked. */
}

int output_write(const char *bytes, size_t size)
{
    output_end_progress();
    int r = file_write_all(STDOUT_FILENO, bytes, size);
    if (r == -EPIPE)
        output_die_of_sigpipe();
    return r < 0 ? output_fail(EXIT_FAILURE, "cannot write the output: %s", strerror(-r)) : 0;
}

int output_string(const char *text)
{
    return output_write(text, strlen(text));
}

int output_buf(const struct buf *text)
{
    return output_write(text->data, text->size);
}

PRINTF(2, 0)
static void print_line(const char *start, const char *format, va_list args, const char *end)
{
    char text[4096];
    vsnprintf(text, sizeof text, format, args);
    CLEANUP(buf_free) struct buf line = {0};
    output_escape(&line, text, strlen(text), OUTPUT_LINES);
    output_end_progress();
    fprintf(stderr, "%s%s%s", start, buf_string(&line), end);
}

void output_note(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line("kvctl: ", format, args, "\n");
    va_end(args);
}

void output_aside(const char *format, ...)
{
    bool dim = output_can_colour();
    va_list args;
    va_start(args, format);
    print_line(dim ? "\033[2m" : "", format, args, dim ? "\033[0m\n" : "\n");
    va_end(args);
}

void output_progress(const char *format, ...)
{
    if (!output_can_draw())
        return;
    va_list args;
    va_start(args, format);
    print_line("", format, args, "");
    va_end(args);
    shows_progress = true;
}

void output_end_progress(void)
{
    if (shows_progress)
        fputs("\r\033[K", stderr);
    shows_progress = false;
}

void output_escape(struct buf *out, const char *text, size_t size, enum output_form form)
{
    static const char named[] = "\t\n\r", names[] = "tnr";
    for (size_t at = 0, length; at < size; at += length) {
        int32_t code;
        length = utf8_decode(text + at, size - at, &code);
        bool is_layout =
            code == '\t' || code == '\n' || (code == '\r' && at + 1 < size && text[at + 1] == '\n');
        if ((code >= ' ' && code < 0x7f) || code >= 0xa0 || (is_layout && form == OUTPUT_LINES))
            buf_add(out, text + at, length);
        else if (code > 0 && strchr(named, code))
            buf_printf(out, "\\%c", names[strchr(named, code) - named]);
        else
            buf_printf(out, "\\x%02x", code < 0 ? (unsigned char)text[at] : code);
    }
}

struct duration_text output_duration(int64_t ms)
{
    struct duration_text out;
    int64_t s = ms / 1000, m = s / 60, h = m / 60;
    if (s < 10)
        snprintf(out.text, sizeof out.text, "%.1fs", (double)ms / 1e3);
    else if (m == 0)
        snprintf(out.text, sizeof out.text, "%" PRId64 "s", s);
    else if (h == 0)
        snprintf(out.text, sizeof out.text, "%" PRId64 "m%02" PRId64 "s", m, s % 60);
    else if (h < 24)
        snprintf(out.text, sizeof out.text, "%" PRId64 "h%02" PRId64 "m", h, m % 60);
    else
        snprintf(out.text, sizeof out.text, "%" PRId64 "d%02" PRId64 "h", h / 24, h % 24);
    return out;
}

bool output_can_draw(void)
{
    return isatty(STDERR_FILENO) && strcmp(file_env("TERM") ?: "", "dumb") != 0;
}

bool output_can_colour(void)
{
    return output_can_draw() && !file_env("NO_COLOR");
}
