#include "libkv/sched/group_tables.h"

#include "common/base/alloc.h"
#include "libkv/sched/snapshot.h"

/* Chunks of prefill end at a boundary about this often, which bounds what a preemption loses. */
enum { BOUNDARY_LAG_TOKENS = 64 };

/* `kept_state`, `live_state` and `draft_log` together. */
static int n_fixed_pages(const struct cache_layout *layout)
{
    return 2 * layout->n_state_pages + layout->n_draft_pages;
}

void group_tables_init(struct sequence *seq, const struct cache_layout *layout, int max_tokens,
                       double attention_span)
{
    bool has_full = groups_have_full_attention(layout);
    size_t n_pages = DIV_UP(seq->tokens.capacity, PAGE_TOKENS), n_fixed = n_fixed_pages(layout);
    size_t n_ids = n_fixed + (layout->n_groups - has_full) * n_pages;
    struct sequence_groups *groups = seq->groups =
        xcalloc(1, sizeof *groups + n_ids * sizeof *groups->ids + n_pages + 1);
    for (size_t i = 0; i < n_ids; i++)
        groups->ids[i] = CACHE_MISS;
    groups->layout = layout;
    groups->max_tokens = max_tokens;
    groups->attention_span = attention_span;
    groups->resume_limit = INT32_MAX;
    groups->kept_state = groups->ids;
    groups->live_state = groups->kept_state + layout->n_state_pages;
    groups->draft_log = groups->live_state + layout->n_state_pages;
    groups->tables[0] = seq->block_table;
    for (int group = has_full; group < layout->n_groups; group++)
        groups->tables[group] = groups->ids + n_fixed + (group - has_full) * n_pages;
    groups->marks = (uint8_t *)(groups->ids + n_ids);
    snapshot_plan(seq);
}

static int end_page(const struct sequence *seq, int group)
{
    const struct sequence_groups *groups = seq->groups;
    return groups_end_page(groups->layout, group, groups->boundary, (int)seq->tokens.n,
                           groups->max_tokens);
}

/* The page in the pool that resuming would use; or CACHE_MISS, if a lower tier has it. */
static int32_t find_page(const struct sequence *seq, const struct cache *cache,
                         struct group_page at)
{
    struct page_key key;
    snapshot_locate(seq, cache, at, &key);
    return cache_find(cache, &key);
}

static struct page_need need_to_start(struct sequence *seq, const struct cache *cache)
{
    struct sequence_groups *groups = seq->groups;
    const struct cache_layout *layout = groups->layout;
    int limit = MIN(sequence_n_reusable(seq) / PAGE_TOKENS, groups->resume_limit);
    groups->resume = snapshot_find_resume(seq, cache, limit, &groups->n_matched);
    int n = groups_sequence_pages(layout, groups->resume, (int)seq->tokens.n, groups->max_tokens);
    struct page_need need = {n, n, n};
    for_each_resume_page (at, layout, groups->resume) {
        int32_t page = find_page(seq, cache, at);
        need.n_new -= page != CACHE_MISS;
        /* Sharing a snapshot saves no room: the sequence soon needs pages in place of those. */
        if (page != CACHE_MISS && at.slot == 0 && groups_have_full_attention(layout)) {
            need.n_available -= cache_page(cache, page)->n_references > 0;
            need.n_unpinned -= cache_page(cache, page)->n_pins > 0;
        }
    }
    return need;
}

struct page_need group_tables_need(struct sequence *seq, const struct cache *cache)
{
    const struct sequence_groups *groups = seq->groups;
    if (groups->phase == GROUPS_DETACHED)
        return need_to_start(seq, cache);
    if (groups->phase == GROUPS_FOLLOWING)
        return (struct page_need){0};
    int n = groups->n_lacking;
    for (int group = 0; group < groups->layout->n_groups; group++)
        n += end_page(seq, group) - groups->ends[group];
    return (struct page_need){.n_available = n, .n_new = n};
}

void group_tables_touch(const struct sequence *seq, struct cache *cache)
{
    for_each_resume_page (at, seq->groups->layout, seq->groups->resume) {
        int32_t page = find_page(seq, cache, at);
        if (page != CACHE_MISS)
            cache_touch(cache, page);
    }
}

static int32_t allocate_page(const struct sequence *seq, struct cache *cache)
{
    return cache_allocate_for(cache, seq->tenant, &seq->use, !seq->use_cache);
}

