#include "client/pull/support.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "libkv/model/model.h"

/* A GGUF header does not state its size, so ever larger parts of the file are tried. */
enum { FIRST_PART_SIZE = 64 << 10, PART_GROWTH = 4, HEADER_MAX = 256 << 20 };
enum { OPEN_FOLDERS_MAX = 8 };

static int load(const char *path, struct error *error)
{
    CLEANUP(model_freep) struct model *model = NULL;
    CLEANUP(model_close_weights) struct model_weights weights = {0};
    int r = model_load(path, NULL, &model, error);
    return r < 0 ? r : model_open_weights(model, CONTEXT_MAX, &weights, error);
}

/*
 * Rewrites a loader's message for the user. The temporary `folder` (or NULL) is left out, and
 * control characters are masked, since names from a stranger's file reach a terminal.
 */
static int refuse(const char *folder, struct error *error)
{
    CLEANUP(buf_free) struct buf cause = {0};
    for (const char *at = error->message; *at; at++) {
        if (folder && strncmp(at, folder, strlen(folder)) == 0) {
            at += strlen(folder);
            if (*at == '/')
                continue;
            buf_add_string(&cause, "the repository");
            if (!*at)
                break;
        }
        buf_add(&cause, (unsigned char)*at < ' ' || *at == '\x7f' ? "?" : at, 1);
    }
    return error_set(error, ENOTSUP, PACKAGE_NAME " cannot run it: %.680s" SUPPORT_FORCE_HINT,
                     buf_string(&cause));
}

/* A lack of memory or of permission is no fault of the model's. */
static int check(const char *path, const char *folder, struct error *error)
{
    int r = load(path, error);
    return r >= 0 ? 0 : r == -ENOMEM || r == -EACCES ? r : refuse(folder, error);
}

int support_check_path(const char *path, struct error *error)
{
    return check(path, NULL, error);
}

/* The stub of one weight file, while its header is fetched. */
struct stub {
    struct remote *remote;
    const struct remote_file *file;
    const char *path;
    int fd;
    struct buf start; /* the file's first bytes, which are also written to the stub */
};

static void stub_free(struct stub *stub)
{
    closep(&stub->fd);
    buf_free(&stub->start);
}

static int fetch_up_to(struct stub *stub, uint64_t end, struct error *error)
{
    struct buf *start = &stub->start;
    size_t n_written = start->size;
    int r = remote_read_start(stub->remote, stub->file, end, start, error);
    if (r == 0 &&
        file_write_all(stub->fd, buf_string(start) + n_written, start->size - n_written) < 0)
        return error_errno(error, "cannot write %s", stub->path);
    return r;
}

/* A safetensors file starts with the size of its header. The loader refuses an absurd size. */
static int fetch_safetensors_header(struct stub *stub, struct error *error)
{
    uint64_t size;
    int r = fetch_up_to(stub, FIRST_PART_SIZE, error);
    if (r < 0 || stub->start.size < sizeof size)
        return r;
    memcpy(&size, stub->start.data, sizeof size);
    size = le64toh(size);
    return size > HEADER_MAX ? 0 : fetch_up_to(stub, sizeof size + size, error);
}

/*
 * The loader checks the values of RoPE's divisors, so those need to be plausible. This byte,
 * repeated, is a number near 1 in every float format.
 */
static int fill_rope_divisors(const struct stub *stub, const struct gguf *header,
                              struct error *error)
{
    char values[KV_HEAD_DIM_MAX / 2 * sizeof(float)];
    memset(values, 0x3f, sizeof values);
    for (size_t i = 0; i < header->n_tensors; i++) {
        const struct gguf_tensor *tensor = &header->tensors[i];
        if (strncmp(tensor->name, GGUF_ROPE_PREFIX, strlen(GGUF_ROPE_PREFIX)) == 0 &&
            tensor->offset < stub->file->size &&
            pwrite(stub->fd, values, sizeof values, (off_t)(header->data_start + tensor->offset)) <
                0)
            return error_errno(error, "cannot write %s", stub->path);
    }
    return 0;
}

