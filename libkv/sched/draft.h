/*
 * Speculative decoding: a decoding sequence adds draft tokens to the step, each as one more row
 * with an output. prompt_lookup.h proposes the tokens, and draft.c chooses how many.
 *
 * Each row is sampled with its own position and history, exactly as a step of its own would sample
 * it. Draft tokens are accepted for as long as each equals the token that was sampled for its
 * position. So a reply is the same with or without speculation, and needs no rejection sampling.
 *
 * A draft is stored past the end of the sequence's tokens, and does not count as computed until it
 * is accepted. It stays within the sequence's last page, which is private and has no key yet, so it
 * needs no allocation and no other sequence can see it. The KV of rejected tokens lies past the
 * page's filled part, where attention never reads.
 *
 * Recurrent state cannot be wound back, so a back end only logs the draft rows, and the sequence's
 * next step replays those that were accepted. Such a draft stops short of its page's last token, so
 * that the state is whole at every page boundary, where a snapshot may be taken.
 */
#pragma once

#include "libkv/sched/scheduler.h"

/*
 * Adds draft tokens to a batch of decodes. The batch may grow until it costs `work`, or until it
 * has `min_batch_tokens` if that allows more.
 */
void draft_plan(struct scheduler *s, double work, int min_batch_tokens);

/* Whether the token just appended is the next draft token. If so, draft_accept needs the mask. */
bool draft_matches(const struct sequence *seq);

/*
 * Call after scheduler_advance, each time that a sampled token has been appended and the reply goes
 * on. Returns true if that token equals the next draft token and left the mask unchanged. The token
 * then counts as computed, and the sequence's next output in this step is valid.
 */
bool draft_accept(struct scheduler *s, struct sequence *seq);
