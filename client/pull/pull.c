#include "client/pull/pull.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "client/pull/gguf.h"
#include "client/pull/settings.h"
#include "client/pull/support.h"
#include "client/pull/system.h"
#include "client/pull/templates.h"
#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/catalog/hub_gguf.h"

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

/* Looks up every file except config.json and the shards. It writes nothing. */
static int make_plan(struct store *store, struct plan *plan, struct error *error)
{
    for (size_t i = TOKENIZER; i < ARRAY_SIZE(small_names); i++) {
        int r = store_look_up(store, small_names[i], &plan->small[i], error);
        if (r < 0)
            return r;
        if (plan->small[TOKENIZER].presence != REMOTE_PRESENT)
            return error_set(
                error, ENOENT,
                "it has no tokenizer.json, the only form of tokenizer that " PACKAGE_NAME " reads");
    }
    int r = store_look_up(store, HUB_WEIGHTS, &plan->weights, error);
    if (r < 0 || plan->weights.presence == REMOTE_PRESENT)
        return r;
    r = store_look_up(store, HUB_INDEX, &plan->index, error);
    if (r < 0 || plan->index.presence == REMOTE_PRESENT)
        return r;
    return error_set(error, ENOENT,
                     "it has no safetensors weights: neither " HUB_WEIGHTS " nor " HUB_INDEX);
}

static int add_weights(struct store *store, const struct remote_file *files, size_t n_files,
                       const struct pull_options *options, struct error *error)
{
    /* Check support before disk space, so that nobody frees space for a model that cannot run. */
    int r = options->force ? 0 : support_check_remote(store, files, n_files, error);
    if (r != -ENOTSUP)
        r = store_check_room(store, files, n_files, error) ?: r;
    return r < 0 ? r : store_add_all(store, files, n_files, error);
}

static int add_shards(struct store *store, const struct pull_options *options, struct error *error)
{
    CLEANUP(hub_shards_free) struct hub_shards shards = {0};
    int r = hub_read_shards(store->snapshot, &shards, error);
    if (r < 0)
        return r;
    CLEANUP(freep) struct remote_file *files = xcalloc(shards.n, sizeof *files);
    for (size_t i = 0; i < shards.n; i++) {
        r = store_look_up(store, shards.names[i], &files[i], error);
        if (r < 0)
            return r;
        if (files[i].presence != REMOTE_PRESENT)
            return error_set(error, ENOENT, "it has no %s, which " HUB_INDEX " names",
                             files[i].name);
    }
    return add_weights(store, files, shards.n, options, error);
}

static int execute_plan(struct store *store, const struct plan *plan,
                        const struct pull_options *options, struct error *error)
{
    int r;
    if ((r = store_add_all(store, plan->small, ARRAY_SIZE(plan->small), error)) < 0 ||
        (r = templates_add(store, error)) < 0)
        return r;
    if (plan->weights.presence == REMOTE_PRESENT)
        return add_weights(store, &plan->weights, 1, options, error);
    const struct remote_file marks[] = {plan->weights, plan->index};
    r = store_add_all(store, marks, ARRAY_SIZE(marks), error);
    return r < 0 ? r : add_shards(store, options, error);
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

/* Fills `out` if the cache has the complete model. */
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

static int fill_result(const struct store *store, const char *file, struct pull_result *out,
                       struct error *error)
{
    int r = set_paths(out, store->snapshot, file, error);
    out->downloaded_bytes = store->n_received;
    return r;
}

/* Without a tag, `error` comes in saying why there are no safetensors weights to pull. */
static int pull_gguf(struct remote *remote, const struct pull_options *options,
                     struct pull_result *out, struct error *error)
{
    CLEANUP(gguf_plan_free) struct gguf_plan plan = {0};
    bool has_tag = *remote->name->tag;
    struct error cause;
    int r = gguf_list(remote, &plan, &cause);
    if (!has_tag && (r == 0 || r == -ENOENT) && plan.offered.n == 0)
        return -ENOENT;
    if (r < 0)
        return error_set(error, -r, "%s", cause.message);
    if ((r = gguf_choose(remote, &plan, options->force, error)) < 0)
        return r;
    if (!has_tag)
        progress_note(remote->progress, "it has GGUF weights; taking %s:%s", remote->name->id,
                      variants_tag(&plan.offered, plan.variant));

    CLEANUP(store_free) struct store store = store_make(remote);
    if (options->system)
        r = system_protect(&store, plan.files->name, error);
    if (r == 0)
        r = add_weights(&store, plan.files, variant_n_files(plan.variant), options, error);
    if (r == 0)
        r = gguf_publish(&store, error);
    return r < 0 ? r : fill_result(&store, plan.variant->name, out, error);
}

static int pull_untagged(struct remote *remote, const struct pull_options *options,
                         struct pull_result *out, struct error *error)
{
    struct plan plan = {.small[CONFIG].name = small_names[CONFIG]};
    int r = remote_open(remote, &plan.small[CONFIG], error);
    if (r < 0)
        return r == -ENOENT ? pull_gguf(remote, options, out, error) : r;

    CLEANUP(store_free) struct store store = store_make(remote);
    r = make_plan(&store, &plan, error);
    if (r == -ENOENT)
        return pull_gguf(remote, options, out, error);
    if (r == 0 && options->system)
        r = system_protect(
            &store, plan.weights.presence == REMOTE_PRESENT ? HUB_WEIGHTS : HUB_INDEX, error);
    if (r == 0)
        r = execute_plan(&store, &plan, options, error);
    if (r == 0)
        r = store_publish(&store, error);
    return r < 0 ? r : fill_result(&store, NULL, out, error);
}

static int pull_from_hub(const struct hub_name *name, const struct pull_options *options,
                         struct progress *progress, struct pull_result *out, struct error *error)
{
    CLEANUP(http_freep) struct http *http = NULL;
    int r = http_new(&http, error);
    if (r < 0)
        return r;
    struct remote remote = {.http = http, .progress = progress, .name = name};
    r = (*name->tag ? pull_gguf : pull_untagged)(&remote, options, out, error);
    if (options->system && r != -EAGAIN)
        return system_protect_others(http, progress, error) ?: r;
    return r;
}

static int pull_from_cache(const struct hub_name *name, const struct pull_options *options,
                           struct progress *progress, struct pull_result *out, struct error *error)
{
    int r = find_cached(name, out, error);
    if (r < 0)
        return error_wrap(error, r, "HF_HUB_OFFLINE is set");
    progress_note(progress,
                  "using the copy in the cache, which may be out of date: HF_HUB_OFFLINE is set");
    out->offline = true;
    return options->force ? 0 : support_check_path(out->file ?: out->folder, error);
}

int pull_model(const struct hub_name *name, const struct pull_options *options,
               struct progress *progress, struct pull_result *out, struct error *error)
{
    if (settings_offline())
        return pull_from_cache(name, options, progress, out, error);
    int r = pull_from_hub(name, options, progress, out, error);
    if (r < 0 && r != -ENOTSUP && find_cached(name, out, &(struct error){0}) == 0)
        progress_note(progress, "the copy in the cache is unchanged, and can still be used; with "
                                "HF_HUB_OFFLINE=1, pull finds that copy without asking the hub");
    return r;
}
