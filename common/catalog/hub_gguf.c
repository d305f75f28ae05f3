#include "common/catalog/hub_gguf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"

enum { DEPTH_MAX = 8, N_CACHES = 2, ARCHITECTURE_MAX = 64 };

/* NULL if there is no such cache. The caller frees. */
static char *cache_at(int index)
{
    CLEANUP(freep) char *cache = index == 0 ? hub_cache_folder() : file_env_path("LLAMA_CACHE");
    return cache && file_is_folder(cache) ? realpath(cache, NULL) : NULL;
}

/* Visits every non-folder under `root` by its relative path, without following links. */
static void walk(const char *root, const char *prefix, int depth,
                 void (*visit)(void *context, const char *name), void *context)
{
    CLEANUP(freep) char *folder = xasprintf("%s/%s", root, prefix);
    DIR *entries = depth < DEPTH_MAX ? opendir(folder) : NULL;
    if (!entries)
        return;
    for (struct dirent *entry; (entry = readdir(entries));) {
        struct stat info;
        if (entry->d_name[0] == '.' ||
            fstatat(dirfd(entries), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        bool is_folder = S_ISDIR(info.st_mode);
        CLEANUP(freep)
        char *name = xasprintf("%s%s%s", prefix, entry->d_name, is_folder ? "/" : "");
        if (is_folder)
            walk(root, name, depth + 1, visit, context);
        else
            visit(context, name);
    }
    closedir(entries);
}

static void add_variant(void *variants, const char *name)
{
    variants_add(variants, name);
}

struct snapshots {
    const char *repo;
    struct snapshot {
        char commit[HUB_SHA1_DIGITS + 1];
        int64_t rank; /* The highest is searched first. */
        bool has_ref; /* A ref points here, so it is not a former `main`. */
    } * all;
    size_t n, capacity;
};

static void snapshots_free(struct snapshots *snapshots)
{
    free(snapshots->all);
}

static void mark_ref(void *context, const char *revision)
{
    struct snapshots *snapshots = context;
    CLEANUP(buf_free) struct buf commit = {0};
    if (hub_read_ref(snapshots->repo, revision, &commit, &(struct error){0}) < 0)
        return;
    for (size_t i = 0; i < snapshots->n; i++)
        snapshots->all[i].has_ref |= strcmp(snapshots->all[i].commit, commit.data) == 0;
}

static int compare_ranks(const void *first, const void *second)
{
    const struct snapshot *a = first, *b = second;
    return a->rank != b->rank ? (a->rank < b->rank ? 1 : -1) : strcmp(a->commit, b->commit);
}

/* Lists a repository's snapshots: commit `current` first, then the rest, newest first. */
static struct snapshots read_snapshots(const char *repo, const char *current)
{
    struct snapshots out = {.repo = repo};
    CLEANUP(freep) char *path = xasprintf("%s/snapshots", repo), *refs = xasprintf("%s/refs", repo);
    DIR *entries = opendir(path);
    if (!entries)
        return out;
    for (struct dirent *entry; (entry = readdir(entries));) {
        struct stat info;
        if (!hub_is_digest(entry->d_name, HUB_SHA1_DIGITS) ||
            fstatat(dirfd(entries), entry->d_name, &info, 0) < 0)
            continue;
        struct snapshot snapshot = {.rank = strcmp(entry->d_name, current) == 0
                                                ? INT64_MAX
                                                : info.st_mtim.tv_sec * INT64_C(1000) +
                                                      info.st_mtim.tv_nsec / NS_PER_MS};
        memcpy(snapshot.commit, entry->d_name, sizeof snapshot.commit);
        GROW(out.all, out.capacity, out.n + 1);
        out.all[out.n++] = snapshot;
    }
    closedir(entries);
    if (out.n)
        qsort(out.all, out.n, sizeof *out.all, compare_ranks);
    walk(refs, "", 0, mark_ref, &out);
    return out;
}

static int measure(const char *snapshot, const struct variant *variant, uint64_t *size_bytes,
                   struct error *error)
{
    int r = 0;
    *size_bytes = 0;
    for (int i = 0; i < variant_n_files(variant) && r == 0; i++) {
        char name[VARIANT_NAME_SIZE];
        variant_file(variant, i, name);
        r = hub_add_size(snapshot, name, size_bytes, error);
    }
    return r;
}

static int find_in_snapshot(const char *repo, const char *commit, const struct hub_name *name,
                            struct hub_gguf *out, struct error *error)
{
    CLEANUP(freep) char *snapshot = xasprintf("%s/snapshots/%s", repo, commit);
    CLEANUP(variants_free) struct variants variants = {0};
    walk(snapshot, "", 0, add_variant, &variants);
    const struct variant *variant;
    int r = variants_choose(&variants, name->tag, &variant, error);
    if (r < 0)
        return error_wrap(error, r, "%s in the cache", name->id);
    r = measure(snapshot, variant, &(uint64_t){0}, error);
    if (r < 0)
        return r == -ENOENT ? error_wrap(error, r, "only a part of %s is in the cache", name->id)
                            : r;
    snprintf(out->snapshot, sizeof out->snapshot, "%s", snapshot);
    variant_file(variant, 0, out->name);
    return 0;
}

/* Returns -ESRCH, without a message, if the cache lacks the revision. */
static int find_in_cache(const char *cache, const struct hub_name *name, struct hub_gguf *out,
                         struct error *error)
{
    CLEANUP(freep) char *repo_name = hub_repo_name(name);
    CLEANUP(freep) char *repo = xasprintf("%s/%s", cache, repo_name);
    CLEANUP(buf_free) struct buf commit = {0};
    struct error cause;
    int r = hub_read_ref(repo, name->revision, &commit, &cause);
    if (r == -ENOENT)
        return -ESRCH;
    if (r < 0) /* A pull repairs a damaged ref. */
        return error_set(error, r == -EINVAL ? ENOENT : -r, "%s", cause.message);
    r = find_in_snapshot(repo, commit.data, name, out, error);
    if (r != -ENOENT || strcmp(name->revision, "main") != 0)
        return r;

    CLEANUP(snapshots_free) struct snapshots earlier = read_snapshots(repo, commit.data);
    for (size_t i = 0; i < earlier.n; i++)
        if (!earlier.all[i].has_ref &&
            find_in_snapshot(repo, earlier.all[i].commit, name, out, &cause) == 0)
            return 0;
    return r;
}

int hub_gguf_find(const struct hub_name *name, struct hub_gguf *out, struct error *error)
{
    CLEANUP(freep) char *hub_cache = hub_cache_folder();
    int r = error_set(error, ENOENT, "%s@%s is not in the cache at %s", name->id, name->revision,
                      hub_cache);
    for (int i = 0; i < N_CACHES && r == -ENOENT; i++) {
        CLEANUP(freep) char *cache = cache_at(i);
        r = cache ? find_in_cache(cache, name, out, error) : -ESRCH;
        r = r == -ESRCH ? -ENOENT : r;
    }
    return r;
}

/* The file's general.architecture, safe to print, or "". The caller frees. */
static char *read_architecture(const char *path)
{
    CLEANUP(gguf_closep) struct gguf *file = NULL;
    struct error ignored;
    if (gguf_open(path, &file, &ignored) < 0)
        return xstrdup("");
    struct gguf_reader reader = {.file = file, .error = &ignored};
    const char *name = gguf_string(&reader, "general.architecture", NULL) ?: "";
    return xmemdup(name, MIN(strspn(name, HUB_NAME_CHARACTERS), ARCHITECTURE_MAX));
}

void hub_gguf_add(struct hub_models *out, const char *id, const char *path, uint64_t size_bytes)
{
    for (size_t i = 0; i < out->n; i++)
        if (strcmp(out->models[i].id, id) == 0)
            return;
    GROW(out->models, out->capacity, out->n + 1);
    out->models[out->n++] =
        (struct hub_model){xstrdup(id), xstrdup(path), read_architecture(path), size_bytes};
}

enum resolution { RESOLVES_NOWHERE, RESOLVES_ELSEWHERE, RESOLVES_THERE };

static enum resolution resolve(const char *ref, const char *path)
{
    struct hub_name name;
    struct error ignored;
    struct hub_gguf found;
    if (hub_parse_name(ref, &name, &ignored) < 0 || hub_gguf_find(&name, &found, &ignored) < 0)
        return RESOLVES_NOWHERE;
    CLEANUP(freep) char *end = xasprintf("%s/%s", found.snapshot, found.name);
    return strcmp(end, path) == 0 ? RESOLVES_THERE : RESOLVES_ELSEWHERE;
}

/* Every candidate name is resolved, so that the list shows only names that work. */
static void list_snapshot(const char *repo, const char *id, const char *commit,
                          struct hub_models *out)
{
    CLEANUP(freep) char *snapshot = xasprintf("%s/snapshots/%s", repo, commit);
    CLEANUP(variants_free) struct variants variants = {0};
    walk(snapshot, "", 0, add_variant, &variants);
    for (size_t i = 0; i < variants.n; i++) {
        const struct variant *it = &variants.all[i];
        uint64_t size_bytes;
        if (measure(snapshot, it, &size_bytes, &(struct error){0}) < 0)
            continue;
        CLEANUP(freep) char *path = xasprintf("%s/%s", snapshot, it->name);
        CLEANUP(freep) char *by_tag = xasprintf("%s:%s", id, variants_tag(&variants, it));
        CLEANUP(freep) char *by_file = xasprintf("%s:%s", id, it->name);
        CLEANUP(freep) char *pinned = xasprintf("%s@%s", by_tag, commit);
        /* RESOLVES_ELSEWHERE means that a newer copy of this file exists. */
        enum resolution resolution = resolve(by_file, path);
        if (resolution == RESOLVES_THERE)
            hub_gguf_add(out, resolve(by_tag, path) == RESOLVES_THERE ? by_tag : by_file, path,
                         size_bytes);
        else if (resolution == RESOLVES_NOWHERE && resolve(pinned, path) == RESOLVES_THERE)
            hub_gguf_add(out, pinned, path, size_bytes);
    }
}

void hub_gguf_list(struct hub_models *out)
{
    for (int i = 0; i < N_CACHES; i++) {
        CLEANUP(freep) char *cache = cache_at(i);
        DIR *repos = cache ? opendir(cache) : NULL;
        if (!repos)
            continue;
        for (struct dirent *entry; (entry = readdir(repos));) {
            CLEANUP(freep) char *id = hub_repo_id(entry->d_name);
            if (!id)
                continue;
            CLEANUP(freep) char *repo = xasprintf("%s/%s", cache, entry->d_name);
            CLEANUP(snapshots_free) struct snapshots snapshots = read_snapshots(repo, "");
            for (size_t j = 0; j < snapshots.n; j++)
                list_snapshot(repo, id, snapshots.all[j].commit, out);
        }
        closedir(repos);
    }
}
