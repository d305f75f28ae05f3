#include "common/catalog/hub.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/json.h"

#define REPO_PREFIX "models--"

enum { ID_PART_MAX = 96, REF_FILE_MAX = 256, SHARDS_MAX = 10000 };

/* What follows `prefix`, or NULL if `text` does not start with it. */
static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool ends_with(const char *text, const char *suffix)
{
    return strlen(text) >= strlen(suffix) && !strcmp(text + strlen(text) - strlen(suffix), suffix);
}

static char *path_in_home(const char *name)
{
    CLEANUP(freep) char *home = file_env_path("HF_HOME");
    if (!home)
        home = file_xdg_path("XDG_CACHE_HOME", ".cache", "huggingface");
    return xasprintf("%s/%s", home, name);
}

char *hub_cache_folder(void)
{
    char *path = file_env_path("HF_HUB_CACHE") ?: file_env_path("HUGGINGFACE_HUB_CACHE");
    return path ?: path_in_home("hub");
}

char *hub_token_path(void)
{
    return file_env_path("HF_TOKEN_PATH") ?: path_in_home("token");
}

bool hub_is_digest(const char *text, size_t n_digits)
{
    return strspn(text, "0123456789abcdef") == n_digits && !text[n_digits];
}

/* Counts the parts between slashes. 0 unless each is a plain name: not empty, "." or "..". */
static size_t count_parts(const char *text, const char *characters, size_t part_max)
{
    for (size_t n = 1;; n++) {
        size_t size = strspn(text, characters);
        if (size == 0 || size > part_max || text[0] == '.')
            return 0;
        text += size;
        if (*text != '/')
            return *text ? 0 : n;
        text++;
    }
}

/* The hub's rules for ids. The rules on dashes keep two ids from mapping to one folder. */
static bool is_id(const char *id)
{
    static const char *const forbidden[] = {"--", "..", "-/", "/-", "./"};
    for (size_t i = 0; i < ARRAY_SIZE(forbidden); i++)
        if (strstr(id, forbidden[i]))
            return false;
    size_t n_parts = count_parts(id, HUB_NAME_CHARACTERS, ID_PART_MAX);
    return (n_parts == 1 || n_parts == 2) && id[0] != '-' && !ends_with(id, "-") &&
           !ends_with(id, ".") && !ends_with(id, ".git");
}

/* Rewrites a page's path, OWNER/NAME[.git][/tree/REVISION[/FILE]][?QUERY], as a name. */
static char *name_from_page(const char *path)
{
    static const char *const views[] = {"/tree/", "/blob/", "/resolve/", "/commit/"};
    CLEANUP(freep) char *id = xmemdup(path, strcspn(path, "?#"));
    char *slash = strchr(id, '/'), *rest = strchrnul(slash ? slash + 1 : id, '/');
    for (size_t i = 0; i < ARRAY_SIZE(views); i++) {
        const char *revision = after(rest, views[i]);
        if (!revision)
            continue;
        const char *file = strchrnul(revision, '/');
        bool is_gguf = *file && variant_is_file(file);
        return xasprintf("%.*s@%.*s%s%s", (int)(rest - id), id, (int)(file - revision), revision,
                         is_gguf ? ":" : "", is_gguf ? file + 1 : "");
    }
    if (ends_with(id, "/"))
        id[strlen(id) - 1] = '\0';
    if (ends_with(id, ".git"))
        id[strlen(id) - strlen(".git")] = '\0';
    return TAKE(id);
}

/* Splits a string at `mark`, and returns the rest. A NULL `mark` gives NULL. */
static const char *cut(char *mark)
{
    if (mark)
        *mark++ = '\0';
    return mark;
}

int hub_parse_name(const char *text, struct hub_name *out, struct error *error)
{
    static const char *const sites[] = {"huggingface.co/", "www.huggingface.co/", "hf.co/"};
    const char *address = after(text, "https://") ?: after(text, "http://") ?: text, *page = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(sites) && !page; i++)
        page = after(address, sites[i]);

    CLEANUP(freep) char *id = page ? name_from_page(page) : xstrdup(text);
    char *colon = strchr(id, ':'), *at = strchr(id, '@');
    const char *tag = cut(colon), *revision = cut(at) ?: "main";
    if (!is_id(id) || (tag && *tag == '/'))
        return error_set(error, EINVAL, "'%.200s' is not a model id such as " DEFAULT_MODEL, text);
    if (strlen(revision) >= sizeof out->revision ||
        !count_parts(revision, HUB_NAME_CHARACTERS "+", SIZE_MAX))
        return error_set(error, EINVAL, "'%.200s' is not a branch, a tag or a commit id", revision);
    if (tag && !variant_is_tag(tag))
        return error_set(error, EINVAL, "'%.200s' is not a tag such as Q4_K_M, or a file's name",
                         tag);
    snprintf(out->tag, sizeof out->tag, "%s", tag ?: "");
    snprintf(out->id, sizeof out->id, "%s", id);
    snprintf(out->revision, sizeof out->revision, "%s", revision);
    return 0;
}

