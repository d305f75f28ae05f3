/* Added tokens: strings that are cut out of text whole, leftmost first and then longest first. */
#pragma once

#include "libkv/tokenizer/span.h"

/* Matching may read this far ahead at every byte. */
enum { ADDED_SIZE_MAX = 1024 };

struct added_options {
    bool special;
    bool normalized;     /* It is looked for in normalised text, by its own normal form. */
    bool lstrip, rstrip; /* It takes the white space on that side with it. */
    bool single_word;    /* It does not match next to a letter or digit. */
};

struct added_token {
    int32_t id;
    struct added_options options;
    struct buf text;  /* what to look for; never empty */
    size_t n_guarded; /* how many bytes at the end of a match must be trusted */
};

/* A zeroed struct is empty. */
struct added {
    struct added_token *tokens; /* sorted by `text` once finished */
    size_t n, capacity;
    uint32_t starts[257]; /* where those with each first byte begin */
};

void added_free(struct added *added);

/* Takes over the token's text. */
void added_add(struct added *added, struct added_token token);
void added_finish(struct added *added);

/* A walk over one text. Zero it to begin. */
struct added_walk {
    struct span plain; /* the ordinary text just found, which may be empty */
    int32_t id;        /* the token after it, or -1 at the end */
    size_t searched, consumed, space_end;
};

/* Moves to the next stretch of ordinary text. False once the last has been given. */
bool added_next(const struct added *added, const struct span *text, struct added_walk *walk);
