/*
 * Fill-in-the-middle prompts: the model's control tokens (marks) around a prefix and a suffix. The
 * texts are tokenised as untrusted, so they cannot spell a control token.
 */
#pragma once

#include "common/gguf/gguf.h"
#include "libkv/chat/input.h"

/* Reads the marks that a GGUF file names. */
int infill_load_marks_gguf(const struct gguf *file, struct infill_marks *out, struct error *error);

/* During loading: looks up, by their usual text, the marks that the model's files do not name. */
void infill_complete_marks(struct chat_model *model);

/* The part of input_encode for an input with a suffix. The caller checks the prompt's size. */
int infill_encode(const struct chat_model *model, const struct input *input, struct encoded *out,
                  struct error *error);

/* Appends the tokens that end an infill, beyond the model's usual end tokens. */
void infill_add_ends(const struct chat_model *model, struct tokens *out);
