#include "libkv/sched/sequence.h"

#include "common/base/alloc.h"

void sequence_init(struct sequence *seq, int max_size)
{
    seq->tokens.ids = xreallocarray(seq->tokens.ids, max_size, sizeof *seq->tokens.ids);
    seq->tokens.capacity = max_size;
    list_init(&seq->link);
    seq->state = SEQUENCE_PAUSED;
    seq->n_prompt = (int)seq->tokens.n;
    seq->pages = xreallocarray(NULL, DIV_UP(max_size, PAGE_TOKENS), sizeof *seq->pages);
    seq->keys = xreallocarray(NULL, max_size / PAGE_TOKENS, sizeof *seq->keys);
}

void sequence_destroy(struct sequence *seq)
{
    tokens_free(&seq->tokens);
    free(seq->pages);
    free(seq->keys);
    lookup_destroy(&seq->lookup);
}

/* The key of the first `n` tokens of a page, all pages before which have theirs. */
static struct page_key key_of_part(const struct sequence *seq, struct hash *hash, int page, int n)
{
    return key_of_page(hash, &seq->chain, seq->keys, seq->tokens.ids, page, n);
}

static void make_keys(struct sequence *seq, struct hash *hash)
{
    for (; seq->n_keys < (int)seq->tokens.n / PAGE_TOKENS; seq->n_keys++)
        seq->keys[seq->n_keys] = key_of_part(seq, hash, seq->n_keys, PAGE_TOKENS);
}

/* How much of the prefix can be reused. The last token is always computed, for its logits. */
static int n_reusable(const struct sequence *seq)
{
    return (int)seq->tokens.n - 1;
}

/* For a sequence that holds no pages: puts those that it can share in seq->pages, among misses,
 * without taking them. Returns how many places that is. */
static int find_hits(struct sequence *seq, const struct cache *cache, struct hash *hash)
{
    int n = n_reusable(seq) / PAGE_TOKENS;
    make_keys(seq, hash);
    for (int i = 0; i < n; i++)
        seq->pages[i] = cache_find(cache, &seq->keys[i]);
    return n;
}

struct need sequence_need(struct sequence *seq, const struct cache *cache, struct hash *hash)
{
    int n = DIV_UP((int)seq->tokens.n, PAGE_TOKENS);
    struct need need = {n - seq->n_pages, n - seq->n_pages, n};
    for (int i = seq->n_pages ? 0 : find_hits(seq, cache, hash); i-- > 0;) {
        if (seq->pages[i] == CACHE_MISS)
            continue;
        need.n_new--;
        need.n_available -= cache_page(cache, seq->pages[i])->n_references > 0;
        need.n_unpinned -= cache_page(cache, seq->pages[i])->n_pins > 0;
    }
    return need;
}

void sequence_touch(struct sequence *seq, struct cache *cache, struct hash *hash)
{
    for (int i = find_hits(seq, cache, hash); i-- > 0;) {
        if (seq->pages[i] != CACHE_MISS) {
            cache_retain(cache, seq->pages[i]);
            cache_release(cache, seq->pages[i], N_WORTHS - 1);
        }
    }
}

static int32_t allocate(const struct sequence *seq, struct cache *cache, int index)
{
    int32_t page = cache_allocate(cache, seq->holding);
    cache_page(cache, page)->secret = !seq->shared;
    cache_note_use(cache, page, &seq->use);
    /* A partial page is saved whole, and the rest of it should not be another request's. */
    if (seq->seals && (index + 1) * PAGE_TOKENS >= seq->n_prompt)
        cache_blank(cache, page);
    return page;
}

/* An earlier turn may have ended within this page, which is then copied rather than shared. */
static void fill_in_part(struct sequence *seq, struct cache *cache, struct hash *hash, int page)
{
    for (int n = MIN(n_reusable(seq) - page * PAGE_TOKENS, PAGE_TOKENS - 1); n > 0; n--) {
        struct page_key key = key_of_part(seq, hash, page, n);
        if (cache_fill(cache, seq->pages[page], &key, n))
            return;
    }
}

static void take_prefix(struct sequence *seq, struct cache *cache, struct hash *hash)
{
    int n = find_hits(seq, cache, hash), n_found = 0;
    for (int i = 0; i < n; i++) {
        if (seq->pages[i] != CACHE_MISS) {
            cache_retain(cache, seq->pages[i]);
            cache_note_use(cache, seq->pages[i], &seq->use);
        }
    }
    for (int i = 0; i < n; i++) {
        bool found = seq->pages[i] != CACHE_MISS;
        if (!found) {
            seq->pages[i] = allocate(seq, cache, i);
            cache_publish(cache, seq->pages[i], &seq->keys[i], PAGE_TOKENS);
            found = seq->shared && cache_fill(cache, seq->pages[i], &seq->keys[i], PAGE_TOKENS);
        }
        n_found = found ? i + 1 : n_found;
    }
    seq->pages[n] = allocate(seq, cache, n);
    seq->n_pages = n + 1;
    if (seq->shared)
        fill_in_part(seq, cache, hash, n_found);
}

