/*
 * Stdout, stderr and exit statuses. Throughout kvctl, a function that returns a nonzero exit status
 * has already printed the error.
 */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"

enum { EXIT_USAGE = 2, EXIT_NO_DAEMON = 69, EXIT_BUSY = 75 };

/* Unbuffered writes to stdout. If the reader has gone, kvctl dies of SIGPIPE. */
int output_write(const char *bytes, size_t size);
int output_string(const char *text);
int output_buf(const struct buf *text);

_Noreturn void output_die_of_sigpipe(void);

/* A line on stderr, after "kvctl: ". */
void output_note(const char *format, ...) PRINTF(1, 2);
#define output_fail(status, ...) (output_note(__VA_ARGS__), (status))

/* A line on stderr, dimmed if colour is on. */
void output_aside(const char *format, ...) PRINTF(1, 2);

/* On a terminal, a line on stderr that the next output of any kind replaces. */
void output_progress(const char *format, ...) PRINTF(1, 2);
void output_end_progress(void);

/*
 * Appends UTF-8 text with control characters escaped as in C, which prevents terminal escape
 * injection. OUTPUT_LINES keeps line breaks and tabs; OUTPUT_ONE_LINE escapes them too.
 */
enum output_form { OUTPUT_LINES, OUTPUT_ONE_LINE };
void output_escape(struct buf *out, const char *text, size_t size, enum output_form form);

/* "0.4s", "12s", "3m05s", "2h10m" or "4d03h". Returned by value, for use in printf. */
struct duration_text {
    char text[32];
};
struct duration_text output_duration(int64_t ms);

/* "s", or "" for 1. */
static inline const char *plural(int64_t n)
{
    return n == 1 ? "" : "s";
}

/* Whether stderr is a terminal that can redraw a line, and whether it may also get colour. */
bool output_can_draw(void);
bool output_can_colour(void);
