/* Brings a guide in on a call that the model has begun by itself. */
#pragma once

#include "libkv/chat/call_reader.h"
#include "libkv/grammar/mask_state.h"

enum call_joining {
    CALL_LEFT_FREE,
    CALL_JOINED, /* The guide has read what stands for the call so far. */
    CALL_BROKEN, /* A strict tool's arguments have already left its grammar. */
};

/* After each token, until it has joined. `pieces` are that token's; `tail` is not yet a character.
 */
enum call_joining call_join(struct mask_state *mask_state, const struct call_reader *reader,
                            const struct calls *pieces, const struct buf *tail);
