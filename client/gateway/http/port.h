/*
 * Who listens on a TCP port. A client sends its key to whichever process answers, so the gateway's
 * address must not be another user's.
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/types.h>

#include "common/base/error.h"

/* An IPv4 address is held in its IPv6-mapped form. */
struct endpoint {
    struct in6_addr host;
    uint16_t port;
};

struct endpoint port_endpoint(const struct sockaddr *address);

/* Whether a client that connects to `localhost` may reach this endpoint. */
bool port_serves_localhost(const struct endpoint *endpoint);

/*
 * Fails with -EPERM, naming the user, if another user listens where a client of `endpoint` could
 * connect. `own_fd` is our own socket, which systemd may have created, or -1.
 */
int port_check_owner(const struct endpoint *endpoint, int own_fd, struct error *error);
