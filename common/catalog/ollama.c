#include "common/catalog/ollama.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/catalog/hub.h"

#define REGISTRY "registry.ollama.ai"
#define LIBRARY "library"
#define LAYER "application/vnd.ollama.image."

enum { HOST, OWNER, MODEL, TAG, N_PARTS };
enum { MANIFEST_MAX = 1 << 20 };

/* Where Ollama's installer, the distributions and the snap have its service keep models. */
static const char *const service_stores[] = {
    "/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama/models",
    "/var/lib/ollama", "/var/snap/ollama/common/models"};

static const char *const trees[] = {"manifests-v2", "manifests"};

/* The stores in the order in which they are searched, and then NULL. The caller frees. */
static char *store_at(size_t index)
{
    if (file_env("OLLAMA_MODELS"))
        return index == 0 ? file_env_path("OLLAMA_MODELS") : NULL;
    if (index == 0)
        return file_xdg_path("OLLAMA_MODELS", ".ollama", "models");
    return index <= ARRAY_SIZE(service_stores) ? xstrdup(service_stores[index - 1]) : NULL;
}

static bool is_part(const char *text)
{
    return *text && *text != '.' && !text[strspn(text, HUB_NAME_CHARACTERS ":")];
}

/* Normalises a host in place: two hosts have aliases, and a port's colon may be escaped. */
static const char *canonical_host(char *host)
{
    char *colon = strcasestr(host, "%3A");
    if (colon) {
        *colon = ':';
        memmove(colon + 1, colon + 3, strlen(colon + 2));
    }
    return strcasecmp(host, "ollama.com") == 0       ? REGISTRY
           : strcasecmp(host, "huggingface.co") == 0 ? "hf.co"
                                                     : host;
}

/* Splits `text` in place. Returns the index of the first part given, or -1 for an invalid name. */
static int parse_name(char *text, const char *parts[N_PARTS])
{
    char *colon = strrchr(text, ':');
    if (colon && !strchr(colon, '/')) {
        *colon = '\0';
        parts[TAG] = colon + 1;
    }
    int first = MODEL;
    for (char *slash; first > HOST && (slash = strrchr(text, '/')); *slash = '\0')
        parts[first--] = slash + 1;
    parts[first] = first == HOST ? canonical_host(text) : text;
    for (int i = 0; i < N_PARTS; i++)
        if (!is_part(parts[i]))
            return -1;
    return first;
}

struct walk {
    const char *const *wanted; /* NULL for every name */
    /* Returns true to end the walk. */
    bool (*visit)(const struct walk *walk, const char *manifest);
    void *context;

    const char *store, *parts[N_PARTS];
};

static bool walk_folder(struct walk *walk, const char *folder, int depth)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return false;
    bool done = false;
    for (struct dirent *entry; !done && (entry = readdir(entries));) {
        CLEANUP(freep) char *copy = xstrdup(entry->d_name);
        const char *part = walk->parts[depth] = depth == HOST ? canonical_host(copy) : copy;
        if (!is_part(part) || (walk->wanted && strcasecmp(part, walk->wanted[depth]) != 0))
            continue;
        CLEANUP(freep) char *path = xasprintf("%s/%s", folder, entry->d_name);
        done = depth == TAG ? walk->visit(walk, path) : walk_folder(walk, path, depth + 1);
    }
    closedir(entries);
    return done;
}

static bool walk_stores(struct walk walk)
{
    for (size_t i = 0;; i++) {
        CLEANUP(freep) char *given = store_at(i);
        if (!given)
            return false;
        CLEANUP(freep) char *store = realpath(given, NULL);
        walk.store = store;
        for (size_t j = 0; store && j < ARRAY_SIZE(trees); j++) {
            CLEANUP(freep) char *tree = xasprintf("%s/%s", store, trees[j]);
            if (walk_folder(&walk, tree, HOST))
                return true;
        }
    }
}

/* Checks the file's type before it is opened, since opening a FIFO would block. */
static int check_file(const char *path, uint64_t *size, struct error *error)
{
    struct stat info;
    if (stat(path, &info) < 0 || access(path, R_OK) < 0)
        return errno == ENOENT ? error_set(error, ENOENT, "%s is missing", path)
                               : error_errno(error, "cannot read %s", path);
    *size = info.st_size;
    return S_ISREG(info.st_mode) ? 0 : error_set(error, EINVAL, "%s is not a file", path);
}

static int load_manifest(const char *path, struct json_object **out, struct error *error)
{
    uint64_t size;
    int r = check_file(path, &size, error);
    if (r == 0 && size > MANIFEST_MAX)
        return error_set(error, EINVAL, "%s is too large for a manifest", path);
    return r < 0 ? r : json_load(path, out, error);
}

static bool has_string(const struct json_object *object, const char *key, const char *value)
{
    return strcmp(json_get_string(object, key) ?: "", value) == 0;
}

