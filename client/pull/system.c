#include "client/pull/system.h"

#include <dirent.h>
#include <errno.h>
#include <fts.h>
#include <pwd.h>
#include <sys/stat.h>

#include "client/common/service.h"
#include "common/base/alloc.h"
#include "common/base/file.h"

/* Files that are made in a set-group-ID folder get the folder's group. */
enum { RESTRICTED_FOLDER_MODE = S_ISGID | 0750, RESTRICTED_FILE_MODE = 0640 };

/*
 * The token is still read from the caller's HF_HOME, and is never copied. Ollama's store and
 * LLAMA_CACHE are disabled: the service may be unable to read them, and their owners could change
 * them.
 */
int system_use_store(struct error *error)
{
    umask(022);
    int r = file_make_folders(SERVICE_MODELS, 0777, error);
    if (r == 0 && access(SERVICE_MODELS, W_OK) < 0)
        r = error_errno(error, "cannot write to " SERVICE_MODELS);
    if (r == -EACCES)
        return error_set(error, EACCES,
                         "you may not write to " SERVICE_MODELS
                         "; --system needs root, so use sudo");
    if (r == 0 && (setenv("HF_HUB_CACHE", SERVICE_MODELS, true) < 0 ||
                   setenv("OLLAMA_MODELS", "/dev/null", true) < 0 || unsetenv("LLAMA_CACHE") < 0))
        r = error_errno(error, "cannot set the environment");
    return r;
}

static int restrict_entry(const FTSENT *entry, gid_t group, struct error *error)
{
    if (entry->fts_info != FTS_D && entry->fts_info != FTS_F)
        return 0;
    const char *path = entry->fts_path;
    mode_t mode = entry->fts_info == FTS_D ? RESTRICTED_FOLDER_MODE : RESTRICTED_FILE_MODE;
    if (entry->fts_statp->st_gid == group && (entry->fts_statp->st_mode & ALLPERMS) == mode)
        return 0;
    /* Another pull may just have renamed the file. */
    if ((chown(path, -1, group) < 0 || chmod(path, mode) < 0) && errno != ENOENT)
        return error_errno(error, "cannot restrict %s to root and the service", path);
    return 0;
}

/* The walk restricts `repo` itself first, which closes the whole tree at once. */
static int restrict_repo(char *repo, const char *id, struct progress *progress, struct error *error)
{
    const struct passwd *service = getpwnam(SERVICE_USER);
    gid_t group = service ? service->pw_gid : 0;
    FTS *walk = fts_open((char *[]){repo, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk)
        return error_errno(error, "cannot read %s", repo);
    int r = 0;
    for (const FTSENT *entry; r == 0 && (entry = fts_read(walk));)
        r = restrict_entry(entry, group, error);
    fts_close(walk);
    if (r == 0)
        progress_note(progress, "%s is not public, so only root %s", id,
                      service ? "and the service can read it"
                              : "can read it: there is no user " SERVICE_USER
                                " yet; run `systemd-sysusers`, and pull again");
    return r;
}

static bool is_restricted(const char *repo)
{
    struct stat info;
    return stat(repo, &info) == 0 && !(info.st_mode & S_IRWXO);
}

int system_protect(struct store *store, const char *file_name, struct error *error)
{
    struct remote *remote = store->remote;
    int r = remote_ask_without_token(remote, file_name, error);
    if (r == -EAGAIN)
        return r;
    if (r == 0 && !is_restricted(store->repo))
        return 0;
    store->blob_mode = RESTRICTED_FILE_MODE;
    if ((r = file_make_folders(store->repo, 0700, error)) < 0)
        return r;
    return restrict_repo(store->repo, remote->name->id, remote->progress, error);
}

static int protect_other(struct http *http, const char *repo_name, struct progress *progress,
                         struct error *error)
{
    CLEANUP(freep) char *id = hub_repo_id(repo_name);
    CLEANUP(freep) char *repo = xasprintf(SERVICE_MODELS "/%s", repo_name);
    struct hub_name name;
    struct error cause;
    if (!id || hub_parse_name(id, &name, &cause) < 0 || is_restricted(repo))
        return 0;
    /* The hub denies access before it looks for the file, so the file need not exist. */
    struct remote remote = {.http = http, .progress = progress, .name = &name};
    int r = remote_ask_without_token(&remote, "config.json", &cause);
    if (r == -EAGAIN)
        progress_note(progress, "warning: cannot tell whether %s is public: %s", id, cause.message);
    return r == -EACCES ? restrict_repo(repo, id, progress, error) : 0;
}

int system_protect_others(struct http *http, struct progress *progress, struct error *error)
{
    DIR *repos = opendir(SERVICE_MODELS);
    if (!repos)
        return error_errno(error, "cannot read " SERVICE_MODELS);
    int r = 0;
    for (struct dirent *entry; r == 0 && (entry = readdir(repos));)
        r = protect_other(http, entry->d_name, progress, error);
    closedir(repos);
    return r;
}
