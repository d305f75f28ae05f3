/*
 * The KV offloader: threads that move pages between the pools and the lower tiers, so that no step
 * waits for a copy or for the disk. One saver thread makes every change to the tiers, and two
 * loader threads read from them.
 *
 * Call these functions on the engine thread. A save holds no reference to its page, so it never
 * blocks eviction. Reusing the page cancels the save, and waits at most for one page copy.
 */
#pragma once

#include "common/base/worker.h"
#include "kernels/backend.h"
#include "libkv/cache/tiers.h"

struct offloader;
struct save;

/* Connects one model's pool to the offloader. It is the context for `offloader_hooks`. */
struct offload_pool {
    struct offloader *offloader;
    struct backend *backend;
    struct cache *cache;
    size_t page_bytes;
    struct save **saves;     /* [n_pages]: each page's save in progress, or NULL */
    int n_pending_ops;       /* The pool must not be closed until this is 0. */
    double save_ns, load_ns; /* moving averages for one page; 0 until measured */
};

/* One operation for an offloader thread. Embed it in a struct that has the arguments. */
struct offload_op {
    void (*run)(struct offload_op *op, struct buf *scratch); /* on the saver or a loader */
    void (*finish)(struct offload_op *op);                   /* on the engine thread; or NULL */
    struct offload_pool *pool;                               /* or NULL */
    const struct account *account; /* Each thread takes tenants' ops round robin. */

    /* The offloader sets these. */
    struct task task;
    struct offloader *offloader;
    struct buf *scratch;
    int64_t ns; /* how long `run` took */
};

extern const struct cache_hooks offloader_hooks;

/* Each op that has run is posted to `finished` as a task, for the engine thread to finish. */
int offloader_start(const struct tiers_config *config, struct mailbox *finished,
                    struct offloader **out, struct error *error);

/* The offloader must be idle. */
void offloader_stop(struct offloader *offloader);

struct tiers *offloader_tiers(const struct offloader *offloader);

/* Ready means that the first scan of the disk has ended, so the tiers know all their pages. */
bool offloader_is_ready(const struct offloader *offloader);
bool offloader_is_idle(const struct offloader *offloader);

/* One tenant's ops on the saver run in order. An op on a loader must not add or remove pages. */
void offloader_run_on_saver(struct offloader *offloader, struct offload_op *op);
void offloader_run_on_loader(struct offloader *offloader, struct offload_op *op);
