/*
 * The tokens that a model's own files forbid, as a mask for the sampler.
 *
 * What is banned depends only on the tokens so far, as in transformers' logits processors.
 */
#pragma once

#include "common/base/buf.h"

/* A zeroed struct bans nothing. Ids are not negative; those beyond the vocabulary have no effect.
 */
struct bans {
    struct tokens always;
    struct tokens at_start; /* as a reply's first token */
    struct tokens phrases;  /* each as its length and then its ids; its last id is what is banned */
    int ngram_size;         /* No run of so many tokens may occur twice; or 0. */
    int min_reply, min_total; /* End tokens are banned until the reply, or all, has this size. */
};

void bans_free(struct bans *bans);

/* The mask of one reply. */
struct ban_mask;

/* NULL if nothing is ever banned. The mask borrows `bans` and `ends`. */
struct ban_mask *ban_mask_new(const struct bans *bans, const struct tokens *ends, int n_vocab);
void ban_mask_free(struct ban_mask *mask);

/*
 * Sets the mask to the tokens of `allowed` (NULL for all) that may follow `history`, of which
 * `n_prompt` are the prompt. Where that would leave none, the request's own constraint wins and the
 * mask is `allowed`. Returns whether the mask has changed.
 */
bool ban_mask_update(struct ban_mask *mask, const struct tokens *history, int n_prompt,
                     const uint32_t *allowed);

/* The bits stay at one address. */
const uint32_t *ban_mask_bits(const struct ban_mask *mask);
