/*
 * Tokenising a prompt in which earlier replies keep the ids that they were generated as.
 *
 * A model need not spell a text as the tokenizer would, and other ids would miss the cache. Ids
 * stand in only for the very bytes that they decode to, so the prompt's text is the same either
 * way.
 */
#pragma once

#include "common/base/json.h"
#include "libkv/tokenizer/prompt.h"
#include "libkv/tokenizer/tokenizer.h"

/* Says how a message was generated, without its end of turn. The message borrows `ids`. */
void splice_mark(struct json_object *message, const struct tokens *ids);

/* Appends the ids of `prompt`, which was rendered from `messages`. */
int splice_encode(const struct tokenizer *tokenizer, const struct prompt *prompt,
                  const struct json_object *messages, struct tokens *out, struct error *error);
