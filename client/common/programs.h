/* Other programs: those of this installation, and the system's. */
#pragma once

#include "common/base/buf.h"

/* Looks beside this program, and then where it was installed. The caller frees the path. */
char *programs_find_daemon(void);

/* Runs a helper in place of this program. It returns only on failure, with an exit status. */
int programs_become(const char *name, char **argv);

/* Gives a program's exit status, or -1 if it could not run, and its output less a last newline. */
int programs_run(const char *const argv[], struct buf *out);
