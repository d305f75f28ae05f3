/* The normaliser: steps that rewrite text before pre-tokenization. Zeroed, it changes nothing. */
#pragma once

#include "libkv/tokenizer/pattern.h"
#include "libkv/tokenizer/unicode.h"

enum normalizer_kind {
    NORMALIZER_FORM,
    NORMALIZER_LOWERCASE,
    NORMALIZER_PREPEND,
    NORMALIZER_REPLACE,
    NORMALIZER_STRIP,
};

struct normalizer_step {
    enum normalizer_kind kind;
    enum unicode_form form;  /* FORM */
    struct pattern *pattern; /* REPLACE */
    struct buf content;      /* PREPEND, REPLACE */
    bool left, right;        /* STRIP */
};

struct normalizer {
    struct normalizer_step *steps;
    size_t n_steps, capacity;
};

/* Appends a step for the caller to fill in. The normaliser owns the step's pattern and content. */
struct normalizer_step *normalizer_add(struct normalizer *normalizer, enum normalizer_kind kind);
void normalizer_free(struct normalizer *normalizer);

/*
 * Points `text` at its normal form, which may be stored in `storage`. An output byte is trusted if
 * all the input bytes that it was made from are trusted.
 */
int normalizer_run(const struct normalizer *normalizer, struct pattern_scratch *scratch,
                   struct span *text, struct prompt *storage, struct error *error);
