/*
 * Tokenises a prompt so that earlier replies keep the ids that they were generated as.
 *
 * A model may write a text as other tokens than the tokenizer would choose, and re-tokenising such
 * a reply would miss the prefix cache. So each reply is located in the rendered prompt, and its own
 * ids are spliced in between the tokenised pieces around it. Ids stand in only for the exact bytes
 * that they decode to, so the prompt's text is the same either way.
 */
#pragma once

#include "libkv/chat/message.h"
#include "libkv/tokenizer/prompt.h"
#include "libkv/tokenizer/tokenizer.h"

/* Appends the ids of `prompt`, which was rendered from `messages`. */
int splice_encode(const struct tokenizer *tokenizer, const struct prompt *prompt,
                  const struct messages *messages, struct tokens *out, struct error *error);
