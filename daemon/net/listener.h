/*
 * The listening sockets: those that systemd passes, or else one of the daemon's own.
 *
 * A daemon that binds its own socket holds a lock on PATH.lock. So a daemon that gets that lock may
 * remove any socket that an earlier one left behind.
 */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "common/wire/address.h"

/* A zeroed struct is closed. */
struct listener {
    char *path; /* of the first socket */
    struct event **sockets, *retry;
    int n_sockets;
    bool is_own; /* The daemon bound the socket itself. */
    int lock_fd;
    struct stat own_file;  /* of its own socket, as it was bound */
    struct event *changes; /* from inotify, on that file and the folders above it */

    void (*accepted)(void *context, int fd);
    void (*lost)(void *context); /* `path` no longer leads to its own socket. */
    void *context;
};

/* The callbacks and `context` must be set. `path` is used only if systemd passes no socket, and
 * NULL means the user's default socket. */
int listener_open(struct listener *listener, struct event_base *base, const char *path, mode_t mode,
                  struct error *error);

/* Lets another daemon start. Safe to repeat. The caller frees `path` afterwards. */
void listener_close(struct listener *listener);