char *hub_repo_name(const struct hub_name *name)
{
    const char *slash = strchr(name->id, '/');
    if (!slash)
        return xasprintf(REPO_PREFIX "%s", name->id);
    return xasprintf(REPO_PREFIX "%.*s--%s", (int)(slash - name->id), name->id, slash + 1);
}

char *hub_repo_id(const char *repo_name)
{
    const char *owner = after(repo_name, REPO_PREFIX), *dashes = owner ? strstr(owner, "--") : NULL;
    if (dashes)
        return xasprintf("%.*s/%s", (int)(dashes - owner), owner, dashes + 2);
    return owner ? xstrdup(owner) : NULL;
}

static bool is_shard(struct json_object *value)
{
    if (!json_object_is_type(value, json_type_string))
        return false;
    const char *name = json_object_get_string(value);
    return strlen(name) == (size_t)json_object_get_string_len(value) &&
           count_parts(name, HUB_NAME_CHARACTERS "+", 200) == 1 && ends_with(name, ".safetensors");
}

/* Inserts in order. It searches from the end, where an index's next shard nearly always is. */
static void add_shard(struct hub_shards *shards, const char *name)
{
    size_t at = shards->n;
    while (at > 0 && strcmp(shards->names[at - 1], name) > 0)
        at--;
    if (at > 0 && strcmp(shards->names[at - 1], name) == 0)
        return;
    GROW(shards->names, shards->capacity, shards->n + 1);
    memmove(shards->names + at + 1, shards->names + at, (shards->n++ - at) * sizeof *shards->names);
    shards->names[at] = xstrdup(name);
}

int hub_read_shards(const char *folder, struct hub_shards *out, struct error *error)
{
    *out = (struct hub_shards){0};
    CLEANUP(json_object_putp) struct json_object *index = NULL;
    int r = json_load_object(folder, HUB_INDEX, true, &index, error);
    if (r < 0)
        return r;
    struct json_object *map = json_get(index, "weight_map");
    if (!json_object_is_type(map, json_type_object) || json_object_object_length(map) == 0)
        return error_set(error, EINVAL, "%s/" HUB_INDEX " has no weight_map", folder);

    json_object_object_foreach (map, tensor, file) {
        if (!is_shard(file)) {
            CLEANUP(freep) char *text = json_to_string(file, JSON_MINIMAL);
            return error_set(error, EINVAL,
                             "%s/" HUB_INDEX " names %.200s, which is not a plain "
                             "NAME.safetensors beside it",
                             folder, text);
        }
        (void)tensor;
        add_shard(out, json_object_get_string(file));
        if (out->n > SHARDS_MAX)
            return error_set(error, EFBIG, "%s/" HUB_INDEX " names over %d files", folder,
                             SHARDS_MAX);
    }
    return 0;
}

void hub_shards_free(struct hub_shards *shards)
{
    for (size_t i = 0; i < shards->n; i++)
        free(shards->names[i]);
    free(shards->names);
    *shards = (struct hub_shards){0};
}

int hub_add_size(const char *folder, const char *name, uint64_t *size_bytes, struct error *error)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s", folder, name);
    struct stat info;
    if (stat(path, &info) < 0)
        return errno == ENOENT ? error_set(error, ENOENT, "%s is missing", name)
                               : error_errno(error, "cannot read %s", path);
    *size_bytes += info.st_size;
    return 0;
}

/* Checks that the snapshot has a config.json and all its weights, and measures the weights. */
static int measure(const char *folder, uint64_t *size_bytes, struct error *error)
{
    int r = hub_add_size(folder, "config.json", &(uint64_t){0}, error);
    if (r < 0)
        return r;
    *size_bytes = 0;
    r = hub_add_size(folder, HUB_WEIGHTS, size_bytes, error);
    CLEANUP(freep) char *index = xasprintf("%s/" HUB_INDEX, folder);
    if (r != -ENOENT || !file_exists(index))
        return r;

    CLEANUP(hub_shards_free) struct hub_shards shards = {0};
    r = hub_read_shards(folder, &shards, error);
    for (size_t i = 0; i < shards.n && r == 0; i++)
        r = hub_add_size(folder, shards.names[i], size_bytes, error);
    return r;
}

