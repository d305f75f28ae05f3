#include "libkv/tokenizer/vocab.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/random.h"

void vocab_free(struct vocab *vocab)
{
    free(vocab->tokens);
    buf_free(&vocab->pieces);
    free(vocab->slots);
    *vocab = (struct vocab){0};
}

static uint64_t load32(const char *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

uint64_t vocab_hash(const char *piece, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)piece;
    if (size < 4)
        return size ? random_mix(size << 24 | bytes[0] << 16 | bytes[size / 2] << 8 |
                                 bytes[size - 1])
                    : 0;
    /* Overlapping loads cover the last few bytes, so no loop over a remainder is needed. */
    uint64_t hash = size;
    for (size_t at = 0; at < size; at += 8)
        hash = random_mix(hash + (load32(piece + MIN(at, size - 4)) << 32 |
                                  load32(piece + MIN(at + 4, size - 4))));
    return hash;
}

/* The slot that holds this piece, or the empty slot where it belongs. */
static uint32_t *find_slot(const struct vocab *vocab, const char *piece, size_t size)
{
    for (uint64_t i = vocab_hash(piece, size);; i++) {
        uint32_t *slot = &vocab->slots[i & (vocab->n_slots - 1)];
        if (*slot == 0 || (vocab->tokens[*slot - 1].size == size &&
                           memcmp(vocab_piece(vocab, *slot - 1), piece, size) == 0))
            return slot;
    }
}

void vocab_reserve(struct vocab *vocab, size_t n)
{
    n = MIN(n, VOCAB_SIZE_MAX);
    if (2 * n <= vocab->n_slots)
        return;
    while (vocab->n_slots < 2 * n)
        vocab->n_slots = MAX(2 * vocab->n_slots, 16);
    free(vocab->slots);
    vocab->slots = xcalloc(vocab->n_slots, sizeof *vocab->slots);
    GROW(vocab->tokens, vocab->capacity, vocab->n_slots / 2);
    for (size_t id = 0; id < vocab->n_ids; id++)
        if (vocab->tokens[id].kind)
            *find_slot(vocab, vocab_piece(vocab, id), vocab->tokens[id].size) = id + 1;
}

int vocab_add(struct vocab *vocab, const char *piece, size_t size, int64_t id, enum token_kind kind,
              struct error *error)
{
    int n_shown = MIN(size, 64);
    if (id < 0 || id >= VOCAB_SIZE_MAX)
        return error_set(error, EINVAL, "the token `%.*s` has an id outside 0 to %d", n_shown,
                         piece, VOCAB_SIZE_MAX - 1);
    if (size > VOCAB_PIECE_SIZE_MAX || vocab->pieces.size > UINT32_MAX - size)
        return error_set(error, EINVAL, "token %" PRId64 " is too long, at %zu bytes", id, size);
    if (vocab_is(vocab, id, ~0U))
        return error_set(error, EINVAL, "two tokens have the id %" PRId64, id);
    vocab_reserve(vocab, vocab->n_tokens + 1);
    uint32_t *slot = find_slot(vocab, piece, size);
    if (*slot)
        return error_set(error, EINVAL, "the token `%.*s` is listed twice", n_shown, piece);

    GROW(vocab->tokens, vocab->capacity, id + 1);
    while (vocab->n_ids <= (size_t)id)
        vocab->tokens[vocab->n_ids++] = (struct token){0};
    vocab->tokens[id] = (struct token){vocab->pieces.size, size, kind};
    buf_add(&vocab->pieces, piece, size);
    vocab->n_tokens++;
    *slot = id + 1;
    return 0;
}

int32_t vocab_find(const struct vocab *vocab, const char *piece, size_t size, unsigned kinds)
{
    int32_t id = vocab->n_slots ? (int32_t)*find_slot(vocab, piece, size) - 1 : -1;
    return vocab_is(vocab, id, kinds) ? id : -1;
}
