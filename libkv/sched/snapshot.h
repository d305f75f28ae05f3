/*
 * Where a sequence takes snapshots (cache/groups.h), which one it resumes from, and what each is
 * worth afterwards. snapshot.c explains the choices.
 */
#pragma once

#include "libkv/sched/sequence.h"

/* What a sequence knows about a boundary: the bits of its `marks`. */
enum {
    MARK_TURN = 1 << 0,   /* The conversation's next request will resume here. */
    MARK_SYSTEM = 1 << 1, /* the end of the system text and tools */
    MARK_BRANCH = 1 << 2, /* Another prompt has been seen to share the tokens up to here. */
    MARK_SPARE = 1 << 3,  /* It bounds the cost of an edit or a rewind. */
    MARK_TAKEN = 1 << 4,  /* This sequence took the snapshot. */
    MARK_OTHERS = 1 << 5, /* An older branch point, which is neither refreshed nor superseded. */

    MARKS_LIKELY = MARK_TURN | MARK_SYSTEM | MARK_BRANCH,
    MARKS_WANTED = MARKS_LIKELY | MARK_SPARE,
};

/* A snapshot is taken at a branch only if it lies at least this many pages after the last one. */
enum { BRANCH_PAGES_MIN = 4 };

/* Marks the boundaries that the prompt alone decides. */
void snapshot_plan(struct sequence *seq);

/* Whether a tier has the page. Sets the key that it has, or else the sequence's own key for it. */
bool snapshot_locate(const struct sequence *seq, const struct cache *cache, struct group_page at,
                     struct page_key *key);

/*
 * The last boundary up to `limit` at which every group can resume. *n_matched is the last at which
 * full attention alone could.
 */
int snapshot_find_resume(const struct sequence *seq, const struct cache *cache, int limit,
                         int *n_matched);

/* For a sequence that is about to start: marks the boundaries that the cache's contents decide. */
void snapshot_observe(struct sequence *seq, const struct cache *cache);

/* Gives keys to the pages that the sequence has for `boundary`, so that they stay cached. */
void snapshot_take(struct sequence *seq, struct cache *cache, int boundary);

/* For a sequence that will resume: takes a snapshot at its latest boundary. */
void snapshot_park(struct sequence *seq, struct cache *cache);

/* For a sequence that has ended: takes its last snapshot, and unmarks those that no tier has. */
void snapshot_settle(struct sequence *seq, struct cache *cache);

/* Then this ranks its pages for eviction. `n_to_keep` is as for sequence_release. */
void snapshot_rank(struct sequence *seq, struct cache *cache, int n_to_keep);

/* Appends the keys of the snapshots that have any of `marks`, once each; none without `groups`. */
void snapshot_add_keys(const struct sequence *seq, int marks, struct keys *out);
