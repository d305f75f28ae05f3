#include "libkv/cache/offloader.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/cache/record.h"

/* Requests wait for loads, so there are two loaders: one can copy while one reads the disk. */
enum { SAVER, FIRST_LOADER, N_WORKERS = FIRST_LOADER + 2 };

struct offloader {
    struct tiers *tiers;
    struct worker *workers[N_WORKERS];
    struct buf scratch[N_WORKERS];
    struct offload_op scan, trim; /* run once, at the start */
    bool ready;
    int n_pending_ops;
    unsigned n_loads; /* loads started so far; its parity picks the loader thread */

    pthread_mutex_t lock;  /* guards each save's `state` */
    pthread_cond_t copied; /* signalled when a save reaches SAVE_COPIED */
};

struct save {
    struct offload_op op;
    struct page_key key;
    int32_t page;
    bool held;
    struct page_use use;
    enum { SAVE_QUEUED, SAVE_COPYING, SAVE_COPIED, SAVE_CANCELLED } state;
};

struct load {
    struct offload_op op;
    struct page_key key;
    int32_t page;
    int n_tokens;
    int tier; /* the enum tier that had the page, or -1 if the load failed */
    int64_t used_ms;
};

static void run_op(struct task *task)
{
    struct offload_op *op = CONTAINER_OF(task, struct offload_op, task);
    int64_t start = clock_ns();
    bool on_saver = op->scratch == &op->offloader->scratch[SAVER];
    if (on_saver && op != &op->offloader->scan)
        tiers_check_folder(op->offloader->tiers);
    op->run(op, op->scratch);
    op->ns = clock_ns() - start;
}

static void finish_op(struct task *task)
{
    struct offload_op *op = CONTAINER_OF(task, struct offload_op, task);
    op->offloader->n_pending_ops--;
    if (op->pool)
        op->pool->n_pending_ops--;
    if (op->finish)
        op->finish(op);
}

static void submit(struct offloader *offloader, unsigned worker, struct offload_op *op)
{
    op->task = (struct task){.owner = op->account, .run = run_op, .finish = finish_op};
    op->offloader = offloader;
    op->scratch = &offloader->scratch[worker];
    offloader->n_pending_ops++;
    if (op->pool)
        op->pool->n_pending_ops++;
    worker_add(offloader->workers[worker], &op->task);
}

void offloader_run_on_saver(struct offloader *offloader, struct offload_op *op)
{
    submit(offloader, SAVER, op);
}

void offloader_run_on_loader(struct offloader *offloader, struct offload_op *op)
{
    submit(offloader, FIRST_LOADER + offloader->n_loads++ % (N_WORKERS - FIRST_LOADER), op);
}

/* An exponential moving average, which starts at its first sample. */
static void update_average(double *average, int64_t ns)
{
    *average += ((double)ns - *average) / (*average > 0 ? 16 : 1);
}

static void run_save(struct offload_op *op, struct buf *scratch)
{
    struct save *save = CONTAINER_OF(op, struct save, op);
    struct offloader *offloader = op->offloader;
    pthread_mutex_lock(&offloader->lock);
    bool cancelled = save->state == SAVE_CANCELLED;
    save->state = cancelled ? SAVE_CANCELLED : SAVE_COPYING;
    pthread_mutex_unlock(&offloader->lock);
    if (cancelled)
        return;

    struct backend *backend = op->pool->backend;
    struct record *record = record_start(scratch, &save->key, op->pool->page_bytes);
    bool copied = backend->class->read_page(backend, save->page, record->bytes);
    pthread_mutex_lock(&offloader->lock);
    save->state = SAVE_COPIED;
    pthread_cond_signal(&offloader->copied);
    pthread_mutex_unlock(&offloader->lock);
    if (copied) {
        record_seal(scratch);
        tiers_put(offloader->tiers, op->account, scratch, save->held, &save->use);
    }
}

static void finish_save(struct offload_op *op)
{
    struct save *save = CONTAINER_OF(op, struct save, op);
    struct offload_pool *pool = op->pool;
    if (pool->saves[save->page] == save) { /* Otherwise the save was cancelled. */
        pool->saves[save->page] = NULL;
        cache_saved(pool->cache, save->page);
        update_average(&pool->save_ns, op->ns);
    }
    free(save);
}

static bool start_save(void *context, int32_t page)
{
    struct offload_pool *pool = context;
    const struct page *source = cache_page(pool->cache, page);
    if (!tiers_touch_and_check(pool->offloader->tiers, &source->entry.key, source->held,
                               source->use.used_ms))
        return false;
    struct save *save = pool->saves[page] = xmalloc(sizeof *save);
    *save = (struct save){
        .op = {run_save, finish_save, .pool = pool, .account = source->tenant->account},
        .key = source->entry.key,
        .page = page,
        .held = source->held,
        .use = source->use,
        .state = SAVE_QUEUED,
    };
    offloader_run_on_saver(pool->offloader, &save->op);
    return true;
}

