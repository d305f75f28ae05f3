/* The log, for any thread. It goes to the journal if stderr is connected to that, and otherwise to
 * stderr. Prompts, replies and the names of sessions are never logged. */
#pragma once

#include <sys/types.h>

#include "common/base/macros.h"

void log_line(const char *format, ...) PRINTF(1, 2);
void log_error(const char *format, ...) PRINTF(1, 2);

/* log_error, in the form of a callback. */
void log_error_message(const char *message);

struct generation_record {
    const char *tenant;
    uid_t uid;
    const char *model;
    size_t n_prompt, n_output;
    const char *finish;
};

/* A structured entry for a finished generation. Without the journal it is dropped. */
void log_generation(const struct generation_record *record);
