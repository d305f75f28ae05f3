/*
 * The listening socket's file. A lock beside it, PATH.lock, says that a daemon is alive there, so
 * one that finds the lock free may remove whatever socket an earlier one left behind.
 */
#pragma once

#include "wire/address.h"

struct listener {
    struct sockaddr_un address;
    int fd, lock_fd;
};

/* Listens, with mode 0600, at `path` or for NULL at the user's own socket. */
int listener_open(const char *path, struct listener *out, struct error *error);

/* Removes the socket and lets a successor start. Safe to repeat. */
void listener_close(struct listener *listener);
