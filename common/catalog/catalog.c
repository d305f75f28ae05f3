#include "common/catalog/catalog.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/catalog/hub_gguf.h"
#include "common/catalog/ollama.h"

struct listing {
    struct hub_models *models;
    void (*warn)(const char *message);
    struct buf seen; /* names, each between line feeds */
};

static void list_ollama_model(const char *name, void *context)
{
    struct listing *listing = context;
    CLEANUP(freep) char *path = NULL, *line = xasprintf("\n%s\n", name);
    if (strcasestr(buf_string(&listing->seen), line))
        return;
    buf_add_string(&listing->seen, line);

    struct error error;
    struct stat info;
    int r = ollama_find(name, &path, &error);
    if (r == 0 && stat(path, &info) == 0)
        hub_gguf_add(listing->models, name, path, info.st_size);
    else if (r < 0 && r != -ENODATA && listing->warn)
        listing->warn(error.message);
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(((const struct hub_model *)a)->id, ((const struct hub_model *)b)->id);
}

int catalog_list(struct hub_models *out, void (*warn)(const char *message), struct error *error)
{
    int r = hub_list(out, error);
    hub_gguf_list(out);
    struct listing listing = {.models = out, .warn = warn};
    ollama_list(list_ollama_model, &listing);
    buf_free(&listing.seen);
    if (out->n)
        qsort(out->models, out->n, sizeof *out->models, compare_ids);
    return r;
}

static int find_gguf(const struct hub_name *name, char **path, struct error *error)
{
    struct hub_gguf found;
    int r = hub_gguf_find(name, &found, error);
    if (r == 0)
        *path = xasprintf("%s/%s", found.snapshot, found.name);
    return r;
}

int catalog_find_pulled(const struct hub_name *name, char **path, struct error *error)
{
    if (*name->tag)
        return find_gguf(name, path, error);
    int r = hub_find(name, path, error);
    struct error cause;
    int other = r == -ENOENT ? find_gguf(name, path, &cause) : -ENOENT;
    if (other == -ENOENT)
        return r;
    return other < 0 ? error_set(error, -other, "%s", cause.message) : 0;
}

static const char *after_slash(const char *name)
{
    const char *slash = strrchr(name, '/');
    return slash ? slash + 1 : name;
}

/* Whether `ref` differs from `id` only in letter case, a missing owner or an Ollama tag. */
static bool resembles(const char *ref, const char *id)
{
    size_t size = strcspn(ref, ":");
    const char *model = after_slash(id);
    return strcasecmp(ref, id) == 0 || strcasecmp(ref, model) == 0 ||
           (strncasecmp(ref, model, size) == 0 && model[size] == ':') ||
           (!ref[size] && strncasecmp(ref, id, size) == 0 && id[size] == ':');
}

/* Writes the not-found error. `cause` is why the cache lacks `ref`, or NULL if it is no hub id. */
static int explain_not_found(const char *ref, const char *cause, struct error *error)
{
    CLEANUP(hub_models_free) struct hub_models known = {0};
    CLEANUP(buf_free) struct buf guesses = {0};
    catalog_list(&known, NULL, error);
    for (size_t i = 0; i < known.n; i++)
        if (resembles(ref, known.models[i].id))
            buf_printf(&guesses, "%s%s", guesses.size ? " or " : "", known.models[i].id);
    if (guesses.size)
        return error_set(error, ENOENT, "there is no model '%s'; did you mean %s?", ref,
                         guesses.data);

    if (*ref && strchr("/.~", *ref))
        return error_set(error, ENOENT, "there is no file or folder %s", ref);
    if (variant_is_file(ref) && !strchr(ref, ':'))
        return error_set(error, ENOENT, "there is no file %s", ref);
    CLEANUP(freep) char *unreadable = ollama_unreadable_store();
    CLEANUP(freep)
    char *note =
        unreadable ? xasprintf(" (Ollama's store, %s, is not readable)", unreadable) : NULL;
    if (!cause)
        return error_set(error, ENOENT,
                         "'%s' is neither a path nor a model id such as " DEFAULT_MODEL "%s", ref,
                         note ?: "");
    if (strchr(ref, ':') && !strchr(ref, '/'))
        return error_set(error, ENOENT, "there is no model '%s'%s; `ollama pull` may get it", ref,
                         note ?: "");
    return error_set(error, ENOENT, "%s%s; run `kvctl pull %s`%s", cause, note ?: "", ref,
                     strchr(ref, '/') ? ", or give a path"
                                      : ", or for a name of Ollama's, `ollama pull`");
}

static int find_by_name(const char *ref, char **path, struct error *error)
{
    /* catalog_list gives Ollama's copy the hf.co/ prefix, and the hub cache's copy none. */
    if (strncmp(ref, "hf.co/", strlen("hf.co/")) == 0 &&
        ollama_find_manifest(ref, path, error) == 0)
        return 0;
    struct hub_name name;
    struct error cause;
    bool is_id = hub_parse_name(ref, &name, &cause) == 0;
    int r = is_id ? catalog_find_pulled(&name, path, &cause) : -ENOENT;
    if (r == 0)
        return 0;
    int other = ollama_find_manifest(ref, path, error);
    if (other != -ESRCH)
        return other;
    return r == -ENOENT ? explain_not_found(ref, is_id ? cause.message : NULL, error)
                        : error_set(error, -r, "%s", cause.message);
}

static int make_canonical(const char *path, char **out, struct error *error)
{
    const char *name = file_is_folder(path) ? "" : after_slash(path);
    CLEANUP(freep) char *given = xasprintf("%.*s", (int)(strlen(path) - strlen(name)), path);
    CLEANUP(freep) char *folder = realpath(*given ? given : ".", NULL);
    if (!folder)
        return error_errno(error, "cannot open %s", path);
    *out = xasprintf("%s%s%s", folder, *name && folder[1] ? "/" : "", name);
    return 0;
}

int catalog_resolve(const char *ref, char **path, struct error *error)
{
    *path = NULL;
    struct stat info;
    if (stat(ref, &info) == 0)
        return S_ISDIR(info.st_mode) || S_ISREG(info.st_mode)
                   ? make_canonical(ref, path, error)
                   : error_set(error, ENOTDIR, "%s is neither a folder nor a file", ref);
    if (errno == EACCES && strchr("/.", ref[0]))
        return error_errno(error, "cannot open %s", ref);
    CLEANUP(freep) char *found = NULL;
    int r = find_by_name(ref, &found, error);
    if (r < 0)
        return r;
    /* A manifest finds its blobs by its own path, so links within the store stay unresolved. */
    if (!ollama_is_manifest(found))
        return make_canonical(found, path, error);
    *path = TAKE(found);
    return 0;
}
