/*
 * What a tokenizer is made of, for the code that builds one from some file format.
 *
 * A builder calls tokenizer_new, fills `vocab` with the model's tokens, then `bpe` and the steps,
 * declares the added tokens, sets `bos` and `eos`, and calls tokenizer_finish.
 */
#pragma once

#include "libkv/tokenizer/added.h"
#include "libkv/tokenizer/bpe.h"
#include "libkv/tokenizer/decoder.h"
#include "libkv/tokenizer/normalizer.h"
#include "libkv/tokenizer/splitter.h"
#include "libkv/tokenizer/tokenizer.h"

struct tokenizer {
    struct vocab vocab;
    struct added declared; /* empty once finished */
    int32_t bos, eos;

    /* The pipeline, in order. */
    struct added raw_tokens;
    struct normalizer normalizer;
    struct added normalized_tokens;
    struct splitter splitter;
    struct bpe bpe;
    struct decoder decoder;
    bool separates_tokens; /* with spaces, which is what having no decoder means */
};

struct tokenizer *tokenizer_new(void);

/*
 * Declares an added token and returns its id: the one that its spelling has already, or else the
 * next. Declaring it again changes its options, but what has been special stays so.
 */
int tokenizer_declare(struct tokenizer *tokenizer, const char *spelling, size_t size,
                      struct added_options options, struct error *error);

int tokenizer_finish(struct tokenizer *tokenizer, struct error *error);
