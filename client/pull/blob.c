#include "client/pull/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "client/pull/download.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/units.h"

enum { COPY_CHUNK_SIZE = 1 << 30 };
/* The depths of CACHE/REPO/blobs/ETAG. */
enum { LEVEL_REPO = 1, LEVEL_BLOBS, LEVEL_BLOB };

static bool is_still_named(int fd, const char *path)
{
    struct stat held, named;
    return fstat(fd, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino;
}

int blob_lock(const char *locks, const char *etag, const char *name, struct progress *progress,
              struct error *error)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s.lock", locks, etag);
    int r = file_make_folders(locks, 0777, error);
    while (r == 0) {
        int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0664);
        if (fd < 0)
            return error_errno(error, "cannot open %s", path);
        r = flock(fd, LOCK_EX | LOCK_NB);
        if (r < 0 && errno == EWOULDBLOCK) {
            progress_note(progress, "waiting for another download of %s", name);
            r = flock(fd, LOCK_EX);
        }
        if (r < 0)
            r = error_errno(error, "cannot lock %s", path);
        else if (is_still_named(fd, path)) /* Some programs unlink the lock file on release. */
            return fd;
        close(fd);
    }
    return r;
}

bool blob_can_link(const char *source, const char *folder)
{
    CLEANUP(freep) char *probe = xasprintf("%s/.%d.%" PRId64 ".tmp", folder, getpid(), clock_ns());
    return link(source, probe) == 0 && unlink(probe) == 0;
}

/* Tries a reflink, which needs no disk space, and then a copy. Sets errno on failure. */
static int copy_bytes(int from, int to)
{
    if (ioctl(to, FICLONE, from) == 0)
        return 0;
    ssize_t size;
    do
        size = sendfile(to, from, NULL, COPY_CHUNK_SIZE);
    while (size > 0);
    return (int)size;
}

static int copy_file(const char *source, const char *copy, struct progress *progress,
                     struct error *error)
{
    struct stat info;
    CLEANUP(closep) int from = open(source, O_RDONLY | O_CLOEXEC);
    if (from < 0 || fstat(from, &info) < 0)
        return error_errno(error, "cannot open %s", source);
    progress_note(progress, "copying %s (%s), since no hard link can be made", source,
                  units_size(info.st_size).text);
    CLEANUP(closep) int to = open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (to < 0 || copy_bytes(from, to) < 0 || fdatasync(to) < 0)
        return error_errno(error, "cannot copy %s to %s", source, copy);
    return 0;
}

int blob_share(const char *source, const char *blob, struct progress *progress, struct error *error)
{
    /* Not the name of a partial download, which a later pull might write through a hard link. */
    CLEANUP(freep) char *draft = xasprintf("%s.shared" DOWNLOAD_SUFFIX, blob);
    CLEANUP(freep) char *partial = xasprintf("%s" DOWNLOAD_SUFFIX, blob);
    unlink(draft);
    int r = link(source, draft) == 0 ? 0 : copy_file(source, draft, progress, error);
    if (r == 0 && rename(draft, blob) < 0)
        r = error_errno(error, "cannot make %s", blob);
    unlink(r == 0 ? partial : draft);
    return r;
}

/*
 * The target of a link to Ollama's file, which is named sha256-ETAG, or NULL. huggingface_hub makes
 * links of its own among the blobs, and those stay. The caller frees.
 */
static char *ollama_target(const char *blob, const char *etag)
{
    char target[PATH_MAX] = "";
    CLEANUP(freep) char *name = xasprintf("/sha256-%s", etag);
    bool is_ollamas = readlink(blob, target, sizeof target - 1) > 0 && *target == '/' &&
                      strcmp(strrchr(target, '/'), name) == 0;
    return is_ollamas ? xstrdup(target) : NULL;
}

static void replace_symlink(const char *cache, const FTSENT *entry, struct progress *progress)
{
    const char *blob = entry->fts_path, *repo_name = entry->fts_parent->fts_parent->fts_name;
    CLEANUP(freep) char *seen = ollama_target(blob, entry->fts_name);
    CLEANUP(freep) char *id = hub_repo_id(repo_name);
    if (!seen || !id)
        return;
    struct error error;
    CLEANUP(freep) char *locks = xasprintf("%s/.locks/%s", cache, repo_name);
    CLEANUP(closep) int lock = blob_lock(locks, entry->fts_name, id, progress, &error);
    CLEANUP(freep) char *target = ollama_target(blob, entry->fts_name);
    if (!target) /* Another pull replaced the link while we waited for the lock. */
        return;
    if (lock >= 0 && blob_share(target, blob, progress, &error) == 0)
        progress_note(progress, "%s now has its own file, in place of a symbolic link to Ollama's",
                      id);
    else if (unlink(blob) == 0)
        progress_note(progress,
                      "removed the symbolic link from %s to Ollama's file (%s); pull %s "
                      "again to use it",
                      id, error.message, id);
}

void blob_replace_symlinks(struct progress *progress)
{
    CLEANUP(freep) char *cache = hub_cache_folder();
    FTS *walk = fts_open((char *[]){cache, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk)
        return;
    for (FTSENT *entry; (entry = fts_read(walk));) {
        if (entry->fts_level == LEVEL_BLOB && entry->fts_info == FTS_SL)
            replace_symlink(cache, entry, progress);
        else if (entry->fts_level == LEVEL_BLOB ||
                 (entry->fts_level == LEVEL_BLOBS && strcmp(entry->fts_name, "blobs") != 0))
            fts_set(walk, entry, FTS_SKIP);
        else if (entry->fts_level < LEVEL_BLOB && entry->fts_info == FTS_SL)
            fts_set(walk, entry, FTS_FOLLOW); /* A folder that was moved to another disk. */
    }
    fts_close(walk);
}
