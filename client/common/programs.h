/* Finding and running other programs: this installation's helpers, and system tools. */
#pragma once

#include "common/base/buf.h"

/* Finds kvserved beside this program, or else at its installed path. The caller frees. */
char *programs_find_daemon(void);

/* Execs a helper from libexec. Returns only on failure, with an exit status. */
int programs_exec(const char *name, char **argv);

/*
 * Runs a program and captures its stdout and stderr, without the final newline. Returns its exit
 * status, or -1 if it could not run.
 */
int programs_run(const char *const argv[], struct buf *out);
