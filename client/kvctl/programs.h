/* The other programs of this installation. */
#pragma once

/* Looks beside this program, and then where it was installed. The caller frees the path. */
char *programs_find_daemon(void);

/* Runs a helper in place of this program. It returns only on failure, with an exit status. */
int programs_become(const char *name, char **argv);
