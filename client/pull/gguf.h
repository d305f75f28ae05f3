/* Pulling one GGUF model of a repository, which may hold dozens (base/variant.h). */
#pragma once

#include "client/pull/store.h"

/* A zeroed struct is empty. */
struct gguf_plan {
    struct variants offered;
    const struct variant *variant; /* one of those */
    struct remote_file *files;     /* its shards */
    char (*names)[VARIANT_NAME_SIZE];
};

void gguf_plan_free(struct gguf_plan *plan);

/* Asks the hub what it offers, unless the tag is a file's name, which any mirror can serve. */
int gguf_list(struct remote *remote, struct gguf_plan *plan, struct error *error);

/*
 * Chooses from that, opens `remote`, and describes every shard. It writes nothing. Unless `force`
 * is set, it refuses a file whose name shows a type that cannot run.
 */
int gguf_choose(struct remote *remote, struct gguf_plan *plan, bool force, struct error *error);

/* Sees that the model's name leads to the shards that were added to the store. */
int gguf_publish(const struct store *store, struct error *error);
