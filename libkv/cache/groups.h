/*
 * The pages and keys of a model's cache groups (kernels/ir/cache_layout.h), and of its snapshots.
 *
 * Full attention can resume after any prefix whose pages exist. A sliding window can resume only
 * where its last pages survive, and a recurrent layer only where its state was kept. A "snapshot"
 * is those window and state pages at one "boundary": boundary b is the position b * PAGE_TOKENS.
 * Keeping snapshots to boundaries costs a request at most PAGE_TOKENS - 1 tokens. In return a
 * snapshot has no partial page, so it needs no copy, and its pages are never written again.
 *
 * A snapshot's pages are ordinary keyed pages, so tiers, holds, pins, quotas and expiry treat them
 * as any other. Snapshots that are less than a window apart share window pages.
 */
#pragma once

#include "kernels/ir/cache_layout.h"
#include "libkv/cache/key.h"

static inline bool groups_have_full_attention(const struct cache_layout *layout)
{
    return layout->n_groups > 0 && layout->windows[0] == 0;
}

static inline bool groups_need_snapshots(const struct cache_layout *layout)
{
    return layout->n_groups > groups_have_full_attention(layout) || layout->n_state_pages > 0;
}

/* The index of the first page that a group reads from `boundary` on. */
static inline int groups_first_page(const struct cache_layout *layout, int group, int boundary)
{
    return window_start(layout->windows[group], boundary * PAGE_TOKENS) / PAGE_TOKENS;
}

/*
 * The end of the pages that a group has from `boundary` on, in a sequence of `n_tokens`. A window
 * group has its window and one chunk of prefill, which is at most a step's `max_tokens`.
 */
int groups_end_page(const struct cache_layout *layout, int group, int boundary, int n_tokens,
                    int max_tokens);

/* All the pages of a running sequence at `boundary`. The count is highest at boundary 0. */
int groups_sequence_pages(const struct cache_layout *layout, int boundary, int n_tokens,
                          int max_tokens);

/* The longest sequence that fits in `n_pages`, up to `context` tokens. */
int groups_context(const struct cache_layout *layout, int64_t n_pages, int context, int max_tokens);

int groups_snapshot_pages(const struct cache_layout *layout, int boundary);

/* One of the pages that resuming at a boundary needs. */
struct group_page {
    int slot;  /* a group, or n_groups plus the number of a state page */
    int index; /* in the group's block table. State has the index of the last page before it. */
};

/* Moves `at` forward to the next page that `boundary` needs, if it is not at one. */
bool groups_seek(const struct cache_layout *layout, int boundary, struct group_page *at);

#define for_each_page_from(first_slot, at, layout, boundary) \
    for (struct group_page at = {first_slot, 0}; groups_seek(layout, boundary, &(at)); (at).index++)

/* These declare `at`. A snapshot's pages are all that resuming needs, less full attention's. */
#define for_each_resume_page(at, layout, boundary) for_each_page_from(0, at, layout, boundary)
#define for_each_snapshot_page(at, layout, boundary) \
    for_each_page_from(groups_have_full_attention(layout), at, layout, boundary)

/*
 * A page's key, given the chain's `keys`. Even within a published prefix, a snapshot belongs to the
 * tenant that took it, or others could see where that tenant's prompts branch. Only a chain of
 * CHAIN_PUBLIC gives a snapshot public keys.
 */
struct page_key groups_key(const struct cache_layout *layout, const struct chain *chain,
                           const struct page_key *keys, struct group_page at);

/*
 * The keys of all that is needed to resume at the last boundary of `tokens`, in order of index.
 * The first *n_public of them are within the chain's published prefix.
 */
struct keys groups_resume_keys(const struct cache_layout *layout, const struct chain *chain,
                               const struct tokens *tokens, size_t *n_public);