/* A header that is damaged is no failure here: the loader reports the damage. */
static int fetch_gguf_header(struct stub *stub, struct error *error)
{
    for (uint64_t end = FIRST_PART_SIZE;; end *= PART_GROWTH) {
        int r = fetch_up_to(stub, end, error);
        if (r < 0)
            return r;
        CLEANUP(gguf_closep) struct gguf *header = NULL;
        r = gguf_open(stub->path, &header, &(struct error){0});
        if (r == 0)
            return fill_rope_divisors(stub, header, error);
        if (r != -ENODATA || end >= MIN(stub->file->size, HEADER_MAX))
            return 0;
    }
}

static int make_stub(struct remote *remote, const struct remote_file *file, const char *path,
                     struct error *error)
{
    CLEANUP(stub_free)
    struct stub stub = {.remote = remote, .file = file, .path = path};
    if ((stub.fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        return error_errno(error, "cannot make %s", path);
    int r = variant_is_file(file->name) ? fetch_gguf_header(&stub, error)
                                        : fetch_safetensors_header(&stub, error);
    if (r == 0 && ftruncate(stub.fd, (off_t)file->size) < 0)
        return error_errno(error, "cannot make the sparse file %s", path);
    return r;
}

static int add_weights(const struct store *store, const struct remote_file *file,
                       const char *folder, struct error *error)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s", folder, file->name);
    CLEANUP(freep) char *parent = xmemdup(path, strrchr(path, '/') - path);
    CLEANUP(freep) char *cached = store_find(store, file);
    int r = file_make_folders(parent, 0700, error);
    if (r < 0)
        return r;
    if (!cached)
        return make_stub(store->remote, file, path, error);
    return symlink(cached, path) < 0 ? error_errno(error, "cannot make %s", path) : 0;
}

/* Links all that the snapshot has and `folder` lacks: the configuration, tokenizer and so on. */
static int add_small_files(const struct store *store, const char *folder, struct error *error)
{
    CLEANUP(freep) char *snapshot = realpath(store->snapshot, NULL);
    DIR *entries = snapshot ? opendir(snapshot) : NULL;
    if (!entries)
        return error_errno(error, "cannot read %s", store->snapshot);
    int r = 0;
    for (struct dirent *entry; r == 0 && (entry = readdir(entries));) {
        CLEANUP(freep) char *target = xasprintf("%s/%s", snapshot, entry->d_name);
        CLEANUP(freep) char *path = xasprintf("%s/%s", folder, entry->d_name);
        if (symlink(target, path) < 0 && errno != EEXIST)
            r = error_errno(error, "cannot make %s", path);
    }
    closedir(entries);
    return r;
}

/* What the daemon would be given: the first GGUF shard, or else the folder. The caller frees. */
static char *model_path(const char *folder, const struct remote_file *files)
{
    return variant_is_file(files->name) ? xasprintf("%s/%s", folder, files->name) : xstrdup(folder);
}

static int check_in(const char *folder, const struct store *store, const struct remote_file *files,
                    size_t n_files, struct error *error)
{
    int r = 0;
    for (size_t i = 0; i < n_files && r == 0; i++)
        r = add_weights(store, &files[i], folder, error);
    if (r == 0 && !variant_is_file(files->name))
        r = add_small_files(store, folder, error);
    if (r < 0)
        return r;
    CLEANUP(freep) char *path = model_path(folder, files);
    return check(path, folder, error);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    remove(path);
    return 0;
}

int support_check_remote(const struct store *store, const struct remote_file *files, size_t n_files,
                         struct error *error)
{
    size_t n_held = 0;
    while (n_held < n_files && store_has(store, &files[n_held]))
        n_held++;
    if (n_held == n_files) {
        CLEANUP(freep) char *path = model_path(store->snapshot, files);
        return support_check_path(path, error);
    }

    const char *temporary = file_env("TMPDIR") ?: P_tmpdir;
    CLEANUP(freep) char *folder = xasprintf("%s/kvctl-pull.XXXXXX", temporary);
    if (!mkdtemp(folder))
        return error_errno(error, "cannot make a folder in %s (TMPDIR)", temporary);
    int r = check_in(folder, store, files, n_files, error);
    nftw(folder, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS);
    return r;
}
