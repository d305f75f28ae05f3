#include "libkv/chat/bans.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/bits.h"

struct ban_mask {
    const struct bans *bans;
    const struct tokens *ends;
    int n_vocab, n_words;

    /* Each is [n_words], with a bit for each token. */
    uint32_t *all;          /* every token */
    uint32_t *unsuppressed; /* every token but bans->always */
    uint32_t *bits;         /* the current mask */
    uint32_t *next;         /* scratch space for the next mask */
};

void bans_free(struct bans *bans)
{
    tokens_free(&bans->always);
    tokens_free(&bans->at_start);
    tokens_free(&bans->phrases);
}

static void ban(struct ban_mask *mask, int32_t token)
{
    if (token >= 0 && token < mask->n_vocab)
        bits_remove(mask->next, token);
}

static void ban_each(struct ban_mask *mask, const struct tokens *tokens)
{
    for (size_t i = 0; i < tokens->n; i++)
        ban(mask, tokens->ids[i]);
}

struct ban_mask *ban_mask_new(const struct bans *bans, const struct tokens *ends, int n_vocab)
{
    if (!bans->always.n && !bans->at_start.n && !bans->phrases.n && !bans->ngram_size &&
        !bans->min_reply && !bans->min_total)
        return NULL;
    struct ban_mask *mask = xmalloc(sizeof *mask);
    int n_words = bits_n_words(n_vocab);
    size_t n_bytes = n_words * sizeof *mask->bits;
    *mask = (struct ban_mask){bans, ends, n_vocab, n_words, .all = xcalloc(n_bytes, 1)};
    for (int i = 0; i < n_vocab; i++)
        bits_add(mask->all, i);
    mask->bits = xmemdup(mask->all, n_bytes);
    mask->next = xmemdup(mask->all, n_bytes);
    ban_each(mask, &bans->always);
    mask->unsuppressed = xmemdup(mask->next, n_bytes);
    return mask;
}

void ban_mask_free(struct ban_mask *mask)
{
    if (!mask)
        return;
    free(mask->all);
    free(mask->unsuppressed);
    free(mask->bits);
    free(mask->next);
    free(mask);
}

/* Bans the last of the `n` tokens of `run` if the history ends with the tokens before it. */
static void ban_completion(struct ban_mask *mask, const struct tokens *history, const int32_t *run,
                           size_t n)
{
    if (n - 1 > history->n)
        return;
    const int32_t *tail = history->ids + history->n - (n - 1);
    size_t n_equal = 0;
    while (n_equal < n - 1 && run[n_equal] == tail[n_equal])
        n_equal++;
    if (n_equal == n - 1)
        ban(mask, run[n - 1]);
}

bool ban_mask_update(struct ban_mask *mask, const struct tokens *history, int n_prompt,
                     const uint32_t *allowed)
{
    const struct bans *bans = mask->bans;
    size_t n_bytes = mask->n_words * sizeof *mask->bits;
    int n_replied = (int)history->n - n_prompt;
    memcpy(mask->next, mask->unsuppressed, n_bytes);
    if (n_replied == 0)
        ban_each(mask, &bans->at_start);
    if (n_replied < bans->min_reply || (int)history->n < bans->min_total)
        ban_each(mask, mask->ends);
    for (size_t at = 0; at < bans->phrases.n; at += 1 + bans->phrases.ids[at])
        ban_completion(mask, history, &bans->phrases.ids[at + 1], bans->phrases.ids[at]);
    for (size_t at = 0; bans->ngram_size > 0 && at + bans->ngram_size <= history->n; at++)
        ban_completion(mask, history, &history->ids[at], bans->ngram_size);

    allowed = allowed ?: mask->all;
    uint32_t any = 0;
    for (int i = 0; i < mask->n_words; i++)
        any |= mask->next[i] &= allowed[i];
    const uint32_t *wanted = any ? mask->next : allowed;
    if (memcmp(mask->bits, wanted, n_bytes) == 0)
        return false;
    memcpy(mask->bits, wanted, n_bytes);
    return true;
}

const uint32_t *ban_mask_bits(const struct ban_mask *mask)
{
    return mask->bits;
}
