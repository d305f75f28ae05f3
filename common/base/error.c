#include "common/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/utf8.h"

/* Writes "format: cause". Invalid UTF-8, from a path or from truncation, becomes '?'. */
PRINTF(3, 0)
static void compose(struct error *error, const char *cause, const char *format, va_list args)
{
    struct error out;
    vsnprintf(out.message, sizeof out.message, format, args);
    size_t size = strlen(out.message);
    if (cause) {
        snprintf(out.message + size, sizeof out.message - size, ": %s", cause);
        size = strlen(out.message);
    }
    for (size_t at = 0; (at += utf8_valid_prefix(out.message + at, size - at)) < size;)
        out.message[at] = '?';
    *error = out;
}

void error_format(struct error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(error, NULL, format, args);
    va_end(args);
}

void error_prepend(struct error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(error, error->message, format, args);
    va_end(args);
}

int error_format_errno(struct error *error, const char *format, ...)
{
    int code = errno ? errno : EIO;
    char text[128];
    va_list args;
    va_start(args, format);
    compose(error, strerror_r(code, text, sizeof text), format, args);
    va_end(args);
    return -code;
}
