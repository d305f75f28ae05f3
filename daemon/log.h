/* The log: whole lines on stderr, from any thread. Prompts and replies never go there. */
#pragma once

#include "base/macros.h"

void log_line(const char *format, ...) PRINTF(1, 2);
