/*
 * A snapshot can be as large as the KV of thousands of tokens, so a sequence takes few, where a
 * later request is expected to branch from it:
 *
 * - after the system text and tools, so that a shared system prompt hits on its second use;
 * - at the last token that survives when the template renders this turn as history;
 * - before the prompt's last token, for a regenerate, and at the reply's end;
 * - where the prompt leaves cached full-attention pages, or a waiting prompt (follow.c);
 * - at long, regular intervals.
 *
 * When the sequence ends, those and the previous turn's snapshot are refreshed. Any others on its
 * prefix are superseded: they are the first to be evicted, and are not saved.
 *
 * As in Marconi (arXiv 2411.19379), a snapshot's value is the work that it saves over the previous
 * one, for each page that it adds. All its pages have that value, and so are evicted in a row.
 */
#include "libkv/sched/snapshot.h"

/* Regular snapshots add at most 1/SPARE_SHARE to the full-attention pages between them. */
enum { SPARE_SHARE = 4, SPARE_INTERVAL_PAGES_MIN = 2048 / PAGE_TOKENS };

void snapshot_plan(struct sequence *seq)
{
    struct sequence_groups *groups = seq->groups;
    if (!seq->use_cache)
        return;
    int last = (int)seq->tokens.capacity / PAGE_TOKENS, n_reusable = seq->n_prompt - 1;
    int n_pages = groups_snapshot_pages(groups->layout, INT32_MAX / PAGE_TOKENS);
    int64_t interval = MAX((int64_t)SPARE_SHARE * n_pages, SPARE_INTERVAL_PAGES_MIN);
    for (int64_t boundary = interval; boundary <= last; boundary += interval)
        groups->marks[boundary] |= MARK_SPARE;
    groups->marks[MIN(seq->n_system_tokens, n_reusable) / PAGE_TOKENS] |= MARK_SYSTEM;
    groups->marks[MIN(seq->n_stable_tokens, n_reusable) / PAGE_TOKENS] |= MARK_TURN;
    groups->marks[n_reusable / PAGE_TOKENS] |= MARK_TURN;
}

static struct page_key own_key(const struct sequence *seq, struct group_page at)
{
    return groups_key(seq->groups->layout, &seq->chain, seq->keys, at);
}

/* The page in the pool that has the sequence's own key; or CACHE_MISS. */
static int32_t find_own(const struct sequence *seq, const struct cache *cache, struct group_page at)
{
    struct page_key key = own_key(seq, at);
    return cache_find(cache, &key);
}

bool snapshot_locate(const struct sequence *seq, const struct cache *cache, struct group_page at,
                     struct page_key *key)
{
    if (at.index < seq->chain.n_public) {
        const struct chain published = {.n_public = CHAIN_PUBLIC};
        *key = groups_key(seq->groups->layout, &published, seq->keys, at);
        if (cache_can_supply(cache, key))
            return true;
    }
    *key = own_key(seq, at);
    return cache_can_supply(cache, key);
}

/* The index of a page that the snapshot lacks; or -1 if it is whole. */
static int find_gap(const struct sequence *seq, const struct cache *cache, int boundary)
{
    struct page_key key;
    for_each_snapshot_page (at, seq->groups->layout, boundary)
        if (!snapshot_locate(seq, cache, at, &key))
            return at.index;
    return -1;
}

/* A missing page rules out every boundary from its own to the one that was tried. */
static int find_snapshot(const struct sequence *seq, const struct cache *cache, int boundary)
{
    for (int gap; (gap = find_gap(seq, cache, boundary)) >= 0;)
        boundary = gap;
    return boundary;
}

int snapshot_find_resume(const struct sequence *seq, const struct cache *cache, int limit,
                         int *n_matched)
{
    if (!groups_have_full_attention(seq->groups->layout))
        return *n_matched = find_snapshot(seq, cache, limit);
    for (*n_matched = 0; *n_matched < limit && cache_can_supply(cache, &seq->keys[*n_matched]);)
        ++*n_matched;
    return find_snapshot(seq, cache, *n_matched);
}

void snapshot_observe(struct sequence *seq, const struct cache *cache)
{
    struct sequence_groups *groups = seq->groups;
    if (!seq->use_cache)
        return;
    if (groups->n_matched - groups->resume >= BRANCH_PAGES_MIN &&
        !(groups->marks[groups->n_matched] & MARKS_LIKELY))
        groups->marks[groups->n_matched] |= MARK_BRANCH;

    /* The previous turn's snapshot serves a rewind, or an edit of the last message. */
    int previous = groups->resume;
    while (previous > 0 && groups->marks[previous] & MARK_TURN)
        previous = find_snapshot(seq, cache, previous - 1);
    groups->marks[previous] |= MARK_SPARE;
}

/* The work of the pages from `previous` to `boundary`, for each page that keeps it. */
static float value_over(const struct sequence_groups *groups, int previous, int boundary)
{
    int n_saved = boundary - previous;
    int n_pages = groups_snapshot_pages(groups->layout, boundary) +
                  (groups_have_full_attention(groups->layout) ? n_saved : 0);
    double middle = (previous + boundary) / 2.0 * PAGE_TOKENS;
    return (float)(n_saved * (1 + middle / groups->attention_span) / MAX(n_pages, 1));
}

static float value_of(const struct sequence_groups *groups, int boundary)
{
    int previous = boundary - 1;
    while (previous > 0 && !(groups->marks[previous] & MARKS_LIKELY))
        previous--;
    return value_over(groups, previous, boundary);
}

static void rank_snapshot(const struct sequence *seq, struct cache *cache, int boundary,
                          int eviction_priority, float value)
{
    for_each_snapshot_page (at, seq->groups->layout, boundary) {
        int32_t page = find_own(seq, cache, at);
        if (page == CACHE_MISS)
            continue;
        cache_note_use(cache, page, &seq->use);
        cache_rank(cache, page, eviction_priority, value);
    }
}

