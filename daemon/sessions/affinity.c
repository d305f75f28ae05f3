#include "daemon/sessions/affinity.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "common/catalog/catalog.h"

#define SNAPSHOTS "/snapshots/"

struct commit {
    char id[HUB_SHA1_DIGITS + 1];
};

/* Empty unless the path is in a snapshot of the hub cache. */
static struct commit commit_of(const char *path)
{
    struct commit commit = {0};
    for (const char *at = path ?: ""; (at = strstr(at, SNAPSHOTS)); at++) {
        const char *id = at + strlen(SNAPSHOTS);
        if (strspn(id, "0123456789abcdef") == HUB_SHA1_DIGITS && strchr("/", id[HUB_SHA1_DIGITS]))
            memcpy(commit.id, id, HUB_SHA1_DIGITS);
    }
    return commit;
}

static bool is_other_snapshot(const struct session *session, const char *path)
{
    struct commit used = commit_of(session->model_path), found = commit_of(path);
    return *used.id && *found.id && strcmp(used.id, found.id) != 0;
}

/* Returns ID@COMMIT[:TAG] if that snapshot is fully downloaded, and otherwise NULL. */
static char *name_at(struct hub_name name, const char *commit)
{
    CLEANUP(freep) char *path = NULL;
    if (!hub_is_digest(commit, HUB_SHA1_DIGITS))
        return NULL;
    snprintf(name.revision, sizeof name.revision, "%.*s", HUB_SHA1_DIGITS, commit);
    if (catalog_find_pulled(&name, &path, &(struct error){0}) < 0)
        return NULL;
    return xasprintf("%s@%s%s%s", name.id, commit, *name.tag ? ":" : "", name.tag);
}

/* For a session that stored its model's name but no path. With several complete snapshots any
 * choice would be a guess, so the result is NULL. */
static char *only_complete_snapshot(const struct hub_name *name)
{
    CLEANUP(freep) char *cache = hub_cache_folder(), *repo = hub_repo_name(name), *found = NULL;
    CLEANUP(freep) char *path = xasprintf("%s/%s" SNAPSHOTS, cache, repo);
    DIR *snapshots = strcmp(name->revision, "main") == 0 ? opendir(path) : NULL;
    if (!snapshots)
        return NULL;
    int n_complete = 0;
    for (struct dirent *entry; (entry = readdir(snapshots));) {
        char *complete = name_at(*name, entry->d_name);
        if (complete && n_complete++ == 0)
            found = complete;
        else
            free(complete);
    }
    closedir(snapshots);
    return n_complete == 1 ? TAKE(found) : NULL;
}

/* A relative path that was given from another working folder still has the same last component. */
static bool is_same_file_name(const char *name, const char *path)
{
    const char *slash = strrchr(name, '/');
    return strcmp(slash ? slash + 1 : name, strrchr(path, '/') + 1) == 0;
}

char *affinity_find(const struct session *session)
{
    CLEANUP(freep) char *path = NULL;
    struct error ignored;
    if (catalog_resolve(session->model, &path, &ignored) >= 0 && !is_other_snapshot(session, path))
        return NULL;

    struct hub_name name;
    bool is_id = hub_parse_name(session->model, &name, &ignored) >= 0;
    const char *used = session->model_path;
    if (!used)
        return is_id ? only_complete_snapshot(&name) : NULL;
    struct commit commit = commit_of(used);
    char *found = is_id ? name_at(name, commit.id) : NULL;
    if (!found && *used == '/' && (*commit.id || is_same_file_name(session->model, used)) &&
        catalog_resolve(used, &found, &ignored) < 0)
        return NULL;
    return found;
}

int affinity_missing_error(const struct session *session, const char *cause, struct error *error)
{
    return error_set(
        error, ENOENT,
        "the session's model, %.200s, is missing; bring it back, or name a model to go "
        "on with by -m: %s",
        session->model, cause);
}

int affinity_check(const struct session *session, const char *path, struct error *error)
{
    if (!is_other_snapshot(session, path))
        return 0;
    CLEANUP(freep)
    char *cause = xasprintf("the session used its snapshot %s, and the name now leads to %s",
                            commit_of(session->model_path).id, commit_of(path).id);
    return affinity_missing_error(session, cause, error);
}
