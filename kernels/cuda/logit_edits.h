/*
 * Serialises a batch's penalty counts and token masks, which edit the logits before sampling, into
 * one array of 32-bit words. Only the sampling kernel reads it, so it is a step's second upload,
 * and is written and copied while the forward pass runs. This is host code, with no CUDA call.
 *
 * The array starts with a struct edit_info (kernels.h) for each output.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/ir/token_counts.h"

struct logit_edits {
    int32_t *words;              /* [logit_edits_capacity()] */
    struct token_count *scratch; /* [vocab_size] */
    int vocab_size;
};

/* The most words that a batch can need. */
size_t logit_edits_capacity(const struct backend_config *config, int vocab_size);

void logit_edits_init(struct logit_edits *edits, const struct backend_config *config,
                      int vocab_size);
void logit_edits_destroy(struct logit_edits *edits);

/* Returns the number of words written, which is 0 if no output has penalties or a mask. */
size_t logit_edits_write(struct logit_edits *edits, const struct batch *batch);
