/*
 * A sequence: its known tokens, how many of them are computed, and the block table of the pages
 * that hold their KV. It belongs to the engine thread.
 *
 * Only a running sequence references pages. A sequence that is preempted or paused leaves its full
 * pages in the prefix cache. When it resumes, it reuses whichever of them are still in any tier.
 *
 * Sequences with a common prefix share its pages even before the pages are computed. In each step,
 * the first sequence to claim a page computes it, and the others skip it as they would a cache hit.
 * So concurrent requests compute a prefix once, and none depends on another's survival.
 */
#pragma once

#include "kernels/ir/token_counts.h"
#include "libkv/cache/cache.h"
#include "libkv/sched/prompt_lookup.h"

enum sequence_state { SEQUENCE_WAITING, SEQUENCE_RUNNING, SEQUENCE_PAUSED };

struct sequence {
    /* The caller sets these before sequence_init. */
    int64_t rank; /* Lower is better. See scheduler.h. */
    struct account *account;
    struct chain chain;    /* decides its page keys */
    struct page_use use;   /* recorded in each page when it is taken and when it is released */
    int eviction_priority; /* the class of its pages: an even EVICTION_PRIORITY_ value */
    bool use_cache;        /* If false, its pages are never offloaded, and are freed at its end. */
    bool keeps_partial_page; /* It may end with a call to sequence_finalize_keys. */
    bool is_scoring;         /* It wants the logprob of each prompt token, and no reply. */
    struct sampling sampling;

    /* The caller also updates these after each sampled token. */
    struct tokens tokens; /* the prompt, then the reply */
    const uint32_t *mask; /* a bit for each token that may come next; or NULL */
    bool mask_changed;    /* The mask's latest update changed it. */

    /* The scheduler writes the rest. */
    enum sequence_state state;
    struct list link; /* in the running list, or in its tenant's waiting list */
    struct tenant_queue *queue;
    struct tenant_kv_usage *tenant;
    uint64_t admitted_step;
    int64_t usual_itl_ns; /* mean inter-token latency in steps without prefill; 0 until measured */
    int n_prompt;
    int n_computed;        /* leading tokens whose KV is in its pages; 0 unless it is running */
    int n_computed_max;    /* the highest n_computed so far, which outlasts a preemption */
    int n_reused[N_TIERS]; /* of those tokens, the prefix cache hits from each tier */
    int n_charged;         /* leading tokens for which its tenant has been charged */

    /* For the step being planned or run. */
    int n_scheduled;      /* known tokens to compute */
    int n_draft;          /* draft tokens that follow the known tokens */
    int n_outputs;        /* rows, of either kind, that give a sampled token */
    const int32_t *draft; /* [n_draft], within the batch */

    int32_t *block_table;  /* [n_pages]: the id of the page that holds each PAGE_TOKENS tokens */
    struct page_key *keys; /* [n_keys]: the key of each full page of `tokens` */
    int n_pages, n_keys;
    struct token_counts counts; /* of `tokens`, if it has penalties */
    struct prompt_lookup lookup;
    int n_drafted, n_accepted; /* totals of draft tokens */
};

/* The pages that a sequence still needs for all its known tokens. */
struct page_need {
    int n_available; /* taken from cache_available: new pages, and hits on idle pages */
    int n_new;       /* to be allocated */
    int n_unpinned;  /* its whole block table, apart from hits on pinned pages */
};

/* Allocates room for `max_size` tokens, so that no step has to. */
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

/* Takes no reference, but uses an empty block table as scratch space for its lookups. */
struct page_need sequence_page_need(struct sequence *seq, const struct cache *cache,
                                    struct hash *hash);

/* For a waiting sequence: moves its prefix cache hits to the end of the eviction order. */
void sequence_touch(struct sequence *seq, struct cache *cache, struct hash *hash);

/*
 * Extends the block table to cover the known tokens. An empty table first takes its prefix cache
 * hits, and starts to load the pages that a lower tier has.
 */
void sequence_allocate(struct sequence *seq, struct cache *cache, struct hash *hash);

/* Advances `n_computed` over tokens that were cached, loaded, or computed by another sequence. */
void sequence_skip_cached(struct sequence *seq, struct cache *cache);

/*
 * Claims the page of the next unscheduled token, for this sequence to write in `step`. False if the
 * page is being loaded, or another sequence has claimed it or filled that token.
 */
bool sequence_claim_page(const struct sequence *seq, struct cache *cache, uint64_t step);

/* Counts the scheduled tokens as computed, and indexes the pages that they completed. */
void sequence_advance(struct sequence *seq, struct cache *cache, struct hash *hash);

/*
 * When the sequence ends: indexes its last, partial page too, so that the next turn can reuse it.
 * Appends the keys of all the pages that it has computed, except those of a prefix that was already
 * published.
 */
void sequence_finalize_keys(struct sequence *seq, struct cache *cache, struct hash *hash,
                            struct keys *out);

/* Releases the pages of a sequence that will resume. None of them counts as surplus. */
void sequence_suspend(struct sequence *seq, struct cache *cache);

/* Releases the pages of a sequence that has ended. Pages past `n_to_keep` tokens are surplus. */
void sequence_release(struct sequence *seq, struct cache *cache, int n_to_keep);
