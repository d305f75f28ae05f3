/* The tokens of a model's latest requests, kept in memory to say why a prompt missed the cache. */
#pragma once

#include "libkv/sched/sequence.h"

enum miss {
    MISS_NONE,
    MISS_NEW,     /* There is nothing to compare it with. */
    MISS_EVICTED, /* Its first `position` tokens had been computed. */
    MISS_DIFFERS, /* from the nearest earlier one, first at `position` */
    MISS_DISABLED,
};

enum { SNIPPET_BEFORE = 6, SNIPPET_AFTER = 10 };

struct explanation {
    enum miss miss;
    int position;
    int n_steps; /* from its arrival to its first token */
    struct snippet {
        int32_t ids[SNIPPET_BEFORE + SNIPPET_AFTER];
        int n;
    } common, earlier, now; /* The last two start with the first. */
};

struct history {
    struct list entries; /* oldest first */
    size_t n_entries, n_tokens;
};

void history_init(struct history *history);

/* `owner` is the session or pin that the sequence was for, or 0. */
void history_add(struct history *history, const struct sequence *seq, int64_t owner);

/* Forgets the requests of `owner`, unless that is 0, and those that ended in one of these pages. */
void history_forget(struct history *history, const struct account *account, int64_t owner,
                    const struct keys *pages);

/* Forgets a tenant's tokens. Page keys stay, so that the same prompt again counts as evicted. */
void history_clear(struct history *history, const struct account *account);
void history_free(struct history *history);

/* By its own tenant's entries alone. */
struct explanation history_explain(const struct history *history, const struct sequence *seq);
