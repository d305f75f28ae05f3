#include "client/pull/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "client/common/service.h"
#include "client/pull/blob.h"
#include "client/pull/download.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/units.h"
#include "common/catalog/ollama.h"

struct store store_make(struct remote *remote)
{
    CLEANUP(freep) char *repo_name = hub_repo_name(remote->name);
    struct store store = {.remote = remote, .cache = hub_cache_folder(), .blob_mode = 0666};
    store.repo = xasprintf("%s/%s", store.cache, repo_name);
    store.locks = xasprintf("%s/.locks/%s", store.cache, repo_name);
    store.snapshot = xasprintf("%s/snapshots/%s", store.repo, remote->commit);
    store.no_exist = xasprintf("%s/.no_exist/%s", store.repo, remote->commit);
    return store;
}

void store_free(struct store *store)
{
    free(store->cache);
    free(store->repo);
    free(store->locks);
    free(store->snapshot);
    free(store->no_exist);
    *store = (struct store){0};
}

static int make_parent(const char *path, struct error *error)
{
    CLEANUP(freep) char *parent = xmemdup(path, strrchr(path, '/') - path);
    return file_make_folders(parent, 0777, error);
}

/* The name includes the time, because containers that share a cache may have equal pids. */
static char *temporary_path(const struct store *store)
{
    return xasprintf("%s/.%d.%" PRId64 ".tmp", store->repo, getpid(), clock_ns());
}

/* Renames `temporary`, or removes it. */
static int move_into_place(const char *temporary, const char *path, struct error *error)
{
    int r = make_parent(path, error);
    if (r == 0 && rename(temporary, path) < 0)
        r = error_errno(error, "cannot make %s", path);
    if (r < 0)
        unlink(temporary);
    return r;
}

static int write_text(const struct store *store, const char *path, const char *text,
                      struct error *error)
{
    CLEANUP(buf_free) struct buf old = {0};
    if (file_read(path, strlen(text), &old, error) == 0 && strcmp(buf_string(&old), text) == 0)
        return 0;

    CLEANUP(freep) char *temporary = temporary_path(store);
    CLEANUP(closep) int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_errno(error, "cannot write %s", path);
    if (file_write_all(fd, text, strlen(text)) < 0 || (*text && fdatasync(fd) < 0)) {
        int r = error_errno(error, "cannot write %s", path);
        unlink(temporary);
        return r;
    }
    return move_into_place(temporary, path, error);
}

/* Writes an optional file. A failure is ignored. */
static void write_hint(const struct store *store, const char *folder, const char *name,
                       const char *text)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s", folder, name);
    if (!file_exists(path))
        write_text(store, path, text, &(struct error){0});
}

int store_look_up(const struct store *store, const char *name, struct remote_file *file,
                  struct error *error)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s", store->no_exist, name);
    *file = (struct remote_file){.name = name, .presence = REMOTE_ABSENT};
    return file_exists(path) ? 0 : remote_stat(store->remote, file, error);
}

static char *blob_path(const struct store *store, const struct remote_file *file)
{
    return xasprintf("%s/blobs/%s", store->repo, file->etag);
}

/* A blob was verified when it was renamed into place. The size check catches later truncation. */
static bool has_size_of(const char *path, const struct remote_file *file)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) && (uint64_t)info.st_size == file->size;
}

bool store_has(const struct store *store, const struct remote_file *file)
{
    CLEANUP(freep) char *link = xasprintf("%s/%s", store->snapshot, file->name);
    return has_size_of(link, file);
}

char *store_find(const struct store *store, const struct remote_file *file)
{
    CLEANUP(freep) char *link = xasprintf("%s/%s", store->snapshot, file->name);
    CLEANUP(freep) char *blob = blob_path(store, file);
    return has_size_of(link, file)   ? realpath(link, NULL)
           : has_size_of(blob, file) ? realpath(blob, NULL)
                                     : NULL;
}

/* The repository's folder, or its nearest ancestor that exists. The caller frees. */
static char *nearest_folder(const struct store *store)
{
    char *folder = xstrdup(store->repo);
    while (!file_is_folder(folder) && strcmp(folder, ".") != 0 && strcmp(folder, "/") != 0) {
        CLEANUP(freep) char *child = folder;
        folder = xstrdup(dirname(child));
    }
    return folder;
}

