#include "libkv/engine/history.h"

#include "common/base/alloc.h"

enum { ENTRIES_MAX = 512, TOKENS_MAX = 1 << 21 };

/* One finished request. */
struct entry {
    struct list link;
    const struct account *account;
    int64_t owner;
    struct page_key last_full, partial; /* keys of its last pages; zero if there is none */
    int n;
    int32_t *ids; /* [n]; NULL after history_clear */
};

void history_init(struct history *history)
{
    *history = (struct history){0};
    list_init(&history->entries);
}

static void drop(struct history *history, struct entry *entry)
{
    history->n_entries--;
    history->n_tokens -= entry->n;
    list_remove(&entry->link);
    free(entry->ids);
    free(entry);
}

void history_add(struct history *history, const struct sequence *seq, int64_t owner)
{
    if (!seq->use_cache || seq->n_computed_max == 0)
        return;
    list_for_each (struct entry, old, &history->entries, link) {
        if (history->n_entries < ENTRIES_MAX &&
            history->n_tokens + seq->n_computed_max <= TOKENS_MAX)
            break;
        drop(history, old);
    }
    struct entry *entry = xmalloc(sizeof *entry);
    *entry = (struct entry){.account = seq->account, .owner = owner, .n = seq->n_computed_max};
    entry->ids = xmemdup(seq->tokens.ids, entry->n * sizeof *entry->ids);
    int n_full = entry->n / PAGE_TOKENS;
    if (n_full > 0)
        entry->last_full = seq->keys[n_full - 1];
    if (entry->n % PAGE_TOKENS) {
        CLEANUP(hash_freep) struct hash *hash = hash_new(HASH_SHA256);
        entry->partial =
            key_of_page(hash, &seq->chain, seq->keys, entry->ids, n_full, entry->n % PAGE_TOKENS);
    }
    list_insert_before(&history->entries, &entry->link);
    history->n_entries++;
    history->n_tokens += entry->n;
}

static bool ends_in(const struct entry *entry, const struct keys *pages)
{
    for (size_t i = 0; i < pages->n; i++)
        if (key_equal(&pages->items[i], &entry->last_full) ||
            key_equal(&pages->items[i], &entry->partial))
            return true;
    return false;
}

void history_forget(struct history *history, const struct account *account, int64_t owner,
                    const struct keys *pages)
{
    list_for_each (struct entry, entry, &history->entries, link)
        if (entry->account == account &&
            ((owner && entry->owner == owner) || ends_in(entry, pages)))
            drop(history, entry);
}

void history_clear(struct history *history, const struct account *account)
{
    list_for_each (struct entry, entry, &history->entries, link)
        if (entry->account == account)
            free(TAKE(entry->ids));
}

void history_free(struct history *history)
{
    list_for_each (struct entry, entry, &history->entries, link)
        drop(history, entry);
}

static int n_common(const struct entry *entry, const struct sequence *seq)
{
    int n = 0;
    while (n < entry->n && n < seq->n_prompt && entry->ids[n] == seq->tokens.ids[n])
        n++;
    return n;
}

/* For an entry without tokens: the length of its full pages if `seq` shares them all; or 0. */
static int n_common_by_key(const struct entry *entry, const struct sequence *seq)
{
    int n_full = entry->n / PAGE_TOKENS;
    return n_full > 0 && n_full <= seq->n_keys &&
                   key_equal(&entry->last_full, &seq->keys[n_full - 1])
               ? MIN(n_full * PAGE_TOKENS, seq->n_prompt)
               : 0;
}

static struct snippet snippet_at(const int32_t *ids, int size, int position)
{
    int start = MAX(position - SNIPPET_BEFORE, 0);
    struct snippet snippet = {.n = MIN(position + SNIPPET_AFTER, size) - start};
    memcpy(snippet.ids, ids + start, snippet.n * sizeof *ids);
    return snippet;
}

struct explanation history_explain(const struct history *history, const struct sequence *seq)
{
    if (!seq->use_cache)
        return (struct explanation){.miss = MISS_DISABLED};
    const struct entry *nearest = NULL;
    int position = 0, n_computed_before = 0, n_reused = sequence_n_cached(seq);
    list_for_each (struct entry, entry, &history->entries, link) {
        if (entry->account != seq->account)
            continue;
        int n = entry->ids ? n_common(entry, seq) : n_common_by_key(entry, seq);
        n_computed_before = MAX(n_computed_before, n);
        if (entry->ids && n >= position) {
            nearest = entry;
            position = n;
        }
    }

    int n_expected = MIN(n_computed_before, seq->n_prompt - 1) / PAGE_TOKENS * PAGE_TOKENS;
    /* Without full attention, the cache has no pages between snapshots to show a match. */
    int n_matched = seq->groups && !groups_have_full_attention(seq->groups->layout)
                        ? n_expected
                        : seq->n_matched_tokens;
    if (n_reused < n_matched && n_matched >= n_expected)
        return (struct explanation){.miss = MISS_NO_SNAPSHOT, .position = n_matched};
    if (n_reused < n_expected)
        return (struct explanation){.miss = MISS_EVICTED, .position = n_computed_before};
    if (!nearest)
        return (struct explanation){.miss = n_reused ? MISS_NONE : MISS_NEW};
    if (n_reused > position || position == nearest->n || position == seq->n_prompt)
        return (struct explanation){.miss = MISS_NONE};
    return (struct explanation){
        .miss = MISS_DIFFERS,
        .position = position,
        .common = snippet_at(nearest->ids, position, position),
        .earlier = snippet_at(nearest->ids, nearest->n, position),
        .now = snippet_at(seq->tokens.ids, seq->n_prompt, position),
    };
}
