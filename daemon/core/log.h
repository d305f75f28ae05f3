/* The log, from any thread: the journal where stderr leads to it, and else lines on stderr.
 * Prompts, replies and the names of sessions never go there. */
#pragma once

#include <sys/types.h>

#include "common/base/macros.h"

void log_line(const char *format, ...) PRINTF(1, 2);
void log_error(const char *format, ...) PRINTF(1, 2);

struct generation_record {
    const char *tenant;
    uid_t uid;
    const char *model;
    size_t n_prompt, n_output;
    const char *finish;
};

/* Only the journal takes these. */
void log_generation(const struct generation_record *it);
