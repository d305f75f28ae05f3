/*
 * The pages of a running sequence whose model needs snapshots (cache/groups.h). sequence.c calls
 * these in place of its own functions for a single block table.
 *
 * Such a sequence always has what a snapshot at its latest boundary needs. So it can be preempted,
 * paused or ended at any time, and a snapshot costs no copy. Window pages before that snapshot are
 * released. Recurrent state has two sets of pages: `kept_state` is only read, and steps write
 * `live_state`. The two change places when a step ends at a boundary.
 *
 * The sequence writes only pages that have no key, which nobody else can read or save. It must
 * compute every token after its snapshot, even where full attention has a cached page. It does so
 * in a page of its own, which it then exchanges for the cached one.
 */
#pragma once

#include "libkv/sched/sequence.h"

/* Creates seq->groups, which one `free` destroys. `layout` is borrowed. */
void group_tables_init(struct sequence *seq, const struct cache_layout *layout, int max_tokens,
                       double attention_span);

/* For a sequence without pages, this also chooses where the next two functions resume. */
struct page_need group_tables_need(struct sequence *seq, const struct cache *cache);
void group_tables_touch(const struct sequence *seq, struct cache *cache);
void group_tables_allocate(struct sequence *seq, struct cache *cache);

/* Once all loads have ended, resumes; or, if one failed, returns false so as to be requeued. */
bool group_tables_check_loads(struct sequence *seq, struct cache *cache);

/* Works out how far the next step may go. */
void group_tables_start_step(struct sequence *seq);

/* Whether the token at `position` may be computed in this step. If so, it will be. */
bool group_tables_claim(const struct sequence *seq, struct cache *cache, int position);

/* Whether a chunk that cannot reach the next boundary should end at `position` instead. */
bool group_tables_prefer_end(const struct sequence *seq, int position);

/* Sets the pages in the sequence's part of a batch. */
void group_tables_describe(const struct sequence *seq, struct batch_seq *out);

/* Call once `n_computed` has grown from `n_before`. */
void group_tables_advance(struct sequence *seq, struct cache *cache, int n_before);

/* Releases all the sequence's pages except those of full attention. */
void group_tables_release(struct sequence *seq, struct cache *cache, int eviction_priority);
