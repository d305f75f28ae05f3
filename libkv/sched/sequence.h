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
 *
 * That describes a model with only full attention. For one with sliding windows or recurrent state,
 * these functions defer to group_tables.h and snapshot.h.
 */
#pragma once

#include "kernels/ir/token_counts.h"
#include "libkv/cache/cache.h"
#include "libkv/cache/groups.h"
#include "libkv/sched/prompt_lookup.h"

enum sequence_state { SEQUENCE_WAITING, SEQUENCE_RUNNING, SEQUENCE_PAUSED };

/* What a sequence also has if its model needs snapshots. See group_tables.h. */
struct sequence_groups {
    const struct cache_layout *layout;
    int max_tokens; /* These two are as in struct scheduler_config. */
    double attention_span;

    enum {
        GROUPS_DETACHED,  /* It is not running. */
        GROUPS_FOLLOWING, /* It has no pages, and waits for a snapshot at `awaited` (follow.h). */
        GROUPS_LOADING,   /* It has its pages, but some may be on their way from a lower tier. */
        GROUPS_READY,
    } phase;
    int awaited;
    int resume, n_matched; /* from the latest snapshot_find_resume */
    int resume_limit;      /* After a failed load, it resumes no later than this boundary. */
    int boundary;          /* the latest at which it has the pages of a snapshot */
    int step_end;          /* The step being planned may compute the tokens before this position. */
    uint8_t *marks;        /* for each boundary; see snapshot.h */

    /* A group has its pages from groups_first_page at `boundary`, up to its end. */
    int32_t *tables[CACHE_GROUPS_MAX];
    int ends[CACHE_GROUPS_MAX];
    int32_t *kept_state, *live_state, *draft_log;
    int n_lacking; /* entries of those three that have no page */
    int32_t ids[]; /* the storage of those three, then of the window groups' tables */
};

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
    int n_system_tokens, n_stable_tokens; /* where to take snapshots; see struct encoded */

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
    int n_matched_tokens;  /* with snapshots: the prefix that full attention alone could reuse */
    int n_charged;         /* leading tokens for which its tenant has been charged */

    /* For the step being planned or run. */
    int n_scheduled;      /* known tokens to compute */
    int n_draft;          /* draft tokens that follow the known tokens */
    int n_outputs;        /* rows, of either kind, that give a sampled token */
    int n_replay;         /* draft tokens accepted in its previous step */
    const int32_t *draft; /* [n_draft], within the batch */

    int32_t *block_table;  /* [n_pages]: the id of the page that holds each PAGE_TOKENS tokens */
    struct page_key *keys; /* [n_keys]: the key of each full page of `tokens` */
    int n_pages, n_keys;
    struct sequence_groups *groups; /* NULL if the model has only full attention */
    struct token_counts counts;     /* of `tokens`, if it has penalties */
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

/* How many leading tokens may come from the cache. The last is always computed, for its logits. */
static inline int sequence_n_reusable(const struct sequence *seq)
{
    return (int)seq->tokens.n - 1;
}

static inline bool sequence_is_following(const struct sequence *seq)
{
    return seq->groups && seq->groups->phase == GROUPS_FOLLOWING;
}

/* The place of a page's id: in a block table, or in the kept state. */
static inline int32_t *sequence_group_page(const struct sequence *seq, struct group_page at)
{
    int n_groups = seq->groups->layout->n_groups;
    return at.slot < n_groups ? &seq->groups->tables[at.slot][at.index]
                              : &seq->groups->kept_state[at.slot - n_groups];
}

static inline int sequence_n_cached(const struct sequence *seq)
{
    return tier_total(seq->n_reused);
}

/* Takes no reference, but uses an empty block table as scratch space for its lookups. */
struct page_need sequence_page_need(struct sequence *seq, const struct cache *cache,
                                    struct hash *hash);

/*
 * For a waiting sequence: moves its prefix cache hits to the end of the eviction order. This and
 * the first sequence_allocate must follow sequence_page_need, with no change to the pool between.
 */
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
 * published. snapshot_add_keys then gives the keys of its snapshots.
 */
void sequence_finalize_keys(struct sequence *seq, struct cache *cache, struct hash *hash,
                            struct keys *out);

/*
 * Before a preemption: each page that only this sequence uses is marked to be swapped out if that
 * costs less than recomputing it. `swap_work` and `attention_span` are as in scheduler.h.
 */
void sequence_swap_out(struct sequence *seq, struct cache *cache, double swap_work,
                       double attention_span);

/* Releases the pages of a sequence that will resume. None of them counts as surplus. */
void sequence_suspend(struct sequence *seq, struct cache *cache);

/* Releases the pages of a sequence that has ended. Pages past `n_to_keep` tokens are surplus. */
void sequence_release(struct sequence *seq, struct cache *cache, int n_to_keep);
