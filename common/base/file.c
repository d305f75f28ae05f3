#include "common/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"

/* After a failed read or write: whether to try again. Inherited descriptors may be non-blocking. */
static bool can_retry(int fd, short events)
{
    if (errno == EAGAIN)
        return poll(&(struct pollfd){.fd = fd, .events = events}, 1, -1) >= 0 || errno == EINTR;
    return errno == EINTR;
}

int file_read_fd(int fd, const char *name, size_t limit, struct buf *out, struct error *error)
{
    char chunk[1 << 16];
    for (size_t total = 0;;) {
        ssize_t size = read(fd, chunk, sizeof chunk);
        if (size < 0 && can_retry(fd, POLLIN))
            continue;
        if (size < 0)
            return error_errno(error, "cannot read %s", name);
        total += size;
        if (total > limit)
            return error_set(error, EFBIG, "%s is over the limit of %zu bytes", name, limit);
        buf_add(out, chunk, size);
        if (size == 0)
            return 0;
    }
}

int file_read(const char *path, size_t limit, struct buf *out, struct error *error)
{
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot open %s", path);
    return file_read_fd(fd, path, limit, out, error);
}

int file_read_text(const char *path, size_t limit, struct buf *out, struct error *error)
{
    int r = file_read(path, limit, out, error);
    if (r < 0)
        return r;
    ssize_t offset = encoding_check_utf8(out);
    if (offset >= 0)
        return error_set(error, EINVAL, "%s is not valid UTF-8 at byte %zd; save it as UTF-8", path,
                         offset);
    return file_refuse_lfs(path, out->data, out->size, error);
}

int file_refuse_lfs(const char *path, const void *bytes, size_t size, struct error *error)
{
    static const char start[] = "version https://git-lfs";
    if (size < strlen(start) || memcmp(bytes, start, strlen(start)) != 0)
        return 0;
    return error_set(error, EINVAL,
                     "%s is a Git LFS pointer, not the file itself; run `git lfs pull` there",
                     path);
}

int file_write_all(int fd, const void *bytes, size_t size)
{
    for (size_t at = 0; at < size;) {
        ssize_t written = write(fd, (const char *)bytes + at, size - at);
        if (written >= 0)
            at += written;
        else if (!can_retry(fd, POLLOUT))
            return -errno;
    }
    return 0;
}

int file_make_folders(const char *path, mode_t mode, struct error *error)
{
    CLEANUP(freep) char *partial = xasprintf("%s/", path);
    for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (!file_is_folder(partial) && mkdir(partial, mode) < 0) {
            int r = error_errno(error, "cannot make the folder %s", partial);
            if (!file_is_folder(partial)) /* Another process may have made it just now. */
                return r;
        }
        *slash = '/';
    }
    return 0;
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool file_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

const char *file_env(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Unit files and Dockerfiles do not expand a leading ~, as a shell would. */
char *file_env_path(const char *name)
{
    const char *path = file_env(name), *home = file_env("HOME");
    if (path && home && path[0] == '~' && (path[1] == '/' || !path[1]))
        return xasprintf("%s%s", home, path + 1);
    return path ? xstrdup(path) : NULL;
}

char *file_xdg_path(const char *variable, const char *fallback, const char *name)
{
    const char *base = file_env(variable);
    if (base)
        return xasprintf("%s/%s", base, name);

    const char *home = file_env("HOME");
    struct passwd entry, *found = NULL;
    char strings[4096];
    if (!home && getpwuid_r(getuid(), &entry, strings, sizeof strings, &found) == 0 && found)
        home = found->pw_dir;
    return xasprintf("%s/%s/%s", home ? home : "", fallback, name);
}
