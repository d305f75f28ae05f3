/*
 * A sequence: tokens known, tokens computed, and the pages that hold the computed ones.
 *
 * Only a running sequence holds pages. One that stops running leaves its full pages in the cache,
 * and finds again whichever are still there when it goes on.
 */
#pragma once

#include "base/buf.h"
#include "base/list.h"
#include "cache/cache.h"

enum sequence_state { SEQUENCE_WAITING, SEQUENCE_RUNNING, SEQUENCE_PAUSED };

struct sequence {
    /* Set by the owner, before sequence_init. */
    int64_t rank; /* Lower goes first. */
    struct page_key root;
    bool shared; /* Its pages are worth keeping when it ends. */
    struct sampling sampling;
    struct tokens tokens; /* The owner appends each one that is chosen. */

    enum sequence_state state;
    struct list link;
    int n_prompt, n_computed;
    int n_cached;  /* prompt tokens found in the cache at its first admission; -1 before that */
    int n_planned; /* tokens in the running step */
    int32_t *pages;
    struct page_key *keys;
    int n_pages, n_keys;
};

/* Makes room for `max_size` tokens, so that no step needs to. */
void sequence_init(struct sequence *seq, int max_size);
void sequence_destroy(struct sequence *seq);

static inline int sequence_gap(const struct sequence *seq)
{
    return (int)seq->tokens.n - seq->n_computed;
}

/* How many of the cache's available pages it takes to hold all the known tokens. */
int sequence_need(struct sequence *seq, const struct cache *cache, struct hash *hash);

/* Takes those pages, starting with the longest prefix that can be reused. */
void sequence_allocate(struct sequence *seq, struct cache *cache, struct hash *hash);

/* Counts the planned tokens as computed, and gives keys to the pages that they filled. */
void sequence_advance(struct sequence *seq, struct cache *cache, struct hash *hash);

void sequence_release(struct sequence *seq, struct cache *cache, bool keep);
