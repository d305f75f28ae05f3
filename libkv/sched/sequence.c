#include "sched/sequence.h"

#include "base/alloc.h"

void sequence_init(struct sequence *seq, int max_size)
{
    seq->tokens.ids = xreallocarray(seq->tokens.ids, max_size, sizeof *seq->tokens.ids);
    seq->tokens.capacity = max_size;
    list_init(&seq->link);
    seq->state = SEQUENCE_PAUSED;
    seq->n_prompt = (int)seq->tokens.n;
    seq->n_cached = -1;
    seq->pages = xreallocarray(NULL, DIV_UP(max_size, PAGE_TOKENS), sizeof *seq->pages);
    seq->keys = xreallocarray(NULL, max_size / PAGE_TOKENS, sizeof *seq->keys);
}

void sequence_destroy(struct sequence *seq)
{
    tokens_free(&seq->tokens);
    free(seq->pages);
    free(seq->keys);
}

static const struct page_key *key_of(struct sequence *seq, struct hash *hash, int page)
{
    for (int i = seq->n_keys; i <= page; i = ++seq->n_keys)
        seq->keys[i] = key_extend(hash, i ? &seq->keys[i - 1] : &seq->root,
                                  seq->tokens.ids + i * PAGE_TOKENS, PAGE_TOKENS * sizeof(int32_t));
    return &seq->keys[page];
}

/*
 * How much of the prefix can be reused, for a sequence that holds no pages: puts those pages in
 * seq->pages without taking them, and counts them. The last token is always computed, for its
 * logits.
 */
static int find_prefix(struct sequence *seq, const struct cache *cache, struct hash *hash)
{
    int n = 0, most = ((int)seq->tokens.n - 1) / PAGE_TOKENS;
    while (n < most && (seq->pages[n] = cache_find(cache, key_of(seq, hash, n))) != CACHE_MISS)
        n++;
    return n;
}

int sequence_need(struct sequence *seq, const struct cache *cache, struct hash *hash)
{
    int need = DIV_UP((int)seq->tokens.n, PAGE_TOKENS) - seq->n_pages;
    for (int i = seq->n_pages ? 0 : find_prefix(seq, cache, hash); i > 0; i--)
        need -= cache_is_active(cache, seq->pages[i - 1]);
    return need;
}

void sequence_allocate(struct sequence *seq, struct cache *cache, struct hash *hash)
{
    if (seq->n_pages == 0) {
        for (int n = find_prefix(seq, cache, hash); seq->n_pages < n; seq->n_pages++)
            cache_retain(cache, seq->pages[seq->n_pages]);
        seq->n_computed = seq->n_pages * PAGE_TOKENS;
        if (seq->n_cached < 0)
            seq->n_cached = seq->n_computed;
    }
    while (seq->n_pages * PAGE_TOKENS < (int)seq->tokens.n)
        seq->pages[seq->n_pages++] = cache_allocate(cache);
}

void sequence_advance(struct sequence *seq, struct cache *cache, struct hash *hash)
{
    int page = seq->n_computed / PAGE_TOKENS;
    seq->n_computed += seq->n_planned;
    seq->n_planned = 0;
    for (; page < seq->n_computed / PAGE_TOKENS; page++)
        cache_publish(cache, seq->pages[page], key_of(seq, hash, page));
}

void sequence_release(struct sequence *seq, struct cache *cache, bool keep)
{
    /* Tail first, so that eviction shortens a prefix and does not cut off its start. */
    while (seq->n_pages > 0)
        cache_release(cache, seq->pages[--seq->n_pages], keep);
    seq->n_computed = 0;

    /* Nor those that it left behind when it last stopped running. */
    for (int i = 0; !keep && i < seq->n_keys; i++) {
        int32_t page = cache_find(cache, &seq->keys[i]);
        if (page != CACHE_MISS) {
            cache_retain(cache, page);
            cache_release(cache, page, false);
        }
    }
}
