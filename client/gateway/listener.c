#include "client/gateway/listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"

/* Or the kernel would take megabytes for a client that has stopped reading, before we knew. */
enum { UNSENT_BYTES = 64 << 10 };

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

int listener_parse(const char *text, struct listener *out, struct error *error)
{
    const char *colon = strrchr(text, ':'), *host = text;
    size_t size = colon ? colon - text : 0;
    bool is_bracketed = size > 2 && text[0] == '[' && text[size - 1] == ']';
    if (is_bracketed)
        host++, size -= 2;
    int64_t port;
    if (units_parse_integer(colon ? colon + 1 : text, 0, UINT16_MAX, &port, error) < 0 ||
        size >= sizeof out->host || (!is_bracketed && memchr(host, ':', size)))
        return error_set(error, EINVAL,
                         "'%s' is not HOST:PORT, [IPV6]:PORT or PORT, with a port up to %d", text,
                         UINT16_MAX);
    *out = (struct listener){.host = "127.0.0.1", .fd = -1};
    if (size)
        snprintf(out->host, sizeof out->host, "%.*s", (int)size, host);
    snprintf(out->port, sizeof out->port, "%d", (int)port);
    return 0;
}

/* Connections inherit the options. */
static int listen_at(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_BYTES}, sizeof(int));
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int r = -errno;
    close(fd);
    return r;
}

int listener_open(struct listener *listener, struct error *error)
{
    CLEANUP(freeaddrinfop) struct addrinfo *found = NULL;
    int r = getaddrinfo(listener->host, listener->port,
                        &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (r)
        return error_set(error, EINVAL, "cannot find %s: %s", listener->host, gai_strerror(r));
    /* A port that is taken is not tried at the name's next address, where clients might not look.
     */
    r = -EADDRNOTAVAIL;
    for (const struct addrinfo *it = found; it && r < 0 && r != -EADDRINUSE; it = it->ai_next)
        r = listen_at(it);
    if (r < 0)
        return error_set(error, -r, "cannot listen on port %s of %s: %s; see --listen",
                         listener->port, listener->host, strerror(-r));
    listener->fd = r;

    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    if (getsockname(listener->fd, (struct sockaddr *)&address, &size) < 0 ||
        getnameinfo((struct sockaddr *)&address, size, listener->host, sizeof listener->host,
                    listener->port, sizeof listener->port, NI_NUMERICHOST | NI_NUMERICSERV))
        return error_errno(error, "cannot tell where the socket listens");
    listener->is_loopback =
        strncmp(listener->host, "127.", strlen("127.")) == 0 || strcmp(listener->host, "::1") == 0;
    return 0;
}

char *listener_url(const struct listener *listener)
{
    return strchr(listener->host, ':') ? xasprintf("http://[%s]:%s", listener->host, listener->port)
                                       : xasprintf("http://%s:%s", listener->host, listener->port);
}