static int locate_blob(const char *store, const struct json_object *reference, char **path,
                       struct error *error)
{
    const char *digest = json_get_string(reference, "digest") ?: "";
    size_t start = strlen("sha256:");
    if (strncmp(digest, "sha256:", start) != 0 || !hub_is_digest(digest + start, HUB_SHA256_DIGITS))
        return error_set(error, EINVAL, "its manifest has a digest that is not a SHA-256");
    *path = xasprintf("%s/blobs/sha256-%s", store, digest + start);
    return 0;
}

void ollama_layers_free(struct ollama_layers *layers)
{
    for (int i = 0; i < OLLAMA_N_LAYERS; i++)
        free(layers->paths[i]);
    *layers = (struct ollama_layers){0};
}

/* Of several layers of one kind the last counts, as in Ollama. */
static int classify_layers(const struct json_object *manifest,
                           struct json_object *found[OLLAMA_N_LAYERS], bool *has_go_template,
                           struct error *error)
{
    static const char *const types[OLLAMA_N_LAYERS] = {
        [OLLAMA_WEIGHTS] = LAYER "model",
        [OLLAMA_SYSTEM] = LAYER "system",
        [OLLAMA_PARAMETERS] = LAYER "params",
        [OLLAMA_MESSAGES] = LAYER "messages",
    };
    struct json_object *layers = json_get(manifest, "layers");
    if (!json_object_is_type(layers, json_type_array) && !json_get(manifest, "config"))
        return error_set(error, EINVAL, "its manifest has no list of layers");
    for (size_t i = 0; i < json_length(layers); i++) {
        struct json_object *layer = json_object_array_get_idx(layers, i);
        if (has_string(layer, "mediaType", LAYER "adapter"))
            return error_set(error, ENOTSUP,
                             "it has a LoRA adapter, which " PACKAGE_NAME " cannot apply");
        if (found[OLLAMA_WEIGHTS] && has_string(layer, "mediaType", types[OLLAMA_WEIGHTS]))
            return error_set(error, ENOTSUP, "its weights are in several layers");
        *has_go_template |= has_string(layer, "mediaType", LAYER "template") ||
                            has_string(layer, "mediaType", LAYER "prompt");
        for (int kind = 0; kind < OLLAMA_N_LAYERS; kind++)
            if (has_string(layer, "mediaType", types[kind]))
                found[kind] = layer;
    }
    return found[OLLAMA_WEIGHTS]
               ? 0
               : error_set(error, ENODATA, "it has no GGUF weights on this machine");
}

static int locate_layer(const char *store, const struct json_object *layer, char **path,
                        struct error *error)
{
    uint64_t size;
    int r;
    if ((r = locate_blob(store, layer, path, error)) < 0 ||
        (r = check_file(*path, &size, error)) < 0)
        return r;
    struct json_object *stated = json_get(layer, "size");
    if (stated && json_object_get_uint64(stated) != size)
        return error_set(error, EINVAL, "%s has %" PRIu64 " bytes instead of %" PRIu64, *path, size,
                         json_object_get_uint64(stated));
    return 0;
}

static int read_manifest(const char *store, const struct json_object *manifest,
                         struct ollama_layers *out, struct error *error)
{
    struct json_object *found[OLLAMA_N_LAYERS] = {0};
    ollama_layers_free(out);
    int r = classify_layers(manifest, found, &out->has_go_template, error);
    for (int kind = 0; r == 0 && kind < OLLAMA_N_LAYERS; kind++)
        r = found[kind] ? locate_layer(store, found[kind], &out->paths[kind], error) : 0;
    return r;
}

/* A member of a manifest list is an inline manifest, or the digest of one. */
static int read_member(const char *store, const struct json_object *member,
                       struct ollama_layers *out, struct error *error)
{
    if (json_length(json_get(member, "layers")) > 0)
        return read_manifest(store, member, out, error);
    CLEANUP(freep) char *blob = NULL;
    CLEANUP(json_object_putp) struct json_object *manifest = NULL;
    int r;
    if ((r = locate_blob(store, member, &blob, error)) < 0 ||
        (r = load_manifest(blob, &manifest, error)) < 0)
        return r;
    return read_manifest(store, manifest, out, error);
}

/* A manifest list has an entry for each of Ollama's runners. Only some may have been pulled. */
static int read_list(const char *store, const struct json_object *list, struct ollama_layers *out,
                     struct error *error)
{
    int r = error_set(error, ENODATA, "it has no GGUF weights on this machine");
    for (int others = 0; others <= 1; others++) {
        for (size_t i = 0; i < json_length(list) && r < 0; i++) {
            struct json_object *member = json_object_array_get_idx(list, i);
            if (has_string(member, "runner", "llamacpp") != others &&
                !has_string(member, "format", "safetensors"))
                r = read_member(store, member, out, error);
        }
    }
    return r;
}