void sequence_allocate(struct sequence *seq, struct cache *cache, struct hash *hash)
{
    if (seq->n_pages == 0)
        take_prefix(seq, cache, hash);
    for (; seq->n_pages * PAGE_TOKENS < (int)seq->tokens.n; seq->n_pages++)
        seq->pages[seq->n_pages] = allocate(seq, cache, seq->n_pages);
}

void sequence_catch_up(struct sequence *seq, struct cache *cache)
{
    for (;;) {
        int index = seq->n_computed / PAGE_TOKENS;
        struct page *page = cache_page(cache, seq->pages[index]);
        int end = index * PAGE_TOKENS + page->n_filled;
        if (end <= seq->n_computed)
            return;
        seq->n_reused[page->source] += MAX(end - seq->n_reached, 0);
        seq->n_reached = MAX(seq->n_reached, end);
        seq->n_computed = end;
        page->source = TIER_POOL;
    }
}

bool sequence_claim(const struct sequence *seq, struct cache *cache, uint64_t step)
{
    int position = seq->n_computed + seq->n_planned, offset = position % PAGE_TOKENS;
    if (seq->n_planned > 0 && offset > 0)
        return true;
    struct page *page = cache_page(cache, seq->pages[position / PAGE_TOKENS]);
    if (page->loading || page->step == step || page->n_filled != offset)
        return false;
    page->step = step;
    return true;
}

void sequence_advance(struct sequence *seq, struct cache *cache, struct hash *hash)
{
    int page = seq->n_computed / PAGE_TOKENS;
    seq->n_computed += seq->n_planned;
    seq->n_reached = MAX(seq->n_reached, seq->n_computed);
    seq->n_planned = 0;
    make_keys(seq, hash);
    for (int n; (n = MIN(seq->n_computed - page * PAGE_TOKENS, PAGE_TOKENS)) > 0; page++) {
        cache_page(cache, seq->pages[page])->n_filled = (uint8_t)n;
        if (n == PAGE_TOKENS)
            cache_publish(cache, seq->pages[page], &seq->keys[page], n);
    }
}

void sequence_seal(struct sequence *seq, struct cache *cache, struct hash *hash, struct keys *out)
{
    int last = seq->n_computed / PAGE_TOKENS, n = seq->n_computed % PAGE_TOKENS;
    int first = seq->chain.n_public == CHAIN_PUBLIC ? 0 : seq->chain.n_public;
    for (int i = first; i < seq->n_reached / PAGE_TOKENS; i++)
        keys_add(out, &seq->keys[i]);
    for (int i = 0; i < last; i++) /* The page that had the key first may have gone since. */
        cache_publish(cache, seq->pages[i], &seq->keys[i], PAGE_TOKENS);
    if (n > 0 && seq->n_computed >= seq->n_prompt) {
        struct page_key key = key_of_part(seq, hash, last, n);
        cache_publish(cache, seq->pages[last], &key, n);
        keys_add(out, &key);
    }
}

static void let_go(struct sequence *seq, struct cache *cache, int worth)
{
    /* Tail first, so that eviction shortens a prefix and does not cut off its start. */
    while (seq->n_pages > 0) {
        cache_note_use(cache, seq->pages[--seq->n_pages], &seq->use);
        cache_release(cache, seq->pages[seq->n_pages], worth);
    }
    seq->n_computed = 0;
}

void sequence_suspend(struct sequence *seq, struct cache *cache)
{
    let_go(seq, cache, seq->worth + 1);
}

void sequence_release(struct sequence *seq, struct cache *cache, int n_wanted)
{
    for (int i = 0; i < seq->n_pages; i++)
        cache_value(cache, seq->pages[i], seq->worth + (i * PAGE_TOKENS < n_wanted));
    let_go(seq, cache, 0);

    /* By key, so as to find those that it left behind when it last stopped running. */
    for (int i = 0; !seq->shared && i < seq->n_keys; i++) {
        int32_t page = cache_find(cache, &seq->keys[i]);
        if (page != CACHE_MISS)
            cache_drop(cache, page);
    }
}
