#include "client/gateway/http/key.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/hash.h"

#define BLANKS " \t\r\n"

enum { RANDOM_BYTES = 24, KEY_SIZE_MIN = 16, KEY_FILE_MAX = 4096 };

char *key_default_path(void)
{
    return file_xdg_path("XDG_STATE_HOME", ".local/state", PACKAGE "/gateway.key");
}

static int write_key(int fd)
{
    uint8_t bytes[RANDOM_BYTES];
    if (getentropy(bytes, sizeof bytes) < 0)
        return -errno;
    CLEANUP(buf_free) struct buf line = {0};
    buf_add_string(&line, "kv-");
    for (size_t i = 0; i < sizeof bytes; i++)
        buf_printf(&line, "%02x", bytes[i]);
    buf_add_string(&line, "\n");
    return file_write_all(fd, line.data, line.size) ?: fsync(fd) < 0 ? -errno : 0;
}

/* link() publishes the file atomically. If several processes race, the first one's key wins. */
static int make_key(const char *path, struct error *error)
{
    CLEANUP(freep) char *copy = xstrdup(path);
    CLEANUP(freep) char *draft = xasprintf("%s.XXXXXX", path);
    int r = file_make_folders(dirname(copy), 0700, error);
    if (r < 0)
        return r;
    CLEANUP(closep) int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot make %s", path);
    if ((r = write_key(fd)) >= 0 && link(draft, path) < 0 && errno != EEXIST)
        r = -errno;
    unlink(draft);
    return r < 0 ? error_set(error, -r, "cannot make %s: %s", path, strerror(-r)) : 0;
}

static int check_private(int fd, const char *path, struct error *error)
{
    struct stat info;
    if (fstat(fd, &info) < 0)
        return error_errno(error, "cannot read %s", path);
    if (!S_ISREG(info.st_mode))
        return error_set(error, EINVAL, "%s is not a plain file", path);
    if (info.st_uid != geteuid() && info.st_uid != 0)
        return error_set(error, EPERM, "%s belongs to another user, who can read the key", path);
    if (info.st_mode & 077)
        return error_set(error, EPERM,
                         "%s is open to other users; remove it to get a new key, or chmod 600 it",
                         path);
    return 0;
}

int key_load(const char *path, char **key, struct error *error)
{
    int r = access(path, F_OK) < 0 && errno == ENOENT ? make_key(path, error) : 0;
    if (r < 0)
        return r;
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot open %s", path);
    CLEANUP(buf_free) struct buf text = {0};
    if ((r = check_private(fd, path, error)) < 0 ||
        (r = file_read_fd(fd, path, KEY_FILE_MAX, &text, error)) < 0)
        return r;

    encoding_check_utf8(&text);
    const char *start = buf_string(&text) + strspn(buf_string(&text), BLANKS), *end = start;
    while (*end > ' ' && *end <= '~')
        end++;
    if (end - start < KEY_SIZE_MIN || end + strspn(end, BLANKS) != text.data + text.size)
        return error_set(error, EINVAL,
                         "%s must hold one word of at least %d ASCII characters; remove it to get "
                         "a new key",
                         path, KEY_SIZE_MIN);
    *key = xmemdup(start, end - start);
    return 0;
}

bool key_matches(const char *key, const char *given)
{
    CLEANUP(hash_freep) struct hash *hash = hash_new(HASH_SHA256);
    uint8_t ours[HASH_SIZE_MAX], theirs[HASH_SIZE_MAX], difference = 0;
    hash_add(hash, key, strlen(key));
    hash_finish(hash, ours);
    hash_add(hash, given, strlen(given));
    for (size_t i = 0, size = hash_finish(hash, theirs); i < size; i++)
        difference |= ours[i] ^ theirs[i];
    return difference == 0;
}
