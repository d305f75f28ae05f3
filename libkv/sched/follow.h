/*
 * Computes a shared prefix once, for a model that needs snapshots.
 *
 * Such sequences cannot take turns at a prefix's pages, since each has a state or window of its
 * own. So one, the leader, computes the prefix and takes a snapshot at its end. The others follow:
 * they run without pages until then, so that the requests behind them can be admitted. A follower
 * goes back to its queue when its leader reaches the snapshot or stops running.
 */
#pragma once

#include "libkv/sched/scheduler.h"

/*
 * For a waiting sequence, after sequence_page_need: the boundary at which a running sequence will
 * now take a snapshot for it; or 0.
 */
int follow_request_snapshot(const struct scheduler *s, const struct sequence *seq);

/* The sequence that a follower waits for; or NULL if there is none any more. */
struct sequence *follow_leader(const struct scheduler *s, const struct sequence *seq);
