/* Fill-in-the-middle: a prompt of the model's own control tokens around texts that stay text. */
#pragma once

#include "common/gguf/gguf.h"
#include "libkv/chat/input.h"

/* Reads the marks that a GGUF file names. */
int infill_load_marks_gguf(const struct gguf *file, struct infill_marks *out, struct error *error);

/* While the model loads: finds, by their spellings, the marks that its files have not named. */
void infill_complete_marks(struct chat_model *model);

/* As input_encode, for an input with a suffix, but that its size is not checked. */
int infill_encode(const struct chat_model *model, const struct input *input, struct encoded *out,
                  struct error *error);

/* Appends the tokens that end a middle, other than the model's usual ones. */
void infill_add_ends(const struct chat_model *model, struct tokens *out);
