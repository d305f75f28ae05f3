/*
 * The steps that shorten a prompt. The caller repeats them, since only rendering a prompt tells its
 * true size.
 *
 * Instructions are never cut. They are the system and developer messages, and the strings of the
 * request's `keep` (a JSON array, or NULL) wherever a text starts or ends with one.
 */
#pragma once

#include "libkv/chat/message.h"
#include "libkv/tokenizer/tokenizer.h"

/* The most strings in `keep`, and the fewest tokens that a text is cut to. */
enum { TRUNCATE_KEEP_MAX = 1024, TRUNCATE_TEXT_MIN = 8 };

/*
 * Drops the oldest turns: at least one, and up to about `n_bytes`. The last turn stays. So does a
 * turn whose user message is a string of `keep`, or starts with one that the last turn does not
 * start with. Returns false if nothing can be dropped.
 */
bool truncate_turns(struct messages *messages, struct json_object *keep, size_t n_bytes);

/*
 * Finds the text with the most bytes that may be cut, and cuts `n_tokens` from the start of those,
 * leaving at least `n_least`. Returns false if nothing can be cut.
 */
bool truncate_longest_text(const struct tokenizer *tokenizer, struct messages *messages,
                           struct json_object *keep, size_t n_tokens, size_t n_least);

/*
 * Cuts the `tokens` of raw `text` down to `wanted`, or as near as `keep` allows, from the start of
 * what may be cut. The first `n_special` tokens, such as a BOS, are not part of the text, and stay.
 */
void truncate_tokens(const struct tokenizer *tokenizer, const char *text, size_t size,
                     struct json_object *keep, size_t n_special, size_t wanted,
                     struct tokens *tokens);
