/* The other programs of this installation. */
#pragma once

/* Looks beside kvctl, and then where it was installed. The caller frees the path. */
char *programs_find_daemon(void);
char *programs_find_helper(const char *name);
