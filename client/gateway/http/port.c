#include "client/gateway/http/port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"

/* The columns of /proc/net/tcp and /proc/net/tcp6. */
enum { COLUMN_ADDRESS = 1, COLUMN_STATE = 3, COLUMN_UID = 7, COLUMN_INODE = 9, N_COLUMNS };
enum { WORD_DIGITS = 8 };

struct tcp_listener {
    struct endpoint endpoint;
    uid_t uid;
    ino_t inode;
};

static struct in6_addr map_ipv4(in_addr_t address)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), address}};
}

static bool is_ipv4(const struct in6_addr *host, in_addr_t address)
{
    return IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr32[3] == htonl(address);
}

static bool is_wildcard(const struct in6_addr *host)
{
    return IN6_IS_ADDR_UNSPECIFIED(host) || is_ipv4(host, INADDR_ANY);
}

struct endpoint port_endpoint(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6) {
        const struct sockaddr_in6 *ipv6 = (const void *)address;
        return (struct endpoint){ipv6->sin6_addr, ntohs(ipv6->sin6_port)};
    }
    const struct sockaddr_in *ipv4 = (const void *)address;
    return (struct endpoint){map_ipv4(ipv4->sin_addr.s_addr), ntohs(ipv4->sin_port)};
}

bool port_serves_localhost(const struct endpoint *endpoint)
{
    const struct in6_addr *host = &endpoint->host;
    return is_wildcard(host) || IN6_IS_ADDR_LOOPBACK(host) || is_ipv4(host, INADDR_LOOPBACK);
}

/* `localhost` is both 127.0.0.1 and ::1, so those two overlap although both can be bound. */
static bool overlap(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port &&
           (IN6_ARE_ADDR_EQUAL(&a->host, &b->host) || is_wildcard(&a->host) ||
            is_wildcard(&b->host) || (port_serves_localhost(a) && port_serves_localhost(b)));
}

/* HOST:PORT in hexadecimal. HOST is one or four 32-bit words, in the machine's byte order. */
static struct endpoint parse_endpoint(const char *text)
{
    struct endpoint endpoint = {0};
    size_t n_digits = strcspn(text, ":");
    size_t n_words = MIN(n_digits / WORD_DIGITS, ARRAY_SIZE(endpoint.host.s6_addr32));
    for (size_t i = 0; i < n_words; i++) {
        CLEANUP(freep) char *word = xmemdup(text + i * WORD_DIGITS, WORD_DIGITS);
        endpoint.host.s6_addr32[i] = strtoul(word, NULL, 16);
    }
    if (n_words == 1)
        endpoint.host = map_ipv4(endpoint.host.s6_addr32[0]);
    endpoint.port = text[n_digits] ? strtoul(text + n_digits + 1, NULL, 16) : 0;
    return endpoint;
}

/* Splits `line` in place. False for the heading, and for a socket that is not listening. */
static bool parse_listener(char *line, struct tcp_listener *out)
{
    char *columns[N_COLUMNS], *rest = NULL;
    for (int i = 0; i < N_COLUMNS; i++)
        if (!(columns[i] = strtok_r(i ? NULL : line, " ", &rest)))
            return false;
    *out = (struct tcp_listener){parse_endpoint(columns[COLUMN_ADDRESS]),
                                 strtoul(columns[COLUMN_UID], NULL, 10),
                                 strtoull(columns[COLUMN_INODE], NULL, 10)};
    return strtoul(columns[COLUMN_STATE], NULL, 16) == TCP_LISTEN;
}

static int refuse(const struct tcp_listener *other, struct error *error)
{
    const struct in6_addr *address = &other->endpoint.host;
    char host[INET6_ADDRSTRLEN];
    if (IN6_IS_ADDR_V4MAPPED(address))
        inet_ntop(AF_INET, &address->s6_addr32[3], host, sizeof host);
    else
        inet_ntop(AF_INET6, address, host, sizeof host);
    const struct passwd *user = getpwuid(other->uid);
    CLEANUP(freep) char *name = user ? xstrdup(user->pw_name) : xasprintf("uid %u", other->uid);
    return error_set(error, EPERM,
                     "port %d of %s is in use by another user, %s, who would receive your "
                     "key; give both the gateway and --print-key a port of your own, with --listen "
                     "PORT. If a client has already sent the key there, remove the key file to get "
                     "a new key",
                     other->endpoint.port, host, name);
}

static int check_table(const char *path, const struct endpoint *endpoint, ino_t own_inode,
                       struct error *error)
{
    FILE *table = fopen(path, "re");
    if (!table)
        return error_errno(error, "cannot tell who owns port %d: cannot read %s", endpoint->port,
                           path);
    int r = 0;
    struct tcp_listener other;
    for (char line[512]; r == 0 && fgets(line, sizeof line, table);)
        if (parse_listener(line, &other) && other.uid != geteuid() && other.inode != own_inode &&
            overlap(endpoint, &other.endpoint))
            r = refuse(&other, error);
    fclose(table);
    return r;
}

int port_check_owner(const struct endpoint *endpoint, int own_fd, struct error *error)
{
    struct stat own = {0};
    if (own_fd >= 0)
        fstat(own_fd, &own);
    int r = check_table("/proc/net/tcp", endpoint, own.st_ino, error);
    if (r < 0)
        return r;
    r = check_table("/proc/net/tcp6", endpoint, own.st_ino, error);
    return r == -ENOENT ? 0 : r; /* A kernel without IPv6 has no such table. */
}
