#include "libkv/sched/sequence.h"

#include "common/base/alloc.h"

void sequence_init(struct sequence *seq, int max_size)
{
    seq->tokens.ids = xreallocarray(seq->tokens.ids, max_size, sizeof *seq->tokens.ids);
    seq->tokens.capacity = max_size;
    list_init(&seq->link);
    seq->state = SEQUENCE_PAUSED;
    seq->n_prompt = (int)seq->tokens.n;
    seq->block_table = xreallocarray(NULL, DIV_UP(max_size, PAGE_TOKENS), sizeof *seq->block_table);
    seq->keys = xreallocarray(NULL, max_size / PAGE_TOKENS, sizeof *seq->keys);
}

void sequence_destroy(struct sequence *seq)
{
    tokens_free(&seq->tokens);
    free(seq->block_table);
    free(seq->keys);
    token_counts_destroy(&seq->counts);
    prompt_lookup_destroy(&seq->lookup);
}

/* The key of the first `n` tokens of a page. The earlier pages must have their keys. */
static struct page_key key_of_tokens(const struct sequence *seq, struct hash *hash, int page, int n)
{
    return key_of_page(hash, &seq->chain, seq->keys, seq->tokens.ids, page, n);
}

static void make_keys(struct sequence *seq, struct hash *hash)
{
    for (; seq->n_keys < (int)seq->tokens.n / PAGE_TOKENS; seq->n_keys++)
        seq->keys[seq->n_keys] = key_of_tokens(seq, hash, seq->n_keys, PAGE_TOKENS);
}

/* How many leading tokens may come from the cache. The last is always computed, for its logits. */
static int n_reusable(const struct sequence *seq)
{
    return (int)seq->tokens.n - 1;
}

/*
 * For a sequence without pages: looks up each full page of the reusable prefix, and puts its id or
 * CACHE_MISS in the block table, taking no reference. Returns the number of entries. A miss does
 * not end the search, so a page that is missing from the middle costs only itself.
 */
static int lookup_prefix(struct sequence *seq, const struct cache *cache, struct hash *hash)
{
    int n = n_reusable(seq) / PAGE_TOKENS;
    make_keys(seq, hash);
    for (int i = 0; i < n; i++)
        seq->block_table[i] = cache_find(cache, &seq->keys[i]);
    return n;
}

struct page_need sequence_page_need(struct sequence *seq, const struct cache *cache,
                                    struct hash *hash)
{
    int n = DIV_UP((int)seq->tokens.n, PAGE_TOKENS);
    struct page_need need = {n - seq->n_pages, n - seq->n_pages, n};
    for (int i = seq->n_pages ? 0 : lookup_prefix(seq, cache, hash); i-- > 0;) {
        if (seq->block_table[i] == CACHE_MISS)
            continue;
        need.n_new--;
        need.n_available -= cache_page(cache, seq->block_table[i])->n_references > 0;
        need.n_unpinned -= cache_page(cache, seq->block_table[i])->n_pins > 0;
    }
    return need;
}

void sequence_touch(struct sequence *seq, struct cache *cache, struct hash *hash)
{
    for (int i = lookup_prefix(seq, cache, hash); i-- > 0;) {
        if (seq->block_table[i] != CACHE_MISS) {
            cache_retain(cache, seq->block_table[i]);
            cache_release(cache, seq->block_table[i], EVICTION_PRIORITY_MAX);
        }
    }
}

static int32_t allocate_page(const struct sequence *seq, struct cache *cache, int index)
{
    int32_t page = cache_allocate(cache, seq->tenant);
    cache_page(cache, page)->pool_only = !seq->use_cache;
    cache_note_use(cache, page, &seq->use);
    /* A partial page is saved whole, so its unused part must not hold another request's KV. */
    if (seq->keeps_partial_page && (index + 1) * PAGE_TOKENS >= seq->n_prompt)
        cache_zero_page(cache, page);
    return page;
}

/*
 * An earlier turn may have ended inside this page. Its partial page is copied and not shared, since
 * this sequence will write to it. The longest match wins.
 */
static void fill_partial_page(struct sequence *seq, struct cache *cache, struct hash *hash,
                              int page)
{
    for (int n = MIN(n_reusable(seq) - page * PAGE_TOKENS, PAGE_TOKENS - 1); n > 0; n--) {
        struct page_key key = key_of_tokens(seq, hash, page, n);
        if (cache_fill(cache, seq->block_table[page], &key, n))
            return;
    }
}

