/*
 * The pre-tokenizer: steps that split text into the words that BPE encodes one by one. A zeroed
 * struct passes the whole text on as one word.
 */
#pragma once

#include "libkv/tokenizer/pattern.h"

/* What a split does with each match: SplitDelimiterBehavior in `tokenizers`. */
enum split_behavior {
    SPLIT_REMOVED,
    SPLIT_ISOLATED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_CONTIGUOUS,
};

/* Which segments get a leading space if they lack one: prepend_scheme in `tokenizers`. */
enum prepend_scheme { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER };

struct pretokenizer {
    struct pretokenizer_step *steps;
    size_t n_steps, capacity;
    bool is_byte_level;
};

void pretokenizer_free(struct pretokenizer *pretokenizer);

/*
 * Adds a split step, which takes ownership of `pattern`. With `invert`, the text between the
 * pattern's matches counts as the matches.
 */
void pretokenizer_add_split(struct pretokenizer *pretokenizer, struct pattern *pattern,
                            enum split_behavior behavior, bool invert);
int pretokenizer_add_regex(struct pretokenizer *pretokenizer, const char *regex,
                           enum split_behavior behavior, bool invert, struct error *error);

/*
 * Adds a step that replaces each space by the character `space`. With `split`, a word also starts
 * at each such character.
 */
int pretokenizer_add_metaspace(struct pretokenizer *pretokenizer, int32_t space,
                               enum prepend_scheme prepend, bool split, struct error *error);

/*
 * Adds a step that maps bytes to the alphabet of byte_level.h. With `split`, GPT-2's pattern splits
 * the text first.
 */
int pretokenizer_add_byte_level(struct pretokenizer *pretokenizer, enum prepend_scheme prepend,
                                bool split, struct error *error);

/* One thread's run of a pre-tokenizer. The caller sets every field, with `rewritten` as NULL. */
struct pretokenizer_run {
    const struct pretokenizer *pretokenizer;
    struct pattern_scratch *scratch;
    int (*take_word)(struct pretokenizer_run *run, const char *word, size_t size);
    struct error *error;
    struct buf *rewritten; /* [n_steps]: output buffers of the steps that rewrite text */
};

/* Calls take_word for each word of `text`, in order. No word is empty. */
int pretokenizer_split(struct pretokenizer_run *run, const struct span *text);
void pretokenizer_run_free(struct pretokenizer_run *run);
