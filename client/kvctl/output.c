#include "client/kvctl/output.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"

void output_die_of_sigpipe(void)
{
    signal(SIGPIPE, SIG_DFL);
    raise(SIGPIPE);
    _exit(128 + SIGPIPE); /* It is blocked. */
}

int output_write(const char *bytes, size_t size)
{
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

void output_note(const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "kvctl: %s\n", text);
}

bool output_can_draw(void)
{
    return isatty(STDERR_FILENO) && strcmp(file_env("TERM") ?: "", "dumb") != 0;
}

bool output_can_colour(void)
{
    return output_can_draw() && !file_env("NO_COLOR");
}