/* The hits are referenced first, so that no allocation evicts them. */
static void attach(struct sequence *seq, struct cache *cache)
{
    struct sequence_groups *groups = seq->groups;
    const struct cache_layout *layout = groups->layout;
    if (seq->n_computed_max == 0) {
        snapshot_observe(seq, cache);
        seq->n_matched_tokens = MAX(seq->n_matched_tokens, groups->n_matched * PAGE_TOKENS);
    }
    groups->boundary = groups->resume;
    for_each_resume_page (at, layout, groups->boundary) {
        int32_t page = *sequence_group_page(seq, at) = find_page(seq, cache, at);
        if (page != CACHE_MISS) {
            cache_retain(cache, page);
            cache_note_use(cache, page, &seq->use);
        }
    }
    for_each_resume_page (at, layout, groups->boundary) {
        int32_t *page = sequence_group_page(seq, at);
        struct page_key key;
        if (*page != CACHE_MISS)
            continue;
        snapshot_locate(seq, cache, at, &key);
        *page = allocate_page(seq, cache);
        cache_set_key(cache, *page, &key, PAGE_TOKENS);
        cache_fill(cache, *page, &key, PAGE_TOKENS);
    }
    for (int group = 0; group < layout->n_groups; group++)
        groups->ends[group] = groups->boundary;
    groups->n_lacking = n_fixed_pages(layout) - (groups->boundary > 0 ? layout->n_state_pages : 0);
    groups->phase = GROUPS_LOADING;
}

void group_tables_allocate(struct sequence *seq, struct cache *cache)
{
    struct sequence_groups *groups = seq->groups;
    if (groups->phase == GROUPS_FOLLOWING)
        return;
    if (groups->phase == GROUPS_DETACHED)
        attach(seq, cache);
    for (int32_t *page = groups->ids; groups->n_lacking > 0; page++) {
        if (*page == CACHE_MISS) {
            *page = allocate_page(seq, cache);
            groups->n_lacking--;
        }
    }
    for (int group = 0; group < groups->layout->n_groups; group++)
        for (int end = end_page(seq, group); groups->ends[group] < end;)
            groups->tables[group][groups->ends[group]++] = allocate_page(seq, cache);
    seq->n_pages = groups_have_full_attention(groups->layout) ? groups->ends[0] : 0;
}

static enum tier take_source(struct page *page)
{
    enum tier source = page->source;
    page->source = TIER_POOL;
    return source;
}

/* A token counts as a hit in the slower of two tiers: its own page's, and the snapshot's. */
static void resume(struct sequence *seq, struct cache *cache)
{
    struct sequence_groups *groups = seq->groups;
    enum tier slowest = TIER_POOL;
    for_each_snapshot_page (at, groups->layout, groups->boundary) {
        enum tier tier = take_source(cache_page(cache, *sequence_group_page(seq, at)));
        slowest = MAX(slowest, tier);
    }
    for (int i = 0; i < groups->boundary; i++) {
        enum tier tier =
            seq->n_pages ? take_source(cache_page(cache, seq->block_table[i])) : TIER_POOL;
        seq->n_computed += PAGE_TOKENS;
        seq->n_reused[MAX(slowest, tier)] += MAX(seq->n_computed - seq->n_computed_max, 0);
        seq->n_computed_max = MAX(seq->n_computed_max, seq->n_computed);
    }
    groups->resume_limit = INT32_MAX;
    groups->phase = GROUPS_READY;
}

bool group_tables_check_loads(struct sequence *seq, struct cache *cache)
{
    struct sequence_groups *groups = seq->groups;
    if (groups->phase != GROUPS_LOADING)
        return true;
    /* A failure waits too: a page that still loads would keep the key from its recomputed twin. */
    bool has_failed = false;
    for_each_resume_page (at, groups->layout, groups->boundary) {
        const struct page *page = cache_page(cache, *sequence_group_page(seq, at));
        if (page->loading)
            return true;
        has_failed |= page->n_filled < PAGE_TOKENS;
    }
    if (has_failed)
        groups->resume_limit = groups->boundary - 1;
    else
        resume(seq, cache);
    return !has_failed;
}

void group_tables_start_step(struct sequence *seq)
{
    struct sequence_groups *groups = seq->groups;
    int end = groups->phase == GROUPS_READY && groups->n_lacking == 0
                  ? MIN((int)seq->tokens.n, seq->n_computed + groups->max_tokens)
                  : 0;
    for (int group = 0; group < groups->layout->n_groups; group++)
        end = MIN(end, groups->ends[group] * PAGE_TOKENS);
    /* Recurrent state exists only where a chunk ends. */
    for (int boundary = seq->n_computed / PAGE_TOKENS + 1;
         groups->layout->n_state_pages > 0 && boundary * PAGE_TOKENS < end; boundary++)
        if (groups->marks[boundary] & MARKS_WANTED)
            end = boundary * PAGE_TOKENS;
    groups->step_end = end;
}

