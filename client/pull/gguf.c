#include "client/pull/gguf.h"

#include <errno.h>
#include <string.h>

#include "client/pull/support.h"
#include "common/base/alloc.h"
#include "common/catalog/hub_gguf.h"

void gguf_plan_free(struct gguf_plan *plan)
{
    variants_free(&plan->offered);
    free(plan->files);
    free(plan->names);
    *plan = (struct gguf_plan){0};
}

static void add_variant(void *variants, const char *name)
{
    variants_add(variants, name);
}

int gguf_list(struct remote *remote, struct gguf_plan *plan, struct error *error)
{
    const char *tag = remote->name->tag;
    if (!variant_is_file(tag))
        return remote_list(remote, add_variant, &plan->offered, error);
    variants_add(&plan->offered, tag);
    if (plan->offered.n == 0)
        return error_set(error, EINVAL, "%s is a projector or an importance matrix, not a model",
                         tag);
    return 0;
}

int gguf_choose(struct remote *remote, struct gguf_plan *plan, bool force, struct error *error)
{
    const struct variants *variants = &plan->offered;
    struct error cause;
    int r = variants_choose(variants, remote->name->tag, &plan->variant, error);
    if (r < 0)
        return r;
    if (!force && variants_check_type(variants, plan->variant, &cause) < 0)
        return error_set(error, ENOTSUP, "%.720s" SUPPORT_FORCE_HINT, cause.message);

    int n_files = variant_n_files(plan->variant);
    plan->files = xcalloc(n_files, sizeof *plan->files);
    plan->names = xcalloc(n_files, sizeof *plan->names);
    for (int i = 0; i < n_files && r == 0; i++) {
        struct remote_file *file = &plan->files[i];
        variant_file(plan->variant, i, plan->names[i]);
        file->name = plan->names[i];
        r = i == 0 ? remote_open(remote, file, error) : remote_stat(remote, file, error);
        if (r == 0 && file->presence != REMOTE_PRESENT)
            return error_set(error, ENOENT, "it lacks the shard %s", file->name);
    }
    return r;
}

/*
 * Safetensors weights are found only in the snapshot that the ref names. So if that snapshot has
 * them, the ref stays, provided that the new GGUF file can be found without moving it.
 */
static bool should_keep_ref(const struct store *store)
{
    const struct hub_name *name = store->remote->name;
    CLEANUP(freep) char *folder = NULL;
    struct hub_gguf found;
    struct error ignored;
    return hub_find(name, &folder, &ignored) == 0 && hub_gguf_find(name, &found, &ignored) == 0 &&
           strstr(found.snapshot, store->remote->commit);
}

int gguf_publish(const struct store *store, struct error *error)
{
    return should_keep_ref(store) ? 0 : store_publish(store, error);
}