int hub_read_ref(const char *repo, const char *revision, struct buf *commit, struct error *error)
{
    if (hub_is_digest(revision, HUB_SHA1_DIGITS)) {
        buf_add_string(commit, revision);
        return 0;
    }
    CLEANUP(freep) char *path = xasprintf("%s/refs/%s", repo, revision);
    int r = file_read(path, REF_FILE_MAX, commit, error);
    if (r < 0 && r != -EFBIG)
        return r;
    buf_truncate(commit, strcspn(buf_string(commit), "\r\n"));
    if (!hub_is_digest(buf_string(commit), HUB_SHA1_DIGITS))
        return error_set(error, EINVAL, "%s does not hold a commit id", path);
    return 0;
}

static int find(const struct hub_name *name, char **folder, uint64_t *size_bytes,
                struct error *error)
{
    CLEANUP(freep) char *cache = hub_cache_folder(), *repo_name = hub_repo_name(name);
    CLEANUP(freep) char *repo = xasprintf("%s/%s", cache, repo_name);
    CLEANUP(buf_free) struct buf commit = {0};
    int r = hub_read_ref(repo, name->revision, &commit, error);
    if (r < 0 && r != -ENOENT)
        return r == -EINVAL ? -ENOENT : r; /* A pull repairs a damaged ref. */

    CLEANUP(freep) char *snapshot = xasprintf("%s/snapshots/%s", repo, buf_string(&commit));
    if (r < 0 || !file_is_folder(snapshot))
        return error_set(error, ENOENT, "%s@%s is not in the cache at %s", name->id, name->revision,
                         cache);
    r = measure(snapshot, size_bytes, error);
    if (r == -ENOENT)
        return error_wrap(error, r, "only a part of %s is in the cache", name->id);
    if (r == 0)
        *folder = TAKE(snapshot);
    return r;
}

int hub_find(const struct hub_name *name, char **folder, struct error *error)
{
    *folder = NULL;
    return find(name, folder, &(uint64_t){0}, error);
}

/* Adds the model if it is usable. Partial downloads by other programs are skipped silently. */
static bool list_model(const char *id, struct hub_models *out)
{
    struct hub_name name;
    struct hub_model model = {0};
    struct error ignored;
    if (hub_parse_name(id, &name, &ignored) < 0 ||
        find(&name, &model.folder, &model.size_bytes, &ignored) < 0)
        return false;
    char *canonical = realpath(model.folder, NULL);
    if (canonical) {
        free(model.folder);
        model.folder = canonical;
    }

    CLEANUP(json_object_putp) struct json_object *config = NULL;
    json_load_object(model.folder, "config.json", true, &config, &ignored);
    model.id = xstrdup(id);
    model.type = xstrdup(json_get_string(config, "model_type") ?: "");
    GROW(out->models, out->capacity, out->n + 1);
    out->models[out->n++] = model;
    return true;
}

static void list_repo(const char *cache, const char *repo_name, struct hub_models *out)
{
    CLEANUP(freep) char *id = hub_repo_id(repo_name);
    if (!id || list_model(id, out))
        return;

    CLEANUP(freep) char *path = xasprintf("%s/%s/snapshots", cache, repo_name);
    DIR *snapshots = opendir(path);
    if (!snapshots)
        return;
    for (struct dirent *entry; (entry = readdir(snapshots));) {
        CLEANUP(freep) char *pinned = xasprintf("%s@%s", id, entry->d_name);
        list_model(pinned, out);
    }
    closedir(snapshots);
}

int hub_list(struct hub_models *out, struct error *error)
{
    *out = (struct hub_models){0};
    CLEANUP(freep) char *cache = hub_cache_folder();
    DIR *repos = opendir(cache);
    if (!repos)
        return errno == ENOENT ? 0 : error_errno(error, "cannot read %s", cache);
    for (struct dirent *entry; (entry = readdir(repos));)
        list_repo(cache, entry->d_name, out);
    closedir(repos);
    return 0;
}

void hub_models_free(struct hub_models *models)
{
    for (size_t i = 0; i < models->n; i++) {
        free(models->models[i].id);
        free(models->models[i].folder);
        free(models->models[i].type);
    }
    free(models->models);
    *models = (struct hub_models){0};
}