/* The store of STORE/TREE/HOST/OWNER/MODEL/TAG, or NULL for another path. The caller frees. */
static char *store_of(const char *manifest)
{
    CLEANUP(freep) char *store = xstrdup(manifest);
    char *slash = NULL;
    for (int i = 0; i <= N_PARTS; i++) {
        if (!(slash = strrchr(store, '/')))
            return NULL;
        *slash = '\0';
    }
    if (strcmp(slash + 1, trees[0]) != 0 && strcmp(slash + 1, trees[1]) != 0)
        return NULL;
    return TAKE(store);
}

bool ollama_is_manifest(const char *path)
{
    CLEANUP(freep) char *store = store_of(path);
    CLEANUP(freep) char *blobs = store ? xasprintf("%s/blobs", store) : NULL;
    return blobs && file_is_folder(blobs) && !file_is_folder(path);
}

int ollama_read_layers(const char *manifest, struct ollama_layers *out, struct error *error)
{
    *out = (struct ollama_layers){0};
    CLEANUP(freep) char *store = store_of(manifest);
    CLEANUP(json_object_putp) struct json_object *json = NULL;
    assert(store);
    int r = load_manifest(manifest, &json, error);
    if (r < 0)
        return r;
    struct json_object *list = json_get(json, "manifests");
    return list ? read_list(store, list, out, error) : read_manifest(store, json, out, error);
}

static bool take_manifest(const struct walk *walk, const char *file)
{
    *(char **)walk->context = xstrdup(file);
    return true;
}

/* Free *manifest and `layers` even on failure. */
static int find(const char *ref, char **manifest, struct ollama_layers *layers, struct error *error)
{
    CLEANUP(freep) char *copy = xstrdup(ref);
    const char *parts[N_PARTS] = {REGISTRY, LIBRARY, NULL, "latest"};
    struct walk walk = {.wanted = parts, .visit = take_manifest, .context = manifest};
    int first = parse_name(copy, parts);
    if (first >= 0 && !walk_stores(walk) && first == OWNER) {
        parts[HOST] = "hf.co";
        walk_stores(walk);
    }

    if (!*manifest)
        return error_set(error, ESRCH, "Ollama has no model '%.200s'", ref);
    struct error cause;
    int r = ollama_read_layers(*manifest, layers, &cause);
    if (r == -ENOENT || r == -EINVAL)
        return error_set(error, -r, "Ollama's %s is damaged: %s; `ollama pull` may mend it", ref,
                         cause.message);
    return r < 0 ? error_set(error, -r, "cannot use Ollama's %s: %s", ref, cause.message) : 0;
}

int ollama_find_manifest(const char *ref, char **manifest, struct error *error)
{
    CLEANUP(freep) char *found = NULL;
    CLEANUP(ollama_layers_free) struct ollama_layers layers = {0};
    int r = find(ref, &found, &layers, error);
    *manifest = r < 0 ? NULL : TAKE(found);
    return r;
}

int ollama_find(const char *ref, char **path, struct error *error)
{
    CLEANUP(freep) char *manifest = NULL;
    CLEANUP(ollama_layers_free) struct ollama_layers layers = {0};
    int r = find(ref, &manifest, &layers, error);
    *path = r < 0 ? NULL : TAKE(layers.paths[OLLAMA_WEIGHTS]);
    return r;
}

struct listing {
    void (*visit)(const char *name, void *context);
    void *context;
};

static bool visit_name(const struct walk *walk, const char *manifest)
{
    const char *const *parts = walk->parts;
    int first = strcmp(parts[HOST], REGISTRY) != 0   ? HOST
                : strcmp(parts[OWNER], LIBRARY) != 0 ? OWNER
                                                     : MODEL;
    CLEANUP(buf_free) struct buf name = {0};
    for (int i = first; i < N_PARTS; i++)
        buf_printf(&name, "%s%s", i == first ? "" : i == TAG ? ":" : "/", parts[i]);
    const struct listing *listing = walk->context;
    listing->visit(name.data, listing->context);
    return false;
}

void ollama_list(void (*visit)(const char *name, void *context), void *context)
{
    walk_stores((struct walk){.visit = visit_name, .context = &(struct listing){visit, context}});
}

char *ollama_blob(const char *digest, uint64_t size)
{
    for (size_t i = 0;; i++) {
        CLEANUP(freep) char *store = store_at(i);
        if (!store)
            return NULL;
        CLEANUP(freep) char *path = xasprintf("%s/blobs/sha256-%s", store, digest);
        uint64_t found;
        if (check_file(path, &found, &(struct error){0}) == 0 && found == size)
            return realpath(path, NULL);
    }
}

char *ollama_unreadable_store(void)
{
    for (size_t i = 0;; i++) {
        CLEANUP(freep) char *store = store_at(i);
        if (!store)
            return NULL;
        CLEANUP(freep) char *tree = xasprintf("%s/manifests", store);
        if (access(tree, R_OK | X_OK) < 0 && errno == EACCES)
            return TAKE(store);
    }
}
