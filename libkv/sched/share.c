#include "libkv/sched/share.h"

static bool holds_first(const struct scheduler *own, struct scheduler *const *all, int n)
{
    for (int i = 0; i < n; i++)
        if (scheduler_first(all[i]) && scheduler_first(all[i])->rank < scheduler_first(own)->rank)
            return false;
    return true;
}

/* A model that runs nothing need not wait for the whole of another's crowd. */
static bool is_crowded_out(const struct scheduler *own, const struct scheduler *other,
                           const struct sequence *first)
{
    size_t wanted = DIV_UP(first->tokens.n, PAGE_TOKENS) * cache_config(own->cache)->page_bytes;
    return own->n_running == 0 && other->n_running > 1 &&
           2 * wanted < cache_committed_bytes(other->cache);
}

static void take_from(struct scheduler *own, struct scheduler *other, bool force)
{
    /* Evicting one of our own cached pages is fair only when the other has less memory. */
    for (int demand = scheduler_demand(own); cache_spare(own->cache) < demand;)
        if ((cache_available(own->cache) >= demand &&
             cache_committed_bytes(other->cache) <= cache_committed_bytes(own->cache)) ||
            !cache_shrink(other->cache))
            break;

    /* Admission may preempt all of its own model's, but they may hold too little memory. */
    struct sequence *first = scheduler_first(own);
    if (!force && own->n_running > 0)
        return;
    int n_spare = first->state == SEQUENCE_WAITING ? own->n_running : 0;
    while (sequence_need(first, own->cache, own->hash).n_available + n_spare >
           cache_available(own->cache)) {
        if (cache_shrink(other->cache))
            continue;
        if (other->n_running == 0 || !(force || is_crowded_out(own, other, first)))
            break;
        scheduler_preempt(other);
    }
}

void share_memory(struct scheduler *own, struct scheduler *const *all, int n)
{
    if (!scheduler_first(own))
        return;
    for (int pass = 0; pass < (holds_first(own, all, n) ? 2 : 1); pass++)
        for (int i = 0; i < n; i++)
            if (all[i] != own)
                take_from(own, all[i], pass == 1);
}
