#include "libkv/engine/mover.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/cache/record.h"

/* A request waits for its loads, and two threads keep both a disk and the memory busy. */
enum { SAVER, FIRST_LOADER, N_LANES = FIRST_LOADER + 2 };

struct mover {
    struct tiers *tiers;
    struct worker *workers[N_LANES];
    struct buf scratch[N_LANES];
    struct move scan, trim;
    bool ready;
    int n_moves;
    unsigned n_loads;

    pthread_mutex_t lock; /* for the state of each save */
    pthread_cond_t copied;
};

struct save {
    struct move move;
    struct page_key key;
    int32_t page;
    bool held;
    struct page_use use;
    enum { SAVE_QUEUED, SAVE_COPYING, SAVE_COPIED, SAVE_REVOKED } state;
};

struct load {
    struct move move;
    struct page_key key;
    int32_t page;
    int n_tokens, tier;
    int64_t used_ms;
};

static void run_move(struct task *task)
{
    struct move *move = CONTAINER_OF(task, struct move, task);
    int64_t start = clock_ns();
    bool on_saver = move->scratch == &move->mover->scratch[SAVER];
    if (on_saver && move != &move->mover->scan)
        tiers_check_folder(move->mover->tiers);
    move->run(move, move->scratch);
    move->ns = clock_ns() - start;
}

static void finish_move(struct task *task)
{
    struct move *move = CONTAINER_OF(task, struct move, task);
    move->mover->n_moves--;
    if (move->port)
        move->port->n_moves--;
    if (move->finish)
        move->finish(move);
}

static void give(struct mover *mover, unsigned lane, struct move *move)
{
    move->task = (struct task){.owner = move->owner, .run = run_move, .finish = finish_move};
    move->mover = mover;
    move->scratch = &mover->scratch[lane];
    mover->n_moves++;
    if (move->port)
        move->port->n_moves++;
    worker_add(mover->workers[lane], &move->task);
}

void mover_give_saver(struct mover *mover, struct move *move)
{
    give(mover, SAVER, move);
}

void mover_give_loader(struct mover *mover, struct move *move)
{
    give(mover, FIRST_LOADER + mover->n_loads++ % (N_LANES - FIRST_LOADER), move);
}

static void learn(double *average, int64_t ns)
{
    *average += ((double)ns - *average) / (*average > 0 ? 16 : 1);
}

static void run_save(struct move *move, struct buf *scratch)
{
    struct save *save = CONTAINER_OF(move, struct save, move);
    struct mover *mover = move->mover;
    pthread_mutex_lock(&mover->lock);
    bool revoked = save->state == SAVE_REVOKED;
    save->state = revoked ? SAVE_REVOKED : SAVE_COPYING;
    pthread_mutex_unlock(&mover->lock);
    if (revoked)
        return;

    struct backend *backend = move->port->backend;
    struct record *record = record_start(scratch, &save->key, move->port->page_bytes);
    bool copied = backend->class->read_page(backend, save->page, record->bytes);
    pthread_mutex_lock(&mover->lock);
    save->state = SAVE_COPIED;
    pthread_cond_signal(&mover->copied);
    pthread_mutex_unlock(&mover->lock);
    if (copied) {
        record_seal(scratch);
        tiers_put(mover->tiers, move->owner, scratch, save->held, &save->use);
    }
}

static void finish_save(struct move *move)
{
    struct save *save = CONTAINER_OF(move, struct save, move);
    struct port *port = move->port;
    if (port->saves[save->page] == save) {
        port->saves[save->page] = NULL;
        cache_saved(port->cache, save->page);
        learn(&port->save_ns, move->ns);
    }
    free(save);
}

static bool start_save(void *context, int32_t page)
{
    struct port *port = context;
    const struct page *own = cache_page(port->cache, page);
    if (!tiers_want(port->mover->tiers, &own->entry.key, own->held, own->use.used_ms))
        return false;
    struct save *save = port->saves[page] = xmalloc(sizeof *save);
    *save = (struct save){{run_save, finish_save, .port = port, .owner = own->holding->account},
                          own->entry.key,
                          page,
                          own->held,
                          own->use,
                          SAVE_QUEUED};
    mover_give_saver(port->mover, &save->move);
    return true;
}

