/*
 * The threads that move pages between pools and the lower tiers, so that no step waits for that.
 *
 * All of this is for the engine thread. A save holds no reference to its page: whoever wants the
 * page revokes the save, and waits at most for one copy out of the pool.
 */
#pragma once

#include "common/base/worker.h"
#include "kernels/backend.h"
#include "libkv/cache/tiers.h"

struct offloader;
struct save;

/* A pool's way to the mover, and the context of `mover_hooks`. */
struct offload_pool {
    struct offloader *offloader;
    struct backend *backend;
    struct cache *cache;
    size_t page_bytes;
    struct save **saves;     /* [page]: the one under way */
    int n_pending_ops;       /* The pool must outlive these. */
    double save_ns, load_ns; /* for a page, lately; 0 until known */
};

/* Work for a mover's thread, whose `finish` then runs on the engine's. */
struct offload_op {
    void (*run)(struct offload_op *op, struct buf *scratch);
    void (*finish)(struct offload_op *op);
    struct offload_pool *pool;   /* or NULL */
    const struct account *owner; /* Tenants take turns. */

    struct task task;
    struct offloader *offloader;
    struct buf *scratch;
    int64_t ns;
};

extern const struct cache_hooks offloader_hooks;

/* Moves that have run are posted to `finished`, as tasks. */
int offloader_start(const struct tiers_config *config, struct mailbox *finished,
                    struct offloader **out, struct error *error);

/* It must be idle. */
void offloader_stop(struct offloader *offloader);

struct tiers *offloader_tiers(const struct offloader *offloader);

/* Until then the tiers do not know all that they have. */
bool offloader_is_ready(const struct offloader *offloader);
bool offloader_is_idle(const struct offloader *offloader);

/* A tenant's moves on the saver run in order. A loader's may not change the tiers. */
void offloader_run_on_saver(struct offloader *offloader, struct offload_op *op);
void offloader_run_on_loader(struct offloader *offloader, struct offload_op *op);
