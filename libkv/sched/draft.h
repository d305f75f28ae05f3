/*
 * Speculation: a decode brings along guesses at its next tokens, each as a row with an output.
 *
 * A draft lies past the end of the sequence's tokens, and is not counted as computed. It ends with
 * its page, which is the sequence's own and has no key yet, so it takes no memory and nobody else
 * can see it. A guess counts once it has been chosen, as if a step of its own had computed it. The
 * keys of the others are never read, like whatever else a page has past what is filled.
 */
#pragma once

#include "libkv/sched/scheduler.h"

/* For a plan of nothing but decodes. It may grow to `work`, or else to `least_total` tokens. */
void draft_plan(struct scheduler *s, double work, int min_batch_tokens);

/*
 * After scheduler_advance, each time that the owner has appended a choice and wants more. True if
 * that token was drafted, and left the mask as it was. It is then computed, and the sequence's next
 * choice is good too.
 */
bool draft_accept(struct scheduler *s, struct sequence *seq);
