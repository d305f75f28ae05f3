#include "client/pull/pull.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/hub_gguf.h"
#include "base/json.h"
#include "client/pull/gguf.h"
#include "client/pull/settings.h"
#include "client/pull/store.h"

/* A hub that is down from the start is reported within a second. */
enum { FIRST_CONTACT_ATTEMPTS = 3 };

enum { CONFIG, TOKENIZER };

/* The files beside the weights. All after the first two are optional. */
static const char *const small_names[] = {
    [CONFIG] = "config.json", [TOKENIZER] = "tokenizer.json", "generation_config.json",
    "tokenizer_config.json",  "special_tokens_map.json",      "chat_template.jinja",
    "chat_template.json",
};

struct plan {
    struct remote_file small[ARRAY_SIZE(small_names)], weights, index;
};

static int look_up(struct store *store, const char *name, struct remote_file *file,
                   struct error *error)
{
    *file = (struct remote_file){.name = name, .presence = REMOTE_ABSENT};
    return store_knows_absent(store, name) ? 0 : remote_describe(store->remote, file, error);
}

/* Asks about everything but config.json and the shards. It writes nothing. */
static int make_plan(struct store *store, struct plan *plan, struct error *error)
{
    for (size_t i = TOKENIZER; i < ARRAY_SIZE(small_names); i++) {
        int r = look_up(store, small_names[i], &plan->small[i], error);
        if (r < 0)
            return r;
        if (plan->small[TOKENIZER].presence != REMOTE_PRESENT)
            return error_set(
                error, ENOENT,
                "it has no tokenizer.json, the only form of tokenizer that " PACKAGE_NAME " reads");
    }
    int r = look_up(store, HUB_WEIGHTS, &plan->weights, error);
    if (r < 0 || plan->weights.presence == REMOTE_PRESENT)
        return r;
    r = look_up(store, HUB_INDEX, &plan->index, error);
    if (r < 0 || plan->index.presence == REMOTE_PRESENT)
        return r;
    return error_set(error, ENOENT,
                     "it has no safetensors weights: neither " HUB_WEIGHTS " nor " HUB_INDEX);
}

static int add_all(struct store *store, const struct remote_file *files, size_t n_files,
                   struct error *error)
{
    int r = 0;
    for (size_t i = 0; i < n_files && r == 0; i++)
        r = store_add(store, &files[i], error);
    return r;
}

static int add_shards(struct store *store, struct error *error)
{
    CLEANUP(hub_shards_free) struct hub_shards shards = {0};
    int r = hub_read_shards(store->snapshot, &shards, error);
    if (r < 0)
        return r;
    CLEANUP(freep) struct remote_file *files = xcalloc(shards.n, sizeof *files);
    for (size_t i = 0; i < shards.n; i++) {
        r = look_up(store, shards.names[i], &files[i], error);
        if (r < 0)
            return r;
        if (files[i].presence != REMOTE_PRESENT)
            return error_set(error, ENOENT, "it has no %s, which " HUB_INDEX " names",
                             files[i].name);
    }
    return store_add_weights(store, files, shards.n, error);
}

/* Only a warning, since other programs share the cache. It comes before the gigabytes do. */
static void warn_if_unusable(struct store *store)
{
    CLEANUP(json_object_putp) struct json_object *config = NULL;
    struct error ignored;
    json_load_object(store->snapshot, small_names[CONFIG], true, &config, &ignored);
    const char *type = json_get_string(config, "model_type") ?: "unknown";
    if (!hub_runs_type(type))
        progress_note(store->remote->progress,
                      "warning: " PACKAGE_NAME " cannot run %s models, only:" HUB_MODEL_TYPES,
                      type);
    else if (json_get(config, "quantization_config"))
        progress_note(store->remote->progress,
                      "warning: " PACKAGE_NAME " cannot run weights that are already quantised");
}

static int carry_out(struct store *store, const struct plan *plan, struct error *error)
{
    int r = add_all(store, plan->small, ARRAY_SIZE(plan->small), error);
    if (r < 0)
        return r;
    warn_if_unusable(store);
    if (plan->weights.presence == REMOTE_PRESENT)
        return store_add_weights(store, &plan->weights, 1, error);
    const struct remote_file marks[] = {plan->weights, plan->index};
    r = add_all(store, marks, ARRAY_SIZE(marks), error);
    return r < 0 ? r : add_shards(store, error);
}

void pull_result_free(struct pull_result *result)
{
    free(result->folder);
    free(result->file);
    *result = (struct pull_result){0};
}

