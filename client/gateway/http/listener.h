/* The TCP socket that the gateway listens on. */
#pragma once

#include <netdb.h>
#include <stdbool.h>

#include "common/base/error.h"

struct listener {
    char host[NI_MAXHOST], port[NI_MAXSERV]; /* numeric after listener_open */
    int fd;
    int reserved_fd; /* holds the port on the loopback address of the other IP version, or -1 */
    bool is_loopback;
};

/* Reads HOST:PORT, [IPV6]:PORT or PORT. Without a host it is the loopback address. */
int listener_parse(const char *text, struct listener *out, struct error *error);

/* Fails if another user listens at the address (port.h). */
int listener_check_owner(const struct listener *listener, struct error *error);

/*
 * Takes the socket that systemd passed, or else listens at the address. Fails if a client could
 * reach another user's socket instead. The caller owns `fd`; `reserved_fd` stays open until exit.
 */
int listener_open(struct listener *listener, struct error *error);

/* The caller frees. */
char *listener_url(const struct listener *listener);
