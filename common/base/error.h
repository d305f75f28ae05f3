/*
 * Errors: a negative errno for the program, and a message for people.
 *
 * A function that can fail on input takes a `struct error *` last, and fills it exactly when it
 * returns a negative value. The message names the cause and, where there is one, the fix. It starts
 * in lower case, has no full stop, and is always valid UTF-8.
 */
#pragma once

#include "common/base/macros.h"

struct error {
    char message[768];
};

void error_format(struct error *error, const char *format, ...) PRINTF(2, 3);
void error_prepend(struct error *error, const char *format, ...) PRINTF(2, 3);
int error_format_errno(struct error *error, const char *format, ...) PRINTF(2, 3);

/* These are macros so that compilers and analysers see that the result is negative. */

/* Sets the message, and evaluates to -code. */
#define error_set(error, code, ...) (error_format(error, __VA_ARGS__), -(code))

/* Puts "context: " before the message, and evaluates to `result`. */
#define error_wrap(error, result, ...)     \
    ({                                     \
        int wrapped_ = (result);           \
        error_prepend(error, __VA_ARGS__); \
        wrapped_;                          \
    })

/* Sets the message to "context: strerror(errno)", and evaluates to -errno. */
#define error_errno(error, ...)                               \
    ({                                                        \
        int result_ = error_format_errno(error, __VA_ARGS__); \
        result_ < 0 ? result_ : -1;                           \
    })
