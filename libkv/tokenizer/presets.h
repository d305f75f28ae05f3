/* The parts of a tokenizer that a GGUF file names or implies, but does not describe. */
#pragma once

#include "libkv/tokenizer/builder.h"

/*
 * Adds the pipeline of the byte-level pre-tokenizer `name`, the value of tokenizer.ggml.pre. Sets
 * *adds_bos to the default for a file that has no add_bos_token.
 */
int presets_apply(struct tokenizer *tokenizer, const char *name, bool *adds_bos,
                  struct error *error);

/* The first regular expression of a pre-tokenizer that exists. */
const char *presets_regex(const char *name);

/*
 * Restores the options of a model family's tokenizer.json that conversion to GGUF loses.
 * `architecture` is the value of general.architecture. Call after declaring every added token.
 */
void presets_restore_options(struct tokenizer *tokenizer, const char *architecture);
