#include "daemon/net/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <systemd/sd-daemon.h>

#include "common/base/alloc.h"

enum { ACCEPT_RETRY_MS = 100 };

static int take_lock(const char *path, struct error *error)
{
    CLEANUP(freep) char *lock_path = xasprintf("%s.lock", path);
    int fd = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return error_errno(error, "cannot listen on %s", path);
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    int r = errno == EWOULDBLOCK
                ? error_set(error, EADDRINUSE,
                            "another kvserved is listening on %s; `kvctl stop` ends it", path)
                : error_errno(error, "cannot lock %s", lock_path);
    close(fd);
    return r;
}

static int remove_stale(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat info;
    if (lstat(path, &info) < 0)
        return 0;
    if (!S_ISSOCK(info.st_mode))
        return error_set(error, EEXIST, "%s exists and is not a socket", path);
    CLEANUP(closep) int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 ||
        errno != ECONNREFUSED)
        return error_set(error, EADDRINUSE, "another program is listening on %s", path);
    return unlink(path) < 0 ? error_errno(error, "cannot remove the stale socket %s", path) : 0;
}

static void on_retry(int fd, short what, void *context)
{
    struct listener *listener = context;
    for (int i = 0; i < listener->n_sockets; i++)
        event_add(listener->sockets[i], NULL);
}

static void on_accept(int socket, short what, void *context)
{
    struct listener *listener = context;
    int fd = accept4(socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0) {
        listener->accepted(listener->context, fd);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* Out of descriptors. The client stays in the backlog, and trying at once would spin. */
        for (int i = 0; i < listener->n_sockets; i++)
            event_del(listener->sockets[i]);
        event_add(listener->retry, &(struct timeval){0, ACCEPT_RETRY_MS * 1000});
    }
}

static int watch(struct listener *listener, struct event_base *base, int fd, struct error *error)
{
    struct event *event = event_new(base, fd, EV_READ | EV_PERSIST, on_accept, listener);
    if (event)
        listener->sockets[listener->n_sockets++] = event;
    if (!event || evutil_make_socket_nonblocking(fd) < 0 || event_add(event, NULL) < 0)
        return error_errno(error, "cannot watch %s", listener->path);
    return 0;
}

static int inherit(struct listener *listener, struct event_base *base, int n, struct error *error)
{
    struct sockaddr_un address = {0};
    getsockname(SD_LISTEN_FDS_START, (struct sockaddr *)&address, &(socklen_t){sizeof address - 1});
    listener->path = xstrdup(address.sun_path);
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + n; fd++) {
        if (sd_is_socket_unix(fd, SOCK_STREAM, 1, NULL, 0) <= 0)
            return error_set(error, EINVAL,
                             "descriptor %d from systemd is not a listening Unix stream socket, so "
                             "it could not say who its clients are",
                             fd);
        int r = watch(listener, base, fd, error);
        if (r < 0)
            return r;
    }
    return 0;
}

/* A bound socket keeps its inode in use, so no successor's socket can have the same number. */
static bool still_owns_path(const struct listener *listener)
{
    struct stat now;
    return lstat(listener->path, &now) == 0 && now.st_dev == listener->own_file.st_dev &&
           now.st_ino == listener->own_file.st_ino;
}

static void on_change(int fd, short what, void *context)
{
    struct listener *listener = context;
    char events[4096];
    while (read(fd, events, sizeof events) > 0)
        continue;
    if (!still_owns_path(listener))
        listener->lost(listener->context);
}

/* Watches the socket and each folder above it. If inotify is out of instances, a lost socket goes
 * unnoticed, and the daemon exits only when it is idle. */
static void watch_path(struct listener *listener, struct event_base *base)
{
    int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (fd < 0)
        return;
    CLEANUP(freep) char *path = xstrdup(listener->path);
    inotify_add_watch(fd, path, IN_ATTRIB | IN_MOVE_SELF); /* Unlinking changes an attribute. */
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        inotify_add_watch(fd, path, IN_MOVE_SELF);
    }
    if ((listener->changes = event_new(base, fd, EV_READ | EV_PERSIST, on_change, listener)))
        event_add(listener->changes, NULL);
    else
        close(fd);
}

static int listen_at(struct listener *listener, struct event_base *base, const char *path,
                     mode_t mode, struct error *error)
{
    struct sockaddr_un address;
    int r = path ? address_from_path(path, &address, error) : address_of_user(&address, error);
    if (r < 0)
        return r;
    path = listener->path = xstrdup(address.sun_path);
    CLEANUP(closep) int lock_fd = take_lock(path, error);
    if (lock_fd < 0)
        return lock_fd;
    if ((r = remove_stale(&address, error)) < 0)
        return r;

    /* Linux gives the file the socket's mode, so fchmod first leaves no moment with a wider one. */
    CLEANUP(closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || fchmod(fd, mode) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || chmod(path, mode) < 0 ||
        lstat(path, &listener->own_file) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_errno(error, "cannot listen on %s", path);
    listener->is_own = true;
    listener->lock_fd = lock_fd;
    watch_path(listener, base);
    r = watch(listener, base, fd, error);
    fd = lock_fd = -1;
    return r;
}

int listener_open(struct listener *listener, struct event_base *base, const char *path, mode_t mode,
                  struct error *error)
{
    int n = sd_listen_fds(0);
    if (n < 0)
        return error_set(error, -n, "cannot take systemd's sockets: %s", strerror(-n));
    if (!(listener->retry = evtimer_new(base, on_retry, listener)))
        return error_errno(error, "cannot add to the event loop");
    listener->sockets = xcalloc(MAX(n, 1), sizeof(struct event *));
    return n > 0 ? inherit(listener, base, n, error) : listen_at(listener, base, path, mode, error);
}

static void close_event(struct event *event)
{
    int fd = event_get_fd(event);
    event_free(event);
    close(fd);
}

void listener_close(struct listener *listener)
{
    /* Unlock before closing, so that a client that is refused can start a new daemon at once. */
    if (listener->is_own) {
        if (still_owns_path(listener))
            unlink(listener->path);
        close(listener->lock_fd);
    }
    while (listener->n_sockets > 0)
        close_event(listener->sockets[--listener->n_sockets]);
    if (listener->changes)
        close_event(listener->changes);
    if (listener->retry)
        event_free(listener->retry);
    free(listener->sockets);
    *listener = (struct listener){.path = listener->path};
}