static uint64_t missing_bytes(const struct store *store, const struct remote_file *file,
                              const char *folder)
{
    CLEANUP(freep) char *cached = store_find(store, file);
    CLEANUP(freep) char *theirs = ollama_blob(file->etag, file->size);
    if (cached || (theirs && blob_can_link(theirs, folder)))
        return 0;
    CLEANUP(freep) char *blob = blob_path(store, file);
    CLEANUP(freep) char *partial = xasprintf("%s" DOWNLOAD_SUFFIX, blob);
    struct stat info;
    return file->size - (stat(partial, &info) == 0 ? MIN(file->size, (uint64_t)info.st_size) : 0);
}

int store_check_room(const struct store *store, const struct remote_file *files, size_t n_files,
                     struct error *error)
{
    CLEANUP(freep) char *folder = nearest_folder(store);
    uint64_t needed = 0;
    for (size_t i = 0; i < n_files; i++)
        needed += missing_bytes(store, &files[i], folder);

    struct statvfs disk;
    if (statvfs(folder, &disk) < 0 || disk.f_blocks == 0)
        return 0; /* Some network file systems do not say. */
    uint64_t room = (uint64_t)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
    if (needed > room)
        return error_set(error, ENOSPC, "it needs %s more, but %s has only %s free; make room%s",
                         units_size(needed).text, store->cache, units_size(room).text,
                         strcmp(store->cache, SERVICE_MODELS) == 0 ? "" : ", or set HF_HOME");
    return 0;
}

/* Ollama too names files by their SHA-256. Returns whether its copy has become the blob. */
static bool adopt_blob(const struct store *store, const struct remote_file *file, const char *blob)
{
    CLEANUP(freep) char *theirs = ollama_blob(file->etag, file->size);
    if (!theirs)
        return false;
    struct progress *progress = store->remote->progress;
    struct error error;
    progress_note(progress, "Ollama has %s (%s); checking its copy, to share it", file->name,
                  units_size(file->size).text);
    if (download_verify(store->remote, file, theirs, &error) == 0 &&
        blob_share(theirs, blob, progress, &error) == 0)
        return true;
    progress_note(progress, "Ollama's copy is of no use: %s", error.message);
    return false;
}

static int add_blob(struct store *store, const struct remote_file *file, struct error *error)
{
    CLEANUP(freep) char *blob = blob_path(store, file);
    CLEANUP(closep)
    int lock = blob_lock(store->locks, file->etag, file->name, store->remote->progress, error);
    if (lock < 0)
        return lock;
    if (has_size_of(blob, file))
        return 0;
    int r = make_parent(blob, error);
    if (r < 0)
        return r;
    /* The Cache Directory Tagging standard, by which backups skip the folder. */
    write_hint(store, store->cache, "CACHEDIR.TAG",
               "Signature: 8a477f597d28d172789f06886806bc55\n");
    if (adopt_blob(store, file, blob))
        return 0;
    return download_file(store->remote, file, blob, store->blob_mode, &store->n_received, error);
}

int store_add(struct store *store, const struct remote_file *file, struct error *error)
{
    /* Other programs trust .no_exist for ever, so a mirror's bare 404 is not recorded there. */
    if (file->presence == REMOTE_ABSENT)
        write_hint(store, store->no_exist, file->name, "");
    CLEANUP(freep) char *link = xasprintf("%s/%s", store->snapshot, file->name);
    if (file->presence != REMOTE_PRESENT || has_size_of(link, file))
        return 0;
    int r = add_blob(store, file, error);
    if (r < 0)
        return r;

    CLEANUP(buf_free) struct buf target = {0};
    for (const char *slash = file->name; (slash = strchr(slash + 1, '/'));)
        buf_add_string(&target, "../");
    buf_printf(&target, "../../blobs/%s", file->etag);
    CLEANUP(freep) char *temporary = temporary_path(store);
    if (symlink(target.data, temporary) < 0)
        return error_errno(error, "cannot make the symbolic link %s", link);
    return move_into_place(temporary, link, error);
}

int store_add_all(struct store *store, const struct remote_file *files, size_t n_files,
                  struct error *error)
{
    int r = 0;
    for (size_t i = 0; i < n_files && r == 0; i++)
        r = store_add(store, &files[i], error);
    return r;
}

int store_publish(const struct store *store, struct error *error)
{
    const char *revision = store->remote->name->revision, *commit = store->remote->commit;
    if (strcmp(revision, commit) == 0)
        return 0;
    CLEANUP(freep) char *path = xasprintf("%s/refs/%s", store->repo, revision);
    return write_text(store, path, commit, error);
}
