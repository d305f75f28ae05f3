/*
 * The tokens of a model's recent requests, kept in memory to explain why a prompt missed the prefix
 * cache. It belongs to the engine thread.
 */
#pragma once

#include "libkv/sched/sequence.h"

enum miss {
    MISS_NONE,        /* The prompt reused all that it could. */
    MISS_NEW,         /* The tenant has no earlier request to compare with. */
    MISS_EVICTED,     /* The first `position` tokens were computed before, and since evicted. */
    MISS_DIFFERS,     /* It differs from the most similar earlier request at `position`. */
    MISS_NO_SNAPSHOT, /* The first `position` tokens matched, but no snapshot was near. */
    MISS_DISABLED,    /* The request has caching off. */
};

enum { SNIPPET_BEFORE = 6, SNIPPET_AFTER = 10 };

struct snippet {
    int32_t ids[SNIPPET_BEFORE + SNIPPET_AFTER];
    int n;
};

struct explanation {
    enum miss miss;
    int position;
    int n_steps; /* engine steps from the request's arrival to its first token */

    /* For MISS_DIFFERS: the tokens around `position` in each request. Both begin with `common`. */
    struct snippet common, earlier, now;
};

struct history {
    struct list entries; /* oldest first */
    size_t n_entries, n_tokens;
};

void history_init(struct history *history);

/* `owner` is the session or pin that the sequence was for, or 0. */
void history_add(struct history *history, const struct sequence *seq, int64_t owner);

/* Forgets the requests of `owner`, unless that is 0, and those that ended in one of `pages`. */
void history_forget(struct history *history, const struct account *account, int64_t owner,
                    const struct keys *pages);

/* Forgets a tenant's tokens. The page keys stay, so a repeated prompt is explained as evicted. */
void history_clear(struct history *history, const struct account *account);
void history_free(struct history *history);

/* Compares the sequence only with its own tenant's requests. */
struct explanation history_explain(const struct history *history, const struct sequence *seq);
