#include "engine/history.h"

#include "base/alloc.h"

enum { ENTRIES_MAX = 512, TOKENS_MAX = 1 << 21 };

struct entry {
    struct list link;
    const struct account *account;
    int64_t owner;
    int n;
    int32_t ids[];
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
    free(entry);
}

void history_add(struct history *history, const struct sequence *seq, int64_t owner)
{
    if (!seq->shared || seq->n_reached == 0)
        return;
    list_for_each (struct entry, old, &history->entries, link) {
        if (history->n_entries < ENTRIES_MAX && history->n_tokens + seq->n_reached <= TOKENS_MAX)
            break;
        drop(history, old);
    }
    struct entry *entry = xmalloc(sizeof *entry + seq->n_reached * sizeof *entry->ids);
    *entry = (struct entry){.account = seq->account, .owner = owner, .n = seq->n_reached};
    memcpy(entry->ids, seq->tokens.ids, entry->n * sizeof *entry->ids);
    list_insert_before(&history->entries, &entry->link);
    history->n_entries++;
    history->n_tokens += entry->n;
}

void history_forget(struct history *history, const struct account *account, int64_t owner)
{
    list_for_each (struct entry, entry, &history->entries, link)
        if (entry->account == account && entry->owner == owner)
            drop(history, entry);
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

static struct snippet snippet_at(const int32_t *ids, int size, int position)
{
    int start = MAX(position - SNIPPET_BEFORE, 0);
    struct snippet snippet = {.n = MIN(position + SNIPPET_AFTER, size) - start};
    memcpy(snippet.ids, ids + start, snippet.n * sizeof *ids);
    return snippet;
}

struct explanation history_explain(const struct history *history, const struct sequence *seq)
{
    if (!seq->shared)
        return (struct explanation){.miss = MISS_DISABLED};
    const struct entry *nearest = NULL;
    int position = 0, n_reused = sequence_reused(seq);
    list_for_each (struct entry, entry, &history->entries, link) {
        int n = entry->account == seq->account ? n_common(entry, seq) : -1;
        if (n >= position) {
            nearest = entry;
            position = n;
        }
    }

    if (n_reused < MIN(position, seq->n_prompt - 1) / PAGE_TOKENS * PAGE_TOKENS)
        return (struct explanation){.miss = MISS_EVICTED, .position = position};
    if (!nearest)
        return (struct explanation){.miss = n_reused ? MISS_NONE : MISS_NEW};
    if (n_reused > position || position == nearest->n || position == seq->n_prompt)
        return (struct explanation){.miss = MISS_NONE};
    return (struct explanation){MISS_DIFFERS,
                                position,
                                0,
                                snippet_at(nearest->ids, position, position),
                                snippet_at(nearest->ids, nearest->n, position),
                                snippet_at(seq->tokens.ids, seq->n_prompt, position)};
}
