/* Something to look for in text, a string or a regular expression: the one home of PCRE2. */
#pragma once

#include "common/base/error.h"
#include "libkv/tokenizer/span.h"

/* Never changes once made, so threads may share it. */
struct pattern;

/* `source` is valid UTF-8 and not empty; an expression is in Oniguruma's syntax. */
int pattern_new(const char *source, size_t size, bool is_regex, struct pattern **out,
                struct error *error);
void pattern_free(struct pattern *pattern);

/* One thread's working memory, which any number of searches may take turns at. */
struct pattern_scratch;

struct pattern_scratch *pattern_scratch_new(void);
void pattern_scratch_free(struct pattern_scratch *scratch);

/* The latest match of a search. Zero it to begin. */
struct match {
    size_t start, end;
    bool found;
};

/* Moves to the next match and returns 1, or returns 0 at the end. Giving up is an error. */
int pattern_next(const struct pattern *pattern, struct pattern_scratch *scratch,
                 const struct span *text, struct match *match, struct error *error);
