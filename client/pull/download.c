#include "client/pull/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/hash.h"

/* Between calls, the partial file holds `done` bytes, and `hash` has taken exactly those. */
struct download {
    struct http_sink sink;
    struct remote *remote;
    const struct remote_file *file;
    char *partial;
    int fd;
    struct hash *hash;
    uint64_t done, n_received;
};

static void release(struct download *download)
{
    free(download->partial);
    closep(&download->fd);
    hash_free(download->hash);
}

static void start_hash(struct download *download)
{
    bool is_git_blob = strlen(download->file->etag) == HUB_SHA1_DIGITS;
    hash_free(download->hash);
    download->hash = hash_new(is_git_blob ? HASH_SHA1 : HASH_SHA256);
    download->done = 0;
    if (is_git_blob) {
        CLEANUP(freep) char *header = xasprintf("blob %" PRIu64, download->file->size);
        hash_add(download->hash, header, strlen(header) + 1);
    }
}

static int restart(struct download *download, struct error *error)
{
    start_hash(download);
    if (ftruncate(download->fd, 0) < 0)
        return error_errno(error, "cannot empty %s", download->partial);
    return 0;
}

/* Hashes the partial file. Stops early if it is longer than the whole file should be. */
static int hash_partial(struct download *download, struct error *error)
{
    char chunk[1 << 16];
    start_hash(download);
    for (ssize_t size; (size = read(download->fd, chunk, sizeof chunk)) != 0;) {
        if (size < 0)
            return error_errno(error, "cannot read %s", download->partial);
        hash_add(download->hash, chunk, size);
        download->done += size;
        if (download->done > download->file->size)
            break;
    }
    return 0;
}

static int write_failed(const struct download *download, int code, struct error *error)
{
    bool is_full = code == ENOSPC || code == EDQUOT || code == EFBIG;
    return error_set(error, code, "cannot write %s: %s%s", download->partial, strerror(code),
                     is_full ? "; make room and pull again to resume, or set HF_HOME" : "");
}

static int on_bytes(struct http_sink *sink, uint64_t offset, const void *bytes, size_t size,
                    struct error *error)
{
    struct download *download = CONTAINER_OF(sink, struct download, sink);
    download->n_received += size;
    if (offset == 0 && download->done > 0) { /* The server ignores Range. */
        int r = restart(download, error);
        if (r < 0)
            return r;
    }
    if (offset != download->done)
        return error_set(error, ERANGE, "the server sent another part than the one asked for");
    if (size > download->file->size - download->done)
        return error_set(error, EBADMSG,
                         "the server sent more than the %" PRIu64 " bytes that it announced",
                         download->file->size);

    int r = file_write_all(download->fd, bytes, size);
    if (r < 0)
        return write_failed(download, -r, error);
    hash_add(download->hash, bytes, size);
    download->done += size;
    progress_update(download->remote->progress, download->done);
    return 0;
}

static int verify(struct download *download, struct error *error)
{
    uint8_t digest[HASH_SIZE_MAX];
    char hex[2 * HASH_SIZE_MAX + 1] = "";
    size_t size = hash_finish(download->hash, digest);
    for (size_t i = 0; i < size; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    if (strcmp(hex, download->file->etag) != 0)
        return error_set(error, EBADMSG, "its checksum is %s instead of %s", hex,
                         download->file->etag);
    return 0;
}

static int attempt(struct download *download, struct error *error)
{
    const struct remote_file *file = download->file;
    if (download->done < file->size) {
        int r = remote_read(download->remote, file, download->done, &download->sink, error);
        if (r < 0)
            return r;
    }
    if (download->done < file->size)
        return error_set(error, EAGAIN, "the server stopped after %" PRIu64 " of %" PRIu64 " bytes",
                         download->done, file->size);
    return verify(download, error);
}

/*
 * Retries without limit while each attempt gets further than any before it. After a bad checksum or
 * range, the download restarts from zero, once.
 */
static int download_with_retries(struct download *download, struct error *error)
{
    uint64_t furthest = download->done;
    bool has_restarted = false;
    for (struct retry retry = {0};;) {
        int r = attempt(download, error);
        if (r == 0)
            return 0;
        error_prepend(error, "%s", download->file->name);

        if (r == -EBADMSG || r == -ERANGE) {
            if (has_restarted) {
                unlink(download->partial);
                return r;
            }
            progress_note(download->remote->progress, "%s; fetching it afresh", error->message);
            if ((r = restart(download, error)) < 0)
                return r;
            has_restarted = true;
            furthest = 0;
            retry = (struct retry){0};
            continue;
        }
        if (download->done > furthest)
            retry = (struct retry){0};
        furthest = MAX(furthest, download->done);
        if (!remote_retry(download->remote, &retry, r, error))
            return r;
    }
}

int download_verify(struct remote *remote, const struct remote_file *file, const char *path,
                    struct error *error)
{
    CLEANUP(release)
    struct download download = {.remote = remote, .file = file, .partial = xstrdup(path)};
    if ((download.fd = open(path, O_RDONLY | O_CLOEXEC)) < 0)
        return error_errno(error, "cannot open %s", path);
    int r = hash_partial(&download, error);
    return r < 0 ? r : verify(&download, error);
}

int download_file(struct remote *remote, const struct remote_file *file, const char *path,
                  mode_t mode, uint64_t *n_received, struct error *error)
{
    CLEANUP(release)
    struct download download = {
        .sink.write = on_bytes,
        .remote = remote,
        .file = file,
        .partial = xasprintf("%s" DOWNLOAD_SUFFIX, path),
    };
    download.fd =
        open(download.partial, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, mode);
    if (download.fd < 0)
        return write_failed(&download, errno, error);
    int r = hash_partial(&download, error);
    if (r == 0 && download.done > file->size)
        r = restart(&download, error);
    if (r < 0)
        return r;

    progress_begin(remote->progress, file->name, file->size, download.done);
    r = download_with_retries(&download, error);
    progress_end(remote->progress);
    *n_received += download.n_received;
    if (r < 0)
        return r;

    /* Sync before the rename: a blob is never verified again, even after a power cut. */
    if (fdatasync(download.fd) < 0) {
        r = write_failed(&download, errno, error);
        /* After a failed sync, the page cache may differ from the disk. */
        unlink(download.partial);
        return r;
    }
    return rename(download.partial, path) < 0 ? error_errno(error, "cannot make %s", path) : 0;
}
