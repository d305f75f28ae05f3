/*
 * Added-token matching. Added tokens, such as <|im_start|>, are found in the text as whole strings
 * before pre-tokenization and BPE. The leftmost match wins, and the longest among those, as in
 * `tokenizers`.
 */
#pragma once

#include "libkv/tokenizer/span.h"

/* The longest added token allowed. It bounds the look-ahead at each byte of the text. */
enum { ADDED_SIZE_MAX = 1024 };

/* The flags of an AddedToken in `tokenizers`. */
struct added_options {
    bool special;
    bool normalized;     /* The token's normal form is matched in the normalised text. */
    bool lstrip, rstrip; /* A match absorbs the white space on that side. */
    bool single_word;    /* The token does not match next to a letter or digit. */
};

struct added_token {
    int32_t id;
    struct added_options options;
    struct buf text;  /* the bytes to match; never empty */
    size_t n_trusted; /* this many bytes at the end of a match must be trusted */
};

/* A set of added tokens to match. A zeroed struct is empty. */
struct added {
    struct added_token *tokens; /* sorted by `text` after added_finish */
    size_t n, capacity;
    uint32_t starts[257]; /* [byte]: index of the first token whose first byte is >= byte */
};

void added_free(struct added *added);

/* Takes ownership of token.text. Call added_finish after the last token, before matching. */
void added_add(struct added *added, struct added_token token);
void added_finish(struct added *added);

/* An iteration over the matches in one text. Zero it to begin. */
struct added_iter {
    struct span plain; /* the ordinary text before the match; may be empty */
    int32_t id;        /* the matched token, or -1 at the end of the text */
    size_t searched, consumed, space_end;
};

/*
 * Sets `plain` and `id` for the next match. The last result is the text after the last match, with
 * an id of -1; calls after that return false.
 */
bool added_next(const struct added *added, const struct span *text, struct added_iter *iter);
