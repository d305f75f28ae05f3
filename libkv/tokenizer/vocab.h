/* Every token's spelling and kind, found by id or by spelling. A zeroed struct is empty. */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

enum { VOCAB_ID_BITS = 21, VOCAB_SIZE_MAX = 1 << VOCAB_ID_BITS, VOCAB_SPELLING_MAX = UINT16_MAX };

/* An id that no token has is of no kind. */
enum token_kind {
    TOKEN_MODEL = 1,   /* BPE knows it */
    TOKEN_ADDED = 2,   /* it is cut out of the text before BPE */
    TOKEN_SPECIAL = 4, /* a reply does not print it */
    TOKEN_CONTROL = 8, /* untrusted text must not give it */
};

struct token {
    uint32_t offset; /* in `spellings` */
    uint16_t size;
    uint8_t kind;
};

struct vocab {
    struct token *tokens; /* by id */
    size_t n_ids, capacity;
    size_t n_tokens; /* fewer than n_ids if there are gaps */
    struct buf spellings;
    uint32_t *slots; /* id + 1, or 0; open addressing, at most half full */
    size_t n_slots;
};

void vocab_free(struct vocab *vocab);

/* Optional: saves growing step by step to `n` tokens. */
void vocab_reserve(struct vocab *vocab, size_t n);

/* `spelling` is valid UTF-8. Refuses an id or a spelling that is taken. */
int vocab_add(struct vocab *vocab, const char *spelling, size_t size, int64_t id,
              enum token_kind kind, struct error *error);

/* The id of the token with this spelling if it is of any of `kinds`, or else -1. */
int32_t vocab_find(const struct vocab *vocab, const char *spelling, size_t size, unsigned kinds);

uint64_t vocab_hash(const char *spelling, size_t size);

/* Any id may be asked about. */
static inline bool vocab_is(const struct vocab *vocab, int32_t id, unsigned kinds)
{
    return (size_t)id < vocab->n_ids && vocab->tokens[id].kind & kinds;
}

/* Not followed by a NUL, and valid until the next token is added. */
static inline const char *vocab_spelling(const struct vocab *vocab, int32_t id)
{
    return vocab->spellings.data + vocab->tokens[id].offset;
}
