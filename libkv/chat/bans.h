/*
 * The tokens that a model's generation config forbids (suppress_tokens, bad_words_ids,
 * no_repeat_ngram_size, min_length and the like), as a mask for the sampler.
 *
 * As in transformers' logits processors, what is banned depends only on the tokens so far.
 */
#pragma once

#include "common/base/buf.h"

/* A zeroed struct bans nothing. No id is negative, and ids beyond the vocabulary have no effect. */
struct bans {
    struct tokens always;
    struct tokens at_start; /* as a reply's first token */
    struct tokens phrases;  /* each a length, then ids; the last is banned after the others */
    int ngram_size;         /* No n-gram of this size may occur twice; or 0. */
    int min_reply;          /* End tokens are banned until the reply has this many tokens. */
    int min_total;          /* The same, for the prompt and the reply together. */
};

void bans_free(struct bans *bans);

/* The mask of one reply. */
struct ban_mask;

/* NULL if nothing is ever banned. The mask borrows `bans` and `ends`. */
struct ban_mask *ban_mask_new(const struct bans *bans, const struct tokens *ends, int n_vocab);
void ban_mask_free(struct ban_mask *mask);

/*
 * Sets the mask to the tokens of `allowed` (NULL for all) that may follow `history`, whose first
 * `n_prompt` tokens are the prompt. If every token of `allowed` is banned, the request's own
 * constraint wins, and the mask is `allowed`. Returns whether the mask has changed.
 */
bool ban_mask_update(struct ban_mask *mask, const struct tokens *history, int n_prompt,
                     const uint32_t *allowed);

/* A bit for each token. The address never changes. */
const uint32_t *ban_mask_bits(const struct ban_mask *mask);