/* Waits if the saver is reading the page, because the caller may overwrite the page next. */
static void cancel_save(void *context, int32_t page)
{
    struct offload_pool *pool = context;
    struct save *save = TAKE(pool->saves[page]);
    pthread_mutex_lock(&pool->offloader->lock);
    while (save->state == SAVE_COPYING)
        pthread_cond_wait(&pool->offloader->copied, &pool->offloader->lock);
    save->state = SAVE_CANCELLED;
    pthread_mutex_unlock(&pool->offloader->lock);
}

static void run_load(struct offload_op *op, struct buf *scratch)
{
    struct load *load = CONTAINER_OF(op, struct load, op);
    const struct offload_pool *pool = op->pool;
    load->tier =
        tiers_get(op->offloader->tiers, &load->key, load->used_ms, pool->page_bytes, scratch);
    if (load->tier >= 0 &&
        !pool->backend->class->write_page(pool->backend, load->page,
                                          record_in(scratch, pool->page_bytes)->bytes))
        load->tier = -1;
}

static void finish_load(struct offload_op *op)
{
    struct load *load = CONTAINER_OF(op, struct load, op);
    bool loaded = load->tier >= 0;
    cache_loaded(op->pool->cache, load->page, loaded ? load->n_tokens : 0,
                 loaded ? load->tier : TIER_POOL);
    if (loaded)
        update_average(&op->pool->load_ns, op->ns);
    free(load);
}

static void start_load(void *context, int32_t page, const struct page_key *key, int n_tokens)
{
    struct offload_pool *pool = context;
    const struct page *target = cache_page(pool->cache, page);
    struct load *load = xmalloc(sizeof *load);
    *load = (struct load){
        .op = {run_load, finish_load, .pool = pool, .account = target->tenant->account},
        .key = *key,
        .page = page,
        .n_tokens = n_tokens,
        .tier = -1,
        .used_ms = target->use.used_ms,
    };
    offloader_run_on_loader(pool->offloader, &load->op);
}

static bool is_stored(void *context, const struct page_key *key)
{
    return tiers_has(((struct offload_pool *)context)->offloader->tiers, key);
}

static void copy_page(void *context, int32_t from, int32_t to)
{
    struct backend *backend = ((struct offload_pool *)context)->backend;
    backend->class->copy_page(backend, from == CACHE_MISS ? BACKEND_BLANK : from, to);
}

static void release_memory(void *context, int32_t page)
{
    struct backend *backend = ((struct offload_pool *)context)->backend;
    backend->class->release_page(backend, page);
}

const struct cache_hooks offloader_hooks = {
    .release_memory = release_memory,
    .copy = copy_page,
    .is_stored = is_stored,
    .load = start_load,
    .save = start_save,
    .cancel_save = cancel_save,
};

static void run_scan(struct offload_op *op, struct buf *scratch)
{
    tiers_scan(op->offloader->tiers);
}

static void finish_scan(struct offload_op *op)
{
    op->offloader->ready = true;
}

static void run_trim(struct offload_op *op, struct buf *scratch)
{
    tiers_trim(op->offloader->tiers);
}

int offloader_start(const struct tiers_config *config, struct mailbox *finished,
                    struct offloader **out, struct error *error)
{
    struct offloader *offloader = xmalloc(sizeof *offloader);
    *offloader = (struct offloader){
        .tiers = tiers_new(config),
        .scan = {.run = run_scan, .finish = finish_scan},
        .trim = {.run = run_trim},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .copied = PTHREAD_COND_INITIALIZER,
    };
    for (int i = 0; i < N_WORKERS; i++) {
        int r =
            worker_start(i == SAVER ? "saver" : "loader", finished, &offloader->workers[i], error);
        if (r < 0) {
            offloader_stop(offloader);
            return r;
        }
    }
    offloader_run_on_saver(offloader, &offloader->scan);
    offloader_run_on_saver(offloader, &offloader->trim);
    *out = offloader;
    return 0;
}

void offloader_stop(struct offloader *offloader)
{
    if (!offloader)
        return;
    for (int i = 0; i < N_WORKERS; i++) {
        worker_stop(offloader->workers[i]);
        buf_free(&offloader->scratch[i]);
    }
    tiers_free(offloader->tiers);
    free(offloader);
}

struct tiers *offloader_tiers(const struct offloader *offloader)
{
    return offloader->tiers;
}

bool offloader_is_ready(const struct offloader *offloader)
{
    return offloader->ready;
}

bool offloader_is_idle(const struct offloader *offloader)
{
    return offloader->n_pending_ops == 0;
}
