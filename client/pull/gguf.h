/* Pulls one GGUF model from a repository that may hold dozens (common/catalog/variant.h). */
#pragma once

#include "client/pull/store.h"

/* A zeroed struct is empty. */
struct gguf_plan {
    struct variants offered;
    const struct variant *variant; /* the chosen member of `offered` */
    struct remote_file *files;     /* its shards */
    char (*names)[VARIANT_NAME_SIZE];
};

void gguf_plan_free(struct gguf_plan *plan);

/* Lists the variants. A tag that is a file name needs no listing, so it works with any mirror. */
int gguf_list(struct remote *remote, struct gguf_plan *plan, struct error *error);

/*
 * Chooses a variant, opens `remote`, and looks up every shard, without writing anything. Unless
 * `force` is set, it rejects a file whose name shows an unsupported type.
 */
int gguf_choose(struct remote *remote, struct gguf_plan *plan, bool force, struct error *error);

/* Updates the revision's ref, if needed, so that the model's name resolves to the new shards. */
int gguf_publish(const struct store *store, struct error *error);
