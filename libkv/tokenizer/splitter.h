/* The pre-tokenizer: steps that cut text into the words that BPE sees. Zeroed, it cuts nothing. */
#pragma once

#include "libkv/tokenizer/pattern.h"

/* What becomes of a match. */
enum splitter_behavior {
    SPLITTER_REMOVED,
    SPLITTER_ISOLATED,
    SPLITTER_MERGED_WITH_PREVIOUS,
    SPLITTER_MERGED_WITH_NEXT,
    SPLITTER_CONTIGUOUS,
};

/* Which pieces get a space before them, if they have none. */
enum splitter_prepend { SPLITTER_ALWAYS, SPLITTER_FIRST, SPLITTER_NEVER };

struct splitter {
    struct splitter_step *steps;
    size_t n_steps, capacity;
    bool is_byte_level;
};

void splitter_free(struct splitter *splitter);

/* Takes over the pattern. With `invert`, what lies between its matches counts as the matches. */
void splitter_add_split(struct splitter *splitter, struct pattern *pattern,
                        enum splitter_behavior behavior, bool invert);
int splitter_add_regex(struct splitter *splitter, const char *regex,
                       enum splitter_behavior behavior, bool invert, struct error *error);

/* Writes each space as the character `space`, and may start a word at each. */
int splitter_add_metaspace(struct splitter *splitter, int32_t space, enum splitter_prepend prepend,
                           bool split, struct error *error);

/* Spells bytes in alphabet.h's letters, after cutting by GPT-2's pattern if `split`. */
int splitter_add_byte_level(struct splitter *splitter, enum splitter_prepend prepend, bool split,
                            struct error *error);

/* One thread's use of a splitter. The caller sets all but `rewritten`, which starts as NULL. */
struct splitter_run {
    const struct splitter *splitter;
    struct pattern_scratch *scratch;
    int (*take_word)(struct splitter_run *run, const char *word, size_t size);
    struct error *error;
    struct buf *rewritten; /* one for each step */
};

/* Gives the words of `text` to take_word, in order. None is empty. */
int splitter_split(struct splitter_run *run, const struct span *text);
void splitter_run_free(struct splitter_run *run);