/* The page that records whether the snapshot is at a branch: its last. NULL if not in the pool. */
static struct page *marker_of(const struct sequence *seq, const struct cache *cache, int boundary)
{
    const struct cache_layout *layout = seq->groups->layout;
    struct group_page at = {layout->n_groups + layout->n_state_pages - 1, boundary - 1};
    int32_t page = find_own(seq, cache, at);
    return page == CACHE_MISS ? NULL : cache_page(cache, page);
}

void snapshot_take(struct sequence *seq, struct cache *cache, int boundary)
{
    struct sequence_groups *groups = seq->groups;
    if (boundary == 0)
        return;
    for_each_snapshot_page (at, groups->layout, boundary) {
        struct page_key key = own_key(seq, at);
        int32_t page = *sequence_group_page(seq, at);
        cache_page(cache, page)->n_filled = PAGE_TOKENS;
        cache_set_key(cache, page, &key, PAGE_TOKENS);
    }
    groups->marks[boundary] |= MARK_TAKEN;
    rank_snapshot(seq, cache, boundary, seq->eviction_priority, value_of(groups, boundary));
    struct page *marker = marker_of(seq, cache, boundary);
    if (marker && groups->marks[boundary] & MARK_BRANCH)
        marker->is_at_branch = true;
}

void snapshot_park(struct sequence *seq, struct cache *cache)
{
    const struct sequence_groups *groups = seq->groups;
    if (groups->phase != GROUPS_READY)
        return;
    snapshot_take(seq, cache, groups->boundary);
    float value = value_over(groups, 0, groups->boundary);
    for_each_resume_page (at, groups->layout, groups->boundary)
        cache_rank(cache, *sequence_group_page(seq, at), seq->eviction_priority, value);
}

static int last_boundary(const struct sequence *seq)
{
    return seq->n_computed_max / PAGE_TOKENS;
}

void snapshot_settle(struct sequence *seq, struct cache *cache)
{
    struct sequence_groups *groups = seq->groups;
    if (groups->phase == GROUPS_READY) {
        groups->marks[groups->boundary] |= MARK_TURN;
        snapshot_take(seq, cache, groups->boundary);
    }
    int branch_mark = MARK_BRANCH; /* Only the last branch point is refreshed. */
    for (int boundary = last_boundary(seq); boundary > 0; boundary--) {
        const struct page *marker = marker_of(seq, cache, boundary);
        if (marker && marker->is_at_branch) {
            groups->marks[boundary] |= branch_mark;
            branch_mark = MARK_OTHERS;
        }
        if (groups->marks[boundary] & MARKS_WANTED && find_gap(seq, cache, boundary) >= 0)
            groups->marks[boundary] &= ~MARKS_WANTED;
    }
}

/* Supersedes the window and state pages on the sequence's prefix that no marked snapshot has. */
static void supersede_unmarked(const struct sequence *seq, struct cache *cache)
{
    const struct cache_layout *layout = seq->groups->layout;
    int marked = INT32_MAX / PAGE_TOKENS; /* the first marked boundary after the page */
    for (struct group_page at = {.index = last_boundary(seq)}; at.index-- > 0;) {
        if (seq->groups->marks[at.index + 1] & (MARKS_WANTED | MARK_OTHERS))
            marked = at.index + 1;
        bool has_state = marked != at.index + 1 && marker_of(seq, cache, at.index + 1);
        int n_slots = layout->n_groups + (has_state ? layout->n_state_pages : 0);
        for (at.slot = groups_have_full_attention(layout); at.slot < n_slots; at.slot++) {
            bool is_needed = at.slot < layout->n_groups &&
                             at.index >= groups_first_page(layout, at.slot, marked);
            int32_t page = is_needed ? CACHE_MISS : find_own(seq, cache, at);
            if (page != CACHE_MISS)
                cache_supersede(cache, page);
        }
    }
}

void snapshot_rank(struct sequence *seq, struct cache *cache, int n_to_keep)
{
    const struct sequence_groups *groups = seq->groups;
    supersede_unmarked(seq, cache);

    /* Pages are of no use without a snapshot after them, so the surplus starts at a snapshot. */
    int last_kept = 0, last = last_boundary(seq);
    while (n_to_keep > 0 && last_kept < last &&
           (last_kept * PAGE_TOKENS < n_to_keep || !(groups->marks[last_kept] & MARKS_LIKELY)))
        last_kept++;

    /* A full-attention page is worth as much as the best snapshot that needs it. */
    float best = 0;
    for (int boundary = last; boundary > 0; boundary--) {
        int marks = groups->marks[boundary], is_kept = boundary <= last_kept;
        if (marks & MARKS_WANTED) {
            float value = value_of(groups, boundary);
            rank_snapshot(seq, cache, boundary,
                          seq->eviction_priority + (is_kept && marks & MARKS_LIKELY), value);
            best = MAX(best, value);
        }
        if (boundary <= seq->n_pages)
            cache_rank(cache, seq->block_table[boundary - 1], seq->eviction_priority + is_kept,
                       best);
    }
}

void snapshot_add_keys(const struct sequence *seq, int marks, struct keys *out)
{
    if (!seq->groups)
        return;
    for (int boundary = 1, previous = 0; boundary <= last_boundary(seq); boundary++) {
        if (!(seq->groups->marks[boundary] & marks))
            continue;
        for_each_snapshot_page (at, seq->groups->layout, boundary) {
            struct page_key key = own_key(seq, at);
            if (at.index >= previous)
                keys_add(out, &key);
        }
        previous = boundary;
    }
}
