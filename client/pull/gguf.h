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
int gguf_list(struct remote *remote, struct gguf_plan *plan, int n_attempts, struct error *error);

/* Chooses from that, opens `remote`, and describes every shard. It writes nothing. */
int gguf_choose(struct remote *remote, struct gguf_plan *plan, int n_attempts, struct error *error);

/* Downloads it, and sees that the name leads to it. */
int gguf_carry_out(struct store *store, const struct gguf_plan *plan, struct error *error);
