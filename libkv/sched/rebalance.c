#include "libkv/sched/rebalance.h"

/* Whether no other model has a better ranked sequence than the best of `own`. */
static bool has_best_ranked(const struct scheduler *own, struct scheduler *const *all, int n)
{
    for (int i = 0; i < n; i++)
        if (scheduler_best_ranked(all[i]) &&
            scheduler_best_ranked(all[i])->rank < scheduler_best_ranked(own)->rank)
            return false;
    return true;
}

/*
 * A model with nothing running may preempt a busy model's sequences to start its first, if the busy
 * model runs several and has more than twice the memory that is needed.
 */
static bool is_starved_by(const struct scheduler *own, const struct scheduler *other,
                          const struct sequence *best)
{
    size_t wanted =
        groups_sequence_pages(&own->config.layout, 0, (int)best->tokens.n, own->config.max_tokens) *
        cache_config(own->cache)->page_bytes;
    return own->n_running == 0 && other->n_running > 1 &&
           2 * wanted < cache_committed_bytes(other->cache);
}

/* Moves memory from `other` to `own`. With `force`, preempts `other` as far as necessary. */
static void take_from(struct scheduler *own, struct scheduler *other, bool force)
{
    /*
     * Take the other model's unused pages. If `own` could evict its own idle pages instead, stop
     * once the other model has no more memory than `own`.
     */
    for (int n_wanted = scheduler_pages_wanted(own);
         cache_available_without_eviction(own->cache) < n_wanted;)
        if ((cache_available(own->cache) >= n_wanted &&
             cache_committed_bytes(other->cache) <= cache_committed_bytes(own->cache)) ||
            !cache_shrink(other->cache))
            break;

    /*
     * Make room for the best ranked sequence. Admission can preempt only within one model, and that
     * model's sequences may hold too little memory.
     */
    struct sequence *best = scheduler_best_ranked(own);
    if (!force && own->n_running > 0)
        return;
    int n_headroom = best->state == SEQUENCE_WAITING ? scheduler_headroom(own) : 0;
    while (sequence_page_need(best, own->cache, own->hash).n_available + n_headroom >
           cache_available(own->cache)) {
        if (cache_shrink(other->cache))
            continue;
        if (other->n_running == 0 || !(force || is_starved_by(own, other, best)))
            break;
        scheduler_preempt(other);
    }
}

void rebalance_memory(struct scheduler *own, struct scheduler *const *all, int n)
{
    if (!scheduler_best_ranked(own))
        return;
    /* The first pass tries every model without force, so that preemption is a last resort. */
    for (int pass = 0; pass < (has_best_ranked(own, all, n) ? 2 : 1); pass++)
        for (int i = 0; i < n; i++)
            if (all[i] != own)
                take_from(own, all[i], pass == 1);
}
