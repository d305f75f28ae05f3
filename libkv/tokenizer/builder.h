/*
 * A tokenizer's internals, for the loaders that build one from a file format.
 *
 * A loader calls tokenizer_new, fills `vocab`, then `bpe` and the pipeline's steps, declares the
 * added tokens, sets `bos` and `eos`, and calls tokenizer_finish.
 */
#pragma once

#include "libkv/tokenizer/added.h"
#include "libkv/tokenizer/bpe.h"
#include "libkv/tokenizer/decoder.h"
#include "libkv/tokenizer/normalizer.h"
#include "libkv/tokenizer/pretokenizer.h"
#include "libkv/tokenizer/tokenizer.h"

struct tokenizer {
    struct vocab vocab;
    struct added declared; /* added tokens in order of declaration, until tokenizer_finish */
    int32_t bos, eos;

    /* The pipeline, in order. */
    struct added raw_tokens;
    struct normalizer normalizer;
    struct added normalized_tokens;
    struct pretokenizer pretokenizer;
    struct bpe bpe;
    struct decoder decoder;
    bool separates_tokens; /* There is no decoder, so decoded tokens are joined by spaces. */
};

struct tokenizer *tokenizer_new(void);

/*
 * Declares an added token and returns its id: the id that the piece already has, or else the next
 * free id. Declaring a token again replaces its options, except that a special token stays special.
 */
int tokenizer_declare(struct tokenizer *tokenizer, const char *piece, size_t size,
                      struct added_options options, struct error *error);

/* Builds the added-token matchers and BPE's tables. The tokenizer is immutable afterwards. */
int tokenizer_finish(struct tokenizer *tokenizer, struct error *error);
