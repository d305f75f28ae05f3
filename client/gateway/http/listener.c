#include "client/gateway/http/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "client/gateway/http/port.h"
#include "common/base/alloc.h"
#include "common/base/units.h"

/* TCP_NOTSENT_LOWAT. Without it the kernel buffers megabytes, which hides a stalled reader. */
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
    *out = (struct listener){.host = "127.0.0.1", .fd = -1, .reserved_fd = -1};
    if (size)
        snprintf(out->host, sizeof out->host, "%.*s", (int)size, host);
    snprintf(out->port, sizeof out->port, "%d", (int)port);
    return 0;
}

static int resolve(const struct listener *listener, struct addrinfo **out, struct error *error)
{
    int r = getaddrinfo(listener->host, listener->port,
                        &(struct addrinfo){.ai_socktype = SOCK_STREAM}, out);
    return r ? error_set(error, EINVAL, "cannot find %s: %s", listener->host, gai_strerror(r)) : 0;
}

int listener_check_owner(const struct listener *listener, struct error *error)
{
    CLEANUP(freeaddrinfop) struct addrinfo *found = NULL;
    int r = resolve(listener, &found, error);
    for (const struct addrinfo *it = found; it && r == 0; it = it->ai_next) {
        struct endpoint endpoint = port_endpoint(it->ai_addr);
        r = port_check_owner(&endpoint, listener->fd, error);
    }
    return r;
}

/* Returns the socket, or a negative errno. */
static int bind_to(const struct sockaddr *address, socklen_t size)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, address, size) == 0)
        return fd;
    int r = -errno;
    close(fd);
    return r;
}

/* Returns the socket, or a negative errno. */
static int listen_at(const struct addrinfo *address)
{
    int fd = bind_to(address->ai_addr, address->ai_addrlen);
    if (fd < 0 || listen(fd, SOMAXCONN) == 0)
        return fd;
    int r = -errno;
    close(fd);
    return r;
}

/* Returns the socket. */
static int make_socket(const struct listener *listener, struct error *error)
{
    CLEANUP(freeaddrinfop) struct addrinfo *found = NULL;
    int r = resolve(listener, &found, error);
    if (r < 0)
        return r;
    /* After EADDRINUSE the host's other addresses are not tried: clients might not use them. */
    r = -EADDRNOTAVAIL;
    for (const struct addrinfo *it = found; it && r < 0 && r != -EADDRINUSE; it = it->ai_next)
        r = listen_at(it);
    if (r == -EADDRINUSE && listener_check_owner(listener, error) == -EPERM)
        return -EPERM;
    if (r < 0)
        return error_set(error, -r, "cannot listen on port %s of %s: %s; see --listen",
                         listener->port, listener->host, strerror(-r));
    return r;
}

/* Returns the socket. Unsets LISTEN_FDS and its kin, so that no daemon inherits them. */
static int take_or_make_socket(const struct listener *listener, struct error *error)
{
    int n_passed = sd_listen_fds(true);
    if (n_passed == 0)
        return make_socket(listener, error);
    if (n_passed != 1 || sd_is_socket_inet(SD_LISTEN_FDS_START, AF_UNSPEC, SOCK_STREAM, 1, 0) <= 0)
        return error_set(error, EINVAL,
                         "socket activation must pass one listening TCP socket; give the socket "
                         "unit one ListenStream=HOST:PORT, after an empty ListenStream=");
    return SD_LISTEN_FDS_START;
}

/*
 * A client of `localhost` tries both ::1 and 127.0.0.1. A socket that is bound to the other of the
 * two, and does not listen, refuses such a client and keeps other users from listening there.
 */
static int reserve_other_loopback(struct listener *listener, const struct endpoint *endpoint,
                                  struct error *error)
{
    struct sockaddr_in ipv4 = {.sin_family = AF_INET,
                               .sin_port = htons(endpoint->port),
                               .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr_in6 ipv6 = {
        .sin6_family = AF_INET6, .sin6_port = ipv4.sin_port, .sin6_addr = in6addr_loopback};
    int fd = IN6_IS_ADDR_V4MAPPED(&endpoint->host) ? bind_to((struct sockaddr *)&ipv6, sizeof ipv6)
                                                   : bind_to((struct sockaddr *)&ipv4, sizeof ipv4);
    if (fd >= 0) {
        /* Two sockets that both have this option may share an address until one listens. */
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){0}, sizeof(int));
        listener->reserved_fd = fd;
    }
    return fd == -EADDRINUSE ? port_check_owner(endpoint, listener->fd, error) : 0;
}

int listener_open(struct listener *listener, struct error *error)
{
    int fd = take_or_make_socket(listener, error);
    if (fd < 0)
        return fd;
    listener->fd = fd;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    /* Connections inherit these options. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_BYTES}, sizeof(int));

    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    if (getsockname(fd, (struct sockaddr *)&address, &size) < 0 ||
        getnameinfo((struct sockaddr *)&address, size, listener->host, sizeof listener->host,
                    listener->port, sizeof listener->port, NI_NUMERICHOST | NI_NUMERICSERV))
        return error_errno(error, "cannot tell where the socket listens");
    listener->is_loopback =
        strncmp(listener->host, "127.", strlen("127.")) == 0 || strcmp(listener->host, "::1") == 0;

    struct endpoint endpoint = port_endpoint((struct sockaddr *)&address);
    return port_serves_localhost(&endpoint) ? reserve_other_loopback(listener, &endpoint, error)
                                            : 0;
}

char *listener_url(const struct listener *listener)
{
    return strchr(listener->host, ':') ? xasprintf("http://[%s]:%s", listener->host, listener->port)
                                       : xasprintf("http://%s:%s", listener->host, listener->port);
}
