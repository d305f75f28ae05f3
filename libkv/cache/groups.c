#include "libkv/cache/groups.h"

#include "common/base/macros.h"

/*
 * The window pages of a chunk of prefill add at most 1/CHUNK_SHARE to a sequence's KV, unless the
 * chunk would then be too short for efficient matmuls.
 */
enum { CHUNK_SHARE = 8, CHUNK_PAGES_MIN = 512 / PAGE_TOKENS };

static int window_pages(const struct cache_layout *layout, int group)
{
    return DIV_UP(layout->windows[group] - 1, PAGE_TOKENS);
}

static int chunk_pages(const struct cache_layout *layout, int n_pages, int max_tokens)
{
    int64_t n_needed = 0;
    for (int group = 0; group < layout->n_groups; group++)
        n_needed += layout->windows[group] ? MIN(window_pages(layout, group), n_pages) : n_pages;
    int n_windows = layout->n_groups - groups_have_full_attention(layout);
    return (int)MIN(MAX(n_needed / CHUNK_SHARE / n_windows, CHUNK_PAGES_MIN),
                    DIV_UP(max_tokens, PAGE_TOKENS));
}

int groups_end_page(const struct cache_layout *layout, int group, int boundary, int n_tokens,
                    int max_tokens)
{
    int n_pages = (int)DIV_UP((int64_t)n_tokens, PAGE_TOKENS);
    int end = groups_first_page(layout, group, boundary) + window_pages(layout, group);
    if (!layout->windows[group] || end >= n_pages)
        return n_pages;
    return MIN(end + chunk_pages(layout, n_pages, max_tokens), n_pages);
}

int groups_sequence_pages(const struct cache_layout *layout, int boundary, int n_tokens,
                          int max_tokens)
{
    int64_t n = 2 * layout->n_state_pages + layout->n_draft_pages;
    for (int group = 0; group < layout->n_groups; group++)
        n += groups_end_page(layout, group, boundary, n_tokens, max_tokens) -
             groups_first_page(layout, group, boundary);
    return (int)MIN(n, INT32_MAX);
}

int groups_context(const struct cache_layout *layout, int64_t n_pages, int context, int max_tokens)
{
    int low = 0, high = context;
    while (low < high) {
        int middle = high - (high - low) / 2;
        if (groups_sequence_pages(layout, 0, middle, max_tokens) <= n_pages)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

int groups_snapshot_pages(const struct cache_layout *layout, int boundary)
{
    int n = boundary > 0 ? layout->n_state_pages : 0;
    for (int group = groups_have_full_attention(layout); group < layout->n_groups; group++)
        n += boundary - groups_first_page(layout, group, boundary);
    return n;
}

static int first_index(const struct cache_layout *layout, int slot, int boundary)
{
    return slot < layout->n_groups ? groups_first_page(layout, slot, boundary)
                                   : MAX(boundary - 1, 0);
}

bool groups_seek(const struct cache_layout *layout, int boundary, struct group_page *at)
{
    for (; at->slot < layout->n_groups + layout->n_state_pages; at->slot++, at->index = 0) {
        at->index = MAX(at->index, first_index(layout, at->slot, boundary));
        if (at->index < boundary)
            return true;
    }
    return false;
}

/*
 * The slot and the tenant are XORed into the chain's key. Hashing again would add nothing: two
 * digests that differ only in these 64 bits are as hard to find as a collision of the other 192.
 */
struct page_key groups_key(const struct cache_layout *layout, const struct chain *chain,
                           const struct page_key *keys, struct group_page at)
{
    struct page_key key = keys[at.index];
    if (at.slot == 0 && groups_have_full_attention(layout))
        return key;
    uint64_t tenant = chain->n_public == CHAIN_PUBLIC ? 0 : (uint64_t)chain->tenant + 1;
    uint64_t salt = tenant << 24 | (uint64_t)(at.slot + 1);
    for (int i = 0; i < 8; i++)
        key.bytes[i] ^= (uint8_t)(salt >> 8 * i);
    return key;
}

struct keys groups_resume_keys(const struct cache_layout *layout, const struct chain *chain,
                               const struct tokens *tokens, size_t *n_public)
{
    CLEANUP(keys_free) struct keys of_chain = keys_of_chain(chain, tokens);
    struct keys keys = {0};
    int boundary = (int)of_chain.n;
    *n_public = 0;
    for (struct group_page at = {0}; at.index < boundary; at.index++) {
        int n_slots = layout->n_groups + (at.index == boundary - 1 ? layout->n_state_pages : 0);
        for (at.slot = 0; at.slot < n_slots; at.slot++) {
            if (at.index < first_index(layout, at.slot, boundary))
                continue;
            struct page_key key = groups_key(layout, chain, of_chain.items, at);
            keys_add(&keys, &key);
            *n_public += at.index < chain->n_public;
        }
    }
    return keys;
}
