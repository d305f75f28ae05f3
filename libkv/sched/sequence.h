/*
 * A sequence: tokens known, tokens computed, and the pages that hold them.
 *
 * Only a running sequence holds pages. One that stops running leaves its full pages in the cache,
 * and finds again whichever are still there, or in a lower tier, when it goes on.
 *
 * Sequences with one prefix share its pages even before these are filled. Whichever is planned
 * first computes a page, and the others then skip it, just as they skip one that has been loaded.
 */
#pragma once

#include "libkv/cache/cache.h"
#include "libkv/sched/prompt_lookup.h"

enum sequence_state { SEQUENCE_WAITING, SEQUENCE_RUNNING, SEQUENCE_PAUSED };

struct sequence {
    /* Set by the owner, before sequence_init. */
    int64_t rank; /* Lower goes first. */
    struct account *account;
    struct chain chain;
    struct page_use use;     /* Its pages get this as it takes them, and as it lets them go. */
    int eviction_priority;   /* of its pages, */
    bool use_cache;          /* if they are worth keeping at all when it ends. */
    bool keeps_partial_page; /* It may end with sequence_seal. */
    bool is_scoring; /* It wants no reply, but the logprob of each of its tokens after the first. */
    struct sampling sampling;
    const uint32_t *mask; /* for its next token, or NULL. The owner keeps it up to date, */
    bool mask_changed;    /* and says whether the last token changed it. */
    struct tokens tokens; /* The owner appends each one that is chosen. */

    enum sequence_state state;
    struct list link;
    struct tenant_queue *queue;
    struct tenant_kv_usage *tenant;
    uint64_t admitted_step;
    int64_t usual_itl_ns; /* between its tokens, when no prompt is in the way; or 0 */
    int n_prompt, n_computed;
    int n_computed_max;    /* the most that n_computed has been */
    int n_reused[N_TIERS]; /* tokens that it did not have to compute, on the way there */
    int n_charged;         /* Its tenant is not charged again for these. */
    int n_scheduled;       /* tokens in the running step, */
    int n_draft;           /* guesses that follow them, */
    int n_outputs;         /* and how many of both give a choice */
    const int32_t *draft;  /* those guesses, in the batch */
    int32_t *block_table;
    struct page_key *keys;
    int n_pages, n_keys;
    struct prompt_lookup lookup;
    int n_drafted, n_accepted; /* guesses in all; and those that saved it a step */
};

/* What it takes to hold all the known tokens. */
struct page_need {
    int n_available; /* of the cache's available pages, */
    int n_new;       /* of which these are allocated, and the rest are idle hits */
    int n_unpinned;  /* in all, but for the hits that pins hold */
};

/* Makes room for `max_size` tokens, so that no step needs to. */
void sequence_init(struct sequence *seq, int max_size);
void sequence_destroy(struct sequence *seq);

static inline int sequence_n_uncomputed(const struct sequence *seq)
{
    return (int)seq->tokens.n - seq->n_computed;
}

static inline int sequence_n_cached(const struct sequence *seq)
{
    return tier_total(seq->n_reused);
}

struct page_need sequence_page_need(struct sequence *seq, const struct cache *cache,
                                    struct hash *hash);

/* For one that holds no pages: makes its hits the last of their worth to be evicted. */
void sequence_touch(struct sequence *seq, struct cache *cache, struct hash *hash);

/* Takes the pages, and starts to fill those that any tier can. */
void sequence_allocate(struct sequence *seq, struct cache *cache, struct hash *hash);

/* Counts as computed whatever has been filled by others. */
void sequence_skip_cached(struct sequence *seq, struct cache *cache);

/* Whether its next unplanned token is its own to compute in this step. If so, that is settled. */
bool sequence_claim_page(const struct sequence *seq, struct cache *cache, uint64_t step);

/* Counts the planned tokens as computed, and gives keys to the pages that they filled. */
void sequence_advance(struct sequence *seq, struct cache *cache, struct hash *hash);

/* At its end: gives its last, partial page a key too, and appends the keys of all that it reached,
 * but for those that another has published.
 */
void sequence_finalize_keys(struct sequence *seq, struct cache *cache, struct hash *hash,
                            struct keys *out);

/* Lets its pages go for a while. */
void sequence_suspend(struct sequence *seq, struct cache *cache);

/* Lets them go for good. Those past the first `n_wanted` tokens are surplus. */
void sequence_release(struct sequence *seq, struct cache *cache, int n_to_keep);
