/*
 * Shortening a prompt, a step at a time, since only rendering it tells its true size.
 *
 * Instructions are never cut. They are the system and developer messages, and the strings of the
 * JSON array `keep`, which may be NULL, wherever a text starts or ends with one.
 */
#pragma once

#include "common/base/json.h"
#include "libkv/tokenizer/tokenizer.h"

/* The most strings in `keep`, and the fewest tokens that a text is cut to. */
enum { TRUNCATE_KEEP_MAX = 1024, TRUNCATE_TEXT_MIN = 8 };

/*
 * Drops old turns, at least one and up to about `n_bytes`. The last turn and system messages stay.
 * So does a turn whose user message is a string of `keep`, or starts with one that the last turn
 * does not start with. False if that drops nothing.
 */
bool truncate_turns(struct json_object *messages, struct json_object *keep, size_t n_bytes);

/* The text of the messages that has the most bytes that may be cut, as a JSON string; or NULL. */
struct json_object *truncate_choose_text(struct json_object *messages, struct json_object *keep);

/*
 * Cuts `n_tokens` from the start of what may be cut of a JSON string, but leaves `n_least` of that.
 * False if that cuts nothing.
 */
bool truncate_text(const struct tokenizer *tokenizer, struct json_object *string,
                   struct json_object *keep, size_t n_tokens, size_t n_least);

/*
 * Cuts the `tokens` of raw text down to `wanted`, or as near as `keep` allows, from the start of
 * what may be cut. The first `n_marks` tokens, such as a BOS, are not of the text, and stay.
 */
void truncate_tokens(const struct tokenizer *tokenizer, const char *text, size_t size,
                     struct json_object *keep, size_t n_marks, size_t wanted,
                     struct tokens *tokens);
