/* The vocabulary: each token's piece and kind, found by id or by piece. Zeroed, it is empty. */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

enum { VOCAB_ID_BITS = 21, VOCAB_SIZE_MAX = 1 << VOCAB_ID_BITS, VOCAB_PIECE_SIZE_MAX = UINT16_MAX };

/* Flags. An unused id has none of them. */
enum token_kind {
    TOKEN_MODEL = 1,   /* in the BPE model's vocabulary */
    TOKEN_ADDED = 2,   /* matched in the text before BPE */
    TOKEN_SPECIAL = 4, /* not printed in replies */
    TOKEN_CONTROL = 8, /* never produced from untrusted text */
};

struct token {
    uint32_t offset; /* of the piece in vocab.pieces */
    uint16_t size;
    uint8_t kind;
};

struct vocab {
    struct token *tokens; /* [n_ids] */
    size_t n_ids, capacity;
    size_t n_tokens; /* fewer than n_ids if there are gaps */
    struct buf pieces;
    uint32_t *slots; /* [n_slots]: id + 1, or 0; hashed by piece, at most half full */
    size_t n_slots;
};

void vocab_free(struct vocab *vocab);

/* Preallocates room for `n` tokens. Optional. */
void vocab_reserve(struct vocab *vocab, size_t n);

/* `piece` must be valid UTF-8. Refuses an id or a piece that is already in the vocabulary. */
int vocab_add(struct vocab *vocab, const char *piece, size_t size, int64_t id, enum token_kind kind,
              struct error *error);

/* The id of the token with this piece if the token has any of the `kinds`, and otherwise -1. */
int32_t vocab_find(const struct vocab *vocab, const char *piece, size_t size, unsigned kinds);

uint64_t vocab_hash(const char *piece, size_t size);

/* Whether token `id` has any of the `kinds`. An id out of range, even a negative one, has none. */
static inline bool vocab_is(const struct vocab *vocab, int32_t id, unsigned kinds)
{
    return (size_t)id < vocab->n_ids && vocab->tokens[id].kind & kinds;
}

/* The piece has no NUL after it, and is valid until the next token is added. */
static inline const char *vocab_piece(const struct vocab *vocab, int32_t id)
{
    return vocab->pieces.data + vocab->tokens[id].offset;
}