bool group_tables_claim(const struct sequence *seq, struct cache *cache, int position)
{
    const struct sequence_groups *groups = seq->groups;
    if (position >= groups->step_end)
        return false;
    /* A group may not fill its pages, and their padding must not keep another request's KV. */
    for (int group = 0; position % PAGE_TOKENS == 0 && group < groups->layout->n_groups; group++)
        cache_zero_page(cache, groups->tables[group][position / PAGE_TOKENS]);
    return true;
}

bool group_tables_prefer_end(const struct sequence *seq, int position)
{
    const struct sequence_groups *groups = seq->groups;
    return groups->layout->n_state_pages > 0 && position % PAGE_TOKENS == 0 &&
           position > seq->n_computed &&
           position - groups->boundary * PAGE_TOKENS >= BOUNDARY_LAG_TOKENS;
}

void group_tables_describe(const struct sequence *seq, struct batch_seq *out)
{
    const struct sequence_groups *groups = seq->groups;
    for (int group = 0; group < groups->layout->n_groups; group++)
        out->block_tables[group] = groups->tables[group];
    if (groups->layout->n_state_pages == 0)
        return;
    if (seq->n_computed > groups->boundary * PAGE_TOKENS)
        out->state_in = groups->live_state;
    else if (seq->n_computed > 0)
        out->state_in = groups->kept_state;
    out->state_out = groups->live_state;
    out->draft_log = groups->layout->n_draft_pages ? groups->draft_log : NULL;
    out->n_draft = seq->n_draft;
    out->n_replay = seq->n_replay;
}

static void release_page(const struct sequence *seq, struct cache *cache, int32_t *page,
                         int eviction_priority)
{
    if (*page == CACHE_MISS)
        return;
    cache_note_use(cache, *page, &seq->use);
    cache_release(cache, *page, eviction_priority);
    *page = CACHE_MISS;
}

/* Indexes a completed page of full attention, or exchanges it for a cached copy. */
static void share_page(struct sequence *seq, struct cache *cache, int index)
{
    int32_t *own = &seq->block_table[index], twin = cache_find(cache, &seq->keys[index]);
    cache_page(cache, *own)->n_filled = PAGE_TOKENS;
    if (twin == CACHE_MISS) {
        cache_set_key(cache, *own, &seq->keys[index], PAGE_TOKENS);
    } else if (cache_page(cache, twin)->n_filled == PAGE_TOKENS &&
               !cache_page(cache, twin)->free_on_release) {
        release_page(seq, cache, own, 0);
        cache_retain(cache, *own = twin);
        cache_note_use(cache, twin, &seq->use);
    }
}

/* The live state becomes the kept state. The old kept pages are reused, unless in a snapshot. */
static void swap_states(struct sequence *seq, struct cache *cache)
{
    struct sequence_groups *groups = seq->groups;
    for (int i = 0; i < groups->layout->n_state_pages; i++) {
        int32_t old = groups->kept_state[i];
        if (cache_page(cache, old)->n_key_tokens) {
            release_page(seq, cache, &old, seq->eviction_priority + 1);
            groups->n_lacking++;
        }
        groups->kept_state[i] = groups->live_state[i];
        groups->live_state[i] = old;
    }
}

void group_tables_advance(struct sequence *seq, struct cache *cache, int n_before)
{
    struct sequence_groups *groups = seq->groups;
    const struct cache_layout *layout = groups->layout;
    int first = n_before / PAGE_TOKENS, last = seq->n_computed / PAGE_TOKENS;
    for (int i = first; i < MIN(last, seq->n_pages); i++)
        share_page(seq, cache, i);
    if (last == first || (layout->n_state_pages > 0 && seq->n_computed % PAGE_TOKENS))
        return;

    swap_states(seq, cache);
    for (int boundary = first + 1; boundary <= last; boundary++)
        if (groups->marks[boundary] & MARKS_WANTED)
            snapshot_take(seq, cache, boundary);
    for (int group = 0; group < layout->n_groups; group++)
        for (int i = groups_first_page(layout, group, groups->boundary);
             i < groups_first_page(layout, group, last); i++)
            release_page(seq, cache, &groups->tables[group][i], seq->eviction_priority + 1);
    groups->boundary = last;
}

void group_tables_release(struct sequence *seq, struct cache *cache, int eviction_priority)
{
    struct sequence_groups *groups = seq->groups;
    const struct cache_layout *layout = groups->layout;
    for (int i = 0; i < n_fixed_pages(layout); i++)
        release_page(seq, cache, &groups->ids[i], eviction_priority);
    for (int group = groups_have_full_attention(layout); group < layout->n_groups; group++)
        while (groups->ends[group] > groups_first_page(layout, group, groups->boundary))
            release_page(seq, cache, &groups->tables[group][--groups->ends[group]],
                         eviction_priority);
    groups->phase = GROUPS_DETACHED;
}