/* `file` is a name within the snapshot, or NULL. */
static int set_paths(struct pull_result *out, const char *snapshot, const char *file,
                     struct error *error)
{
    pull_result_free(out);
    snprintf(out->commit, sizeof out->commit, "%s", strrchr(snapshot, '/') + 1);
    if (!(out->folder = realpath(snapshot, NULL)))
        return error_errno(error, "cannot open %s", snapshot);
    out->file = file ? xasprintf("%s/%s", out->folder, file) : NULL;
    return 0;
}

static int find_cached_gguf(const struct hub_name *name, struct pull_result *out,
                            struct error *error)
{
    struct hub_gguf found;
    int r = hub_gguf_find(name, &found, error);
    return r < 0 ? r : set_paths(out, found.snapshot, found.name, error);
}

/* Fills `out` if the model is whole in the cache. */
static int find_cached(const struct hub_name *name, struct pull_result *out, struct error *error)
{
    if (*name->tag)
        return find_cached_gguf(name, out, error);
    CLEANUP(freep) char *folder = NULL;
    int r = hub_find(name, &folder, error);
    if (r < 0)
        return find_cached_gguf(name, out, &(struct error){0}) < 0 ? r : 0;
    CLEANUP(freep) char *tokenizer = xasprintf("%s/%s", folder, small_names[TOKENIZER]);
    if (!file_exists(tokenizer))
        return error_set(error, ENOENT, "%s is missing", tokenizer);
    return set_paths(out, folder, NULL, error);
}

/* For a failure before anything was fetched: it stands only if `out` holds no cached copy. */
static int fall_back(int result, const char *reason, struct progress *progress,
                     struct pull_result *out)
{
    if (!out->folder)
        return result;
    progress_note(progress, "using the copy in the cache, which may be out of date: %s", reason);
    out->offline = true;
    return 0;
}

static int first_attempts(const struct pull_result *cached)
{
    return cached->folder ? 1 : FIRST_CONTACT_ATTEMPTS;
}

static int conclude(const struct store *store, const char *file, struct pull_result *out,
                    struct error *error)
{
    int r = set_paths(out, store->snapshot, file, error);
    out->downloaded_bytes = store->n_received;
    return r;
}

/* Without a tag, `error` comes in saying why there are no safetensors weights to pull. */
static int pull_gguf(struct remote *remote, struct pull_result *out, struct error *error)
{
    CLEANUP(gguf_plan_free) struct gguf_plan plan = {0};
    bool has_tag = *remote->name->tag;
    struct error cause;
    int r = gguf_list(remote, &plan, first_attempts(out), &cause);
    if (!has_tag && (r == 0 || r == -ENOENT) && plan.offered.n == 0)
        return fall_back(-ENOENT, error->message, remote->progress, out);
    if (r == 0)
        r = gguf_choose(remote, &plan, first_attempts(out), &cause);
    if (r < 0) {
        *error = cause;
        bool is_ambiguous = has_tag && r == -ENOTUNIQ;
        return is_ambiguous ? r : fall_back(r, error->message, remote->progress, out);
    }
    if (!has_tag)
        progress_note(remote->progress, "it has GGUF weights; taking %s:%s", remote->name->id,
                      variants_tag(&plan.offered, plan.variant));

    CLEANUP(store_free) struct store store = store_make(remote);
    r = gguf_carry_out(&store, &plan, error);
    return r < 0 ? r : conclude(&store, plan.variant->name, out, error);
}

static int pull_untagged(struct remote *remote, struct pull_result *out, struct error *error)
{
    struct plan plan = {.small[CONFIG].name = small_names[CONFIG]};
    int r = remote_open(remote, &plan.small[CONFIG], first_attempts(out), error);
    if (r == -ENOENT)
        return pull_gguf(remote, out, error);
    if (r < 0)
        return fall_back(r, error->message, remote->progress, out);

    CLEANUP(store_free) struct store store = store_make(remote);
    r = make_plan(&store, &plan, error);
    if (r == -ENOENT)
        return pull_gguf(remote, out, error);
    if (r == 0)
        r = carry_out(&store, &plan, error);
    if (r == 0)
        r = store_publish(&store, error);
    return r < 0 ? r : conclude(&store, NULL, out, error);
}

int pull_model(const struct hub_name *name, struct progress *progress, struct pull_result *out,
               struct error *error)
{
    int r = find_cached(name, out, error);
    if (settings_offline())
        return r < 0 ? error_wrap(error, r, "HF_HUB_OFFLINE is set")
                     : fall_back(0, "HF_HUB_OFFLINE is set", progress, out);

    CLEANUP(http_freep) struct http *http = NULL;
    r = http_new(&http, error);
    if (r < 0)
        return r;
    struct remote remote = {.http = http, .progress = progress, .name = name};
    return *name->tag ? pull_gguf(&remote, out, error) : pull_untagged(&remote, out, error);
}