static void revoke_save(void *context, int32_t page)
{
    struct port *port = context;
    struct save *save = TAKE(port->saves[page]);
    pthread_mutex_lock(&port->mover->lock);
    while (save->state == SAVE_COPYING)
        pthread_cond_wait(&port->mover->copied, &port->mover->lock);
    save->state = SAVE_REVOKED;
    pthread_mutex_unlock(&port->mover->lock);
}

static void run_load(struct move *move, struct buf *scratch)
{
    struct load *load = CONTAINER_OF(move, struct load, move);
    const struct port *port = move->port;
    load->tier =
        tiers_get(move->mover->tiers, &load->key, load->used_ms, port->page_bytes, scratch);
    if (load->tier >= 0 &&
        !port->backend->class->write_page(port->backend, load->page,
                                          record_in(scratch, port->page_bytes)->bytes))
        load->tier = -1;
}

static void finish_load(struct move *move)
{
    struct load *load = CONTAINER_OF(move, struct load, move);
    bool loaded = load->tier >= 0;
    cache_loaded(move->port->cache, load->page, loaded ? load->n_tokens : 0,
                 loaded ? load->tier : TIER_POOL);
    if (loaded)
        learn(&move->port->load_ns, move->ns);
    free(load);
}

static void start_load(void *context, int32_t page, const struct page_key *key, int n_tokens)
{
    struct port *port = context;
    struct load *load = xmalloc(sizeof *load);
    *load = (struct load){{run_load, finish_load, .port = port,
                           .owner = cache_page(port->cache, page)->holding->account},
                          *key,
                          page,
                          n_tokens,
                          -1,
                          cache_page(port->cache, page)->use.used_ms};
    mover_give_loader(port->mover, &load->move);
}

static bool is_stored(void *context, const struct page_key *key)
{
    return tiers_has(((struct port *)context)->mover->tiers, key);
}

static void copy_page(void *context, int32_t from, int32_t to)
{
    struct backend *backend = ((struct port *)context)->backend;
    backend->class->copy_page(backend, from == CACHE_MISS ? BACKEND_BLANK : from, to);
}

static void release_memory(void *context, int32_t page)
{
    struct backend *backend = ((struct port *)context)->backend;
    backend->class->release_page(backend, page);
}

const struct cache_hooks mover_hooks = {
    .release_memory = release_memory,
    .copy = copy_page,
    .is_stored = is_stored,
    .load = start_load,
    .save = start_save,
    .revoke = revoke_save,
};

static void run_scan(struct move *move, struct buf *scratch)
{
    tiers_scan(move->mover->tiers);
}

static void finish_scan(struct move *move)
{
    move->mover->ready = true;
}

static void run_trim(struct move *move, struct buf *scratch)
{
    tiers_trim(move->mover->tiers);
}

int mover_start(const struct tiers_config *config, struct mailbox *finished, struct mover **out,
                struct error *error)
{
    struct mover *mover = xmalloc(sizeof *mover);
    *mover = (struct mover){
        .tiers = tiers_new(config),
        .scan = {.run = run_scan, .finish = finish_scan},
        .trim = {.run = run_trim},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .copied = PTHREAD_COND_INITIALIZER,
    };
    for (int i = 0; i < N_LANES; i++) {
        int r = worker_start(i == SAVER ? "saver" : "loader", finished, &mover->workers[i], error);
        if (r < 0) {
            mover_stop(mover);
            return r;
        }
    }
    mover_give_saver(mover, &mover->scan);
    mover_give_saver(mover, &mover->trim);
    *out = mover;
    return 0;
}

void mover_stop(struct mover *mover)
{
    if (!mover)
        return;
    for (int i = 0; i < N_LANES; i++) {
        worker_stop(mover->workers[i]);
        buf_free(&mover->scratch[i]);
    }
    tiers_free(mover->tiers);
    free(mover);
}

struct tiers *mover_tiers(const struct mover *mover)
{
    return mover->tiers;
}

bool mover_is_ready(const struct mover *mover)
{
    return mover->ready;
}

bool mover_is_idle(const struct mover *mover)
{
    return mover->n_moves == 0;
}