/* Builds the block table. The hits are referenced first, so that no allocation evicts them. */
static void attach_prefix(struct sequence *seq, struct cache *cache, struct hash *hash)
{
    int n = lookup_prefix(seq, cache, hash), n_found = 0;
    for (int i = 0; i < n; i++) {
        if (seq->block_table[i] != CACHE_MISS) {
            cache_retain(cache, seq->block_table[i]);
            cache_note_use(cache, seq->block_table[i], &seq->use);
        }
    }
    for (int i = 0; i < n; i++) {
        bool found = seq->block_table[i] != CACHE_MISS;
        if (!found) {
            seq->block_table[i] = allocate_page(seq, cache, i);
            cache_set_key(cache, seq->block_table[i], &seq->keys[i], PAGE_TOKENS);
            found = seq->use_cache &&
                    cache_fill(cache, seq->block_table[i], &seq->keys[i], PAGE_TOKENS);
        }
        n_found = found ? i + 1 : n_found;
    }
    seq->block_table[n] = allocate_page(seq, cache, n);
    seq->n_pages = n + 1;
    if (seq->use_cache)
        fill_partial_page(seq, cache, hash, n_found);
}

void sequence_allocate(struct sequence *seq, struct cache *cache, struct hash *hash)
{
    if (seq->n_pages == 0)
        attach_prefix(seq, cache, hash);
    for (; seq->n_pages * PAGE_TOKENS < (int)seq->tokens.n; seq->n_pages++)
        seq->block_table[seq->n_pages] = allocate_page(seq, cache, seq->n_pages);
}

void sequence_skip_cached(struct sequence *seq, struct cache *cache)
{
    for (;;) {
        int index = seq->n_computed / PAGE_TOKENS;
        struct page *page = cache_page(cache, seq->block_table[index]);
        int end = index * PAGE_TOKENS + page->n_filled;
        if (end <= seq->n_computed)
            return;
        seq->n_reused[page->source] += MAX(end - seq->n_computed_max, 0);
        seq->n_computed_max = MAX(seq->n_computed_max, end);
        seq->n_computed = end;
        page->source = TIER_POOL;
    }
}

bool sequence_claim_page(const struct sequence *seq, struct cache *cache, uint64_t step)
{
    int position = seq->n_computed + seq->n_scheduled, offset = position % PAGE_TOKENS;
    /* The claim for an earlier token of this step covers the rest of its page. */
    if (seq->n_scheduled > 0 && offset > 0)
        return true;
    struct page *page = cache_page(cache, seq->block_table[position / PAGE_TOKENS]);
    if (page->loading || page->write_step == step || page->n_filled != offset)
        return false;
    page->write_step = step;
    return true;
}

void sequence_advance(struct sequence *seq, struct cache *cache, struct hash *hash)
{
    int page = seq->n_computed / PAGE_TOKENS;
    seq->n_computed += seq->n_scheduled;
    seq->n_computed_max = MAX(seq->n_computed_max, seq->n_computed);
    seq->n_scheduled = 0;
    make_keys(seq, hash);
    for (int n; (n = MIN(seq->n_computed - page * PAGE_TOKENS, PAGE_TOKENS)) > 0; page++) {
        cache_page(cache, seq->block_table[page])->n_filled = (uint8_t)n;
        if (n == PAGE_TOKENS)
            cache_set_key(cache, seq->block_table[page], &seq->keys[page], n);
    }
}

void sequence_finalize_keys(struct sequence *seq, struct cache *cache, struct hash *hash,
                            struct keys *out)
{
    int last = seq->n_computed / PAGE_TOKENS, n = seq->n_computed % PAGE_TOKENS;
    int first = seq->chain.n_public == CHAIN_PUBLIC ? 0 : seq->chain.n_public;
    for (int i = first; i < seq->n_computed_max / PAGE_TOKENS; i++)
        keys_add(out, &seq->keys[i]);
    /* A page got no key if another page had that key, but that page may be gone by now. */
    for (int i = 0; i < last; i++)
        cache_set_key(cache, seq->block_table[i], &seq->keys[i], PAGE_TOKENS);
    if (n > 0 && seq->n_computed >= seq->n_prompt) {
        struct page_key key = key_of_tokens(seq, hash, last, n);
        cache_set_key(cache, seq->block_table[last], &key, n);
        keys_add(out, &key);
    }
}

static void release_pages(struct sequence *seq, struct cache *cache, int eviction_priority)
{
    /* Last page first, so that eviction shortens a prefix instead of removing its start. */
    while (seq->n_pages > 0) {
        cache_note_use(cache, seq->block_table[--seq->n_pages], &seq->use);
        cache_release(cache, seq->block_table[seq->n_pages], eviction_priority);
    }
    seq->n_computed = 0;
}

void sequence_suspend(struct sequence *seq, struct cache *cache)
{
    release_pages(seq, cache, seq->eviction_priority + 1);
}

void sequence_release(struct sequence *seq, struct cache *cache, int n_to_keep)
{
    for (int i = 0; i < seq->n_pages; i++)
        cache_raise_priority(cache, seq->block_table[i],
                             seq->eviction_priority + (i * PAGE_TOKENS < n_to_keep));
    release_pages(seq, cache, 0);

    /* Drop by key, to include the pages that it released when it was preempted or paused. */
    for (int i = 0; !seq->use_cache && i < seq->n_keys; i++) {
        int32_t page = cache_find(cache, &seq->keys[i]);
        if (page != CACHE_MISS)
            cache_drop(cache, page);
    }
}
