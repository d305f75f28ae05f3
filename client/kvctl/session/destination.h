/* Output that replaces a file whole or not at all, and that only its owner can read. */
#pragma once

#include "client/common/output.h"

struct destination {
    const char *name;
    int fd; /* -1 for stdout */
    char *path, *temporary;
};

/* These return exit statuses. "-", a pipe or a device is just written to. One is open at a time. */
int destination_open(const char *name, struct destination *out);
int destination_write(struct destination *destination, const struct buf *bytes);
int destination_commit(struct destination *destination);

/* Before a commit, this leaves the file as it was. So does a signal. */
void destination_close(struct destination *destination);
