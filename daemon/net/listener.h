/*
 * The listening sockets: those that systemd passes, or else one of the daemon's own.
 *
 * A lock beside its own, PATH.lock, says that a daemon is alive there, so one that finds the lock
 * free may remove whatever socket an earlier one left behind.
 */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "common/wire/address.h"

/* A zeroed struct is closed. */
struct listener {
    char *path; /* of the first */
    struct event **sockets, *retry;
    int n_sockets;
    bool is_own;
    int lock_fd;
    struct stat own_file;  /* of its own socket, as it was bound */
    struct event *changes; /* from inotify, on that file and the folders above it */

    void (*accepted)(void *context, int fd);
    void (*lost)(void *context); /* `path` no longer leads to its own socket. */
    void *context;
};

/* The callbacks and `context` must be set. For a NULL path, its own is the user's own socket. */
int listener_open(struct listener *listener, struct event_base *base, const char *path, mode_t mode,
                  struct error *error);

/* Lets a successor start. Safe to repeat. It leaves `path`, for the caller to free. */
void listener_close(struct listener *listener);
