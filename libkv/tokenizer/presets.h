/* The pre-tokenizers of byte-level BPE, which a GGUF file names but does not describe. */
#pragma once

#include "libkv/tokenizer/parts.h"

/* Adds the steps of the one called `name`, and says whether its kind usually adds a BOS. */
int presets_apply(struct tokenizer *tokenizer, const char *name, bool *adds_bos,
                  struct error *error);
