#include "daemon/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"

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

int listener_open(const char *path, struct listener *out, struct error *error)
{
    *out = (struct listener){.fd = -1, .lock_fd = -1};
    int r = path ? address_from_path(path, &out->address, error)
                 : address_of_user(&out->address, error);
    if (r < 0)
        return r;
    path = out->address.sun_path;
    CLEANUP(closep) int lock_fd = take_lock(path, error);
    if (lock_fd < 0)
        return lock_fd;
    if ((r = remove_stale(&out->address, error)) < 0)
        return r;

    /* Linux gives the file the socket's mode, so it is never open to others. */
    CLEANUP(closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || fchmod(fd, 0600) < 0 ||
        bind(fd, (struct sockaddr *)&out->address, sizeof out->address) < 0 ||
        chmod(path, 0600) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_errno(error, "cannot listen on %s", path);
    out->fd = fd;
    out->lock_fd = lock_fd;
    fd = lock_fd = -1;
    return 0;
}

void listener_close(struct listener *listener)
{
    if (listener->fd < 0)
        return;
    /* In this order, a client that is turned away always finds the lock free. */
    unlink(listener->address.sun_path);
    close(listener->lock_fd);
    close(listener->fd);
    listener->fd = listener->lock_fd = -1;
}
