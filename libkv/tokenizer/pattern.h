/* Searches text for a literal string or a regular expression. Only pattern.c uses PCRE2. */
#pragma once

#include "common/base/error.h"
#include "libkv/tokenizer/span.h"

/* Immutable, so threads may share a pattern. */
struct pattern;

/* `source` must be valid UTF-8 and not empty. A regular expression is in Oniguruma's syntax. */
int pattern_new(const char *source, size_t size, bool is_regex, struct pattern **out,
                struct error *error);
void pattern_free(struct pattern *pattern);

/* One thread's working memory. Interleaved searches may share it. */
struct pattern_scratch;

struct pattern_scratch *pattern_scratch_new(void);
void pattern_scratch_free(struct pattern_scratch *scratch);

/* The latest match of a search. Zero it to begin. */
struct match {
    size_t start, end;
    bool found;
};

/*
 * Advances `match` and returns 1, or returns 0 at the end of the text. A search that exceeds
 * PCRE2's step or memory limit fails with -E2BIG.
 */
int pattern_next(const struct pattern *pattern, struct pattern_scratch *scratch,
                 const struct span *text, struct match *match, struct error *error);
