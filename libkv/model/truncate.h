/* Shortening a conversation, a step at a time, since only rendering it tells its true size. */
#pragma once

#include "base/json.h"
#include "text/tokenizer/tokenizer.h"

/* Drops old turns, at least one and up to about `n_bytes`; never the instructions or the last. */
bool truncate_turns(struct json_object *messages, size_t n_bytes);

/*
 * Cuts `n_tokens` from the start of the longest text, since instructions tend to come last, but
 * leaves it `n_least`. False if that cuts nothing.
 */
bool truncate_text(const struct tokenizer *tokenizer, struct json_object *messages, size_t n_tokens,
                   size_t n_least);
