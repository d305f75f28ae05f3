/* The TCP socket that the gateway listens on. */
#pragma once

#include <netdb.h>
#include <stdbool.h>

#include "base/error.h"

struct listener {
    char host[NI_MAXHOST], port[NI_MAXSERV]; /* once it is open, as numbers */
    int fd;
    bool is_loopback;
};

/* Reads HOST:PORT, [IPV6]:PORT or PORT. Without a host it is the loopback address. */
int listener_parse(const char *text, struct listener *out, struct error *error);

int listener_open(struct listener *listener, struct error *error);

/* The caller frees. */
char *listener_url(const struct listener *listener);
