/*
 * Fill-in-the-middle (FIM) prompts: the model's control tokens around a prefix and a suffix. The
 * texts are tokenised as untrusted, so they cannot contain a control token.
 */
#pragma once

#include "common/gguf/gguf.h"
#include "libkv/chat/input.h"

/* Reads the control tokens that a GGUF file names. */
int infill_load_tokens_gguf(const struct gguf *file, struct infill_tokens *out,
                            struct error *error);

/* Looks up, by their usual text, the control tokens that the model's files do not name. */
void infill_find_tokens(struct chat_model *model);

/* The part of input_encode for an input with a suffix. The caller checks the prompt's size. */
int infill_encode(const struct chat_model *model, const struct input *input, struct encoded *out,
                  struct error *error);

/* Appends the tokens that end an infill, beyond the model's usual end tokens. */
void infill_add_ends(const struct chat_model *model, struct tokens *out);
