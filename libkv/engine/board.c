#include "libkv/engine/board.h"

#include "common/base/alloc.h"

void board_init(struct board *board)
{
    *board = (struct board){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void board_destroy(struct board *board)
{
    pthread_mutex_destroy(&board->lock);
    free(board->notices);
}

static void add(struct board *board, struct notice notice)
{
    GROW(board->notices, board->capacity, board->n_notices + 1);
    board->notices[board->n_notices++] = notice;
}

/* To a tenant, the pages of others count as free. */
static struct runner_status status_of(const struct lane *lane, int n_pages)
{
    const struct holding *own = lane->holding;
    return (struct runner_status){lane->n_running,
                                  lane->n_waiting,
                                  lane->n_preemptions,
                                  {n_pages, n_pages - own->n_pages, own->n_by_use[USE_CACHED],
                                   own->n_by_use[USE_PINNED], own->n_by_use[USE_ACTIVE],
                                   own->n_pages},
                                  false};
}

void board_post(struct board *board, struct runner *const *runners, int n_runners,
                const struct engine_status *totals, uint64_t n_cache_commands)
{
    pthread_mutex_lock(&board->lock);
    board->totals = *totals;
    board->n_cache_commands = n_cache_commands;
    board->n_notices = 0;
    for (int i = 0; i < n_runners; i++) {
        const struct scheduler *s = &runners[i]->scheduler;
        const struct list *lanes[] = {&s->busy, &s->resting};
        add(board, (struct notice){runners[i],
                                   NULL,
                                   {s->n_running, s->n_waiting, s->n_preemptions,
                                    cache_count(s->cache), cache_has_pins(s->cache)}});
        for (int j = 0; j < 2; j++)
            list_for_each (struct lane, lane, lanes[j], link)
                add(board, (struct notice){runners[i], lane->holding->account,
                                           status_of(lane, runners[i]->info.n_pages)});
        board->totals.n_evictions += cache_evictions(s->cache);
        board->totals.n_preemptions += s->n_preemptions;
    }
    pthread_mutex_unlock(&board->lock);
}

struct engine_status board_totals(struct board *board, uint64_t *n_cache_commands)
{
    pthread_mutex_lock(&board->lock);
    struct engine_status totals = board->totals;
    *n_cache_commands = board->n_cache_commands;
    pthread_mutex_unlock(&board->lock);
    return totals;
}

struct runner_status board_find(struct board *board, const struct runner *runner,
                                const struct account *account)
{
    /* Until there is a notice, nothing has happened. */
    struct runner_status status = {.pages = {runner->info.n_pages, .free = runner->info.n_pages}};
    pthread_mutex_lock(&board->lock);
    for (size_t i = 0; i < board->n_notices; i++)
        if (board->notices[i].runner == runner && board->notices[i].account == account)
            status = board->notices[i].status;
    pthread_mutex_unlock(&board->lock);
    return status;
}
