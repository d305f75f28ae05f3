#include "libkv/sched/sequence.h"

#include "common/base/alloc.h"
#include "libkv/sched/group_tables.h"
#include "libkv/sched/snapshot.h"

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
    free(seq->groups);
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

/*
 * For a sequence without pages: looks up each full page of the reusable prefix, and puts its id or
 * CACHE_MISS in the block table, taking no reference. Returns the number of entries. A miss does
 * not end the search, so a page that is missing from the middle costs only itself.
 */
static int lookup_prefix(struct sequence *seq, const struct cache *cache, struct hash *hash)
{
    int n = sequence_n_reusable(seq) / PAGE_TOKENS;
    make_keys(seq, hash);
    for (int i = 0; i < n; i++)
        seq->block_table[i] = cache_find(cache, &seq->keys[i]);
    return n;
}

struct page_need sequence_page_need(struct sequence *seq, const struct cache *cache,
                                    struct hash *hash)
{
    if (seq->groups) {
        make_keys(seq, hash);
        return group_tables_need(seq, cache);
    }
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
    if (seq->groups) {
        group_tables_touch(seq, cache);
        return;
    }
    for (int i = lookup_prefix(seq, cache, hash); i-- > 0;)
        if (seq->block_table[i] != CACHE_MISS)
            cache_touch(cache, seq->block_table[i]);
}

static int32_t allocate_page(const struct sequence *seq, struct cache *cache, int index)
{
    int32_t page = cache_allocate_for(cache, seq->tenant, &seq->use, !seq->use_cache);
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
    for (int n = MIN(sequence_n_reusable(seq) - page * PAGE_TOKENS, PAGE_TOKENS - 1); n > 0; n--) {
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
    if (seq->groups) {
        group_tables_allocate(seq, cache);
        return;
    }
    if (seq->n_pages == 0)
        attach_prefix(seq, cache, hash);
    for (; seq->n_pages * PAGE_TOKENS < (int)seq->tokens.n; seq->n_pages++)
        seq->block_table[seq->n_pages] = allocate_page(seq, cache, seq->n_pages);
}

void sequence_skip_cached(struct sequence *seq, struct cache *cache)
{
    if (seq->groups) {
        group_tables_start_step(seq);
        return;
    }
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
    if (seq->groups)
        return group_tables_claim(seq, cache, position);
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
    int n_before = seq->n_computed, page = n_before / PAGE_TOKENS;
    seq->n_computed += seq->n_scheduled;
    seq->n_computed_max = MAX(seq->n_computed_max, seq->n_computed);
    seq->n_scheduled = 0;
    make_keys(seq, hash);
    if (seq->groups) {
        group_tables_advance(seq, cache, n_before);
        return;
    }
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
    for (int i = 0; i < MIN(last, seq->n_pages); i++)
        cache_set_key(cache, seq->block_table[i], &seq->keys[i], PAGE_TOKENS);
    if (n > 0 && seq->n_computed >= seq->n_prompt) {
        struct page_key key = key_of_tokens(seq, hash, last, n);
        if (!seq->groups) /* Otherwise the key has no page, and only identifies the turn. */
            cache_set_key(cache, seq->block_table[last], &key, n);
        keys_add(out, &key);
    }
    if (seq->groups)
        snapshot_settle(seq, cache);
}

static void swap_out_page(struct cache *cache, int32_t page, bool should_save)
{
    if (cache_page(cache, page)->n_references == 1)
        cache_swap_out(cache, page, should_save);
}

/* A snapshot is of no use without all the pages before it, so they are saved together or not. */
static void swap_out_groups(struct sequence *seq, struct cache *cache, double swap_work,
                            double attention_span)
{
    const struct sequence_groups *groups = seq->groups;
    if (groups->phase != GROUPS_READY)
        return;
    snapshot_park(seq, cache);
    int n_pages = groups_snapshot_pages(groups->layout, groups->boundary) +
                  MIN(groups->boundary, seq->n_pages);
    double n_tokens = groups->boundary * PAGE_TOKENS;
    bool should_save = n_pages * swap_work < n_tokens * (1 + n_tokens / 2 / attention_span);
    for_each_resume_page (at, groups->layout, groups->boundary)
        swap_out_page(cache, *sequence_group_page(seq, at), should_save);
}

void sequence_swap_out(struct sequence *seq, struct cache *cache, double swap_work,
                       double attention_span)
{
    if (seq->groups) {
        swap_out_groups(seq, cache, swap_work, attention_span);
        return;
    }
    for (int i = seq->n_pages; i-- > 0;)
        swap_out_page(cache, seq->block_table[i],
                      swap_work < PAGE_TOKENS * (1 + i * PAGE_TOKENS / attention_span));
}

static void release_pages(struct sequence *seq, struct cache *cache, int eviction_priority)
{
    if (seq->groups)
        group_tables_release(seq, cache, eviction_priority);
    /* Last page first, so that eviction shortens a prefix instead of removing its start. */
    while (seq->n_pages > 0) {
        cache_note_use(cache, seq->block_table[--seq->n_pages], &seq->use);
        cache_release(cache, seq->block_table[seq->n_pages], eviction_priority);
    }
    seq->n_computed = seq->n_replay = 0;
}

void sequence_suspend(struct sequence *seq, struct cache *cache)
{
    if (seq->groups)
        snapshot_park(seq, cache);
    release_pages(seq, cache, seq->eviction_priority + 1);
}

static void drop_keys(struct cache *cache, const struct page_key *keys, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        int32_t page = cache_find(cache, &keys[i]);
        if (page != CACHE_MISS)
            cache_drop(cache, page);
    }
}

void sequence_release(struct sequence *seq, struct cache *cache, int n_to_keep)
{
    if (seq->groups) {
        snapshot_settle(seq, cache);
        snapshot_rank(seq, cache, n_to_keep);
    } else {
        for (int i = 0; i < seq->n_pages; i++)
            cache_raise_priority(cache, seq->block_table[i],
                                 seq->eviction_priority + (i * PAGE_TOKENS < n_to_keep));
    }
    release_pages(seq, cache, 0);
    if (seq->use_cache)
        return;

    /* Drop by key, to include the pages that it released when it was preempted or paused. */
    CLEANUP(keys_free) struct keys snapshots = {0};
    snapshot_add_keys(seq, MARK_TAKEN, &snapshots);
    drop_keys(cache, snapshots.items, snapshots.n);
    drop_keys(cache, seq->keys, seq->n_keys);
}
