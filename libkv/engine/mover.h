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

struct mover;
struct save;

/* A pool's way to the mover, and the context of `mover_hooks`. */
struct port {
    struct mover *mover;
    struct backend *backend;
    struct cache *cache;
    size_t page_bytes;
    struct save **saves;     /* [page]: the one under way */
    int n_moves;             /* The pool must outlive these. */
    double save_ns, load_ns; /* for a page, lately; 0 until known */
};

/* Work for a mover's thread, whose `finish` then runs on the engine's. */
struct move {
    void (*run)(struct move *move, struct buf *scratch);
    void (*finish)(struct move *move);
    struct port *port;           /* or NULL */
    const struct account *owner; /* Tenants take turns. */

    struct task task;
    struct mover *mover;
    struct buf *scratch;
    int64_t ns;
};

extern const struct cache_hooks mover_hooks;

/* Moves that have run are posted to `finished`, as tasks. */
int mover_start(const struct tiers_config *config, struct mailbox *finished, struct mover **out,
                struct error *error);

/* It must be idle. */
void mover_stop(struct mover *mover);

struct tiers *mover_tiers(const struct mover *mover);

/* Until then the tiers do not know all that they have. */
bool mover_is_ready(const struct mover *mover);
bool mover_is_idle(const struct mover *mover);

/* A tenant's moves on the saver run in order. A loader's may not change the tiers. */
void mover_give_saver(struct mover *mover, struct move *move);
void mover_give_loader(struct mover *mover, struct move *move);
