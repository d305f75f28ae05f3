/* An output file that is replaced atomically, by rename, and that only its owner can read. */
#pragma once

#include "client/common/output.h"

struct destination {
    const char *name;
    int fd; /* -1 for stdout */
    char *path, *temporary;
};

/*
 * These return exit statuses. "-", a pipe or a device is written directly. Only one destination may
 * be open at a time.
 */
int destination_open(const char *name, struct destination *out);
int destination_write(struct destination *destination, const struct buf *bytes);
int destination_commit(struct destination *destination);

/* Without a commit, the old file is left untouched, as it is after a fatal signal. */
void destination_close(struct destination *destination);
