/* Runs the same batches, of every size that has a path of its own, on a back end and on `ref`. */
#pragma once

#include "kernels/backend.h"

enum { COMPARISON_PROMPT_MAX = 400 };

enum comparison_phase { COMPARISON_BOTH, COMPARISON_PREFILL, COMPARISON_DECODE };

struct comparison {
    const struct program *program;
    int n_prompt;                 /* of the longest sequence */
    enum comparison_phase judged; /* the rows that count */
    float tolerance;
    bool brief;     /* The prompts are not followed by decodes. */
    bool scores;    /* Some outputs are given their token. */
    bool masks;     /* Some may choose among a quarter of the tokens. */
    bool transfers; /* A sequence's pages are copied, and go to the host and back. */

    /* If there are any, outputs take them in turn, and the logits must be exact. */
    const struct sampling *samplings;
    int n_samplings;
};

/*
 * *difference is the worst between logprobs. A greedy token that is not within the tolerance of
 * the best makes it infinite. With samplings, it is at least the share of tokens that differ.
 */
int comparison_run(const struct comparison *comparison, const struct backend_class *class,
                   const struct backend_config *config, float *difference, struct error *error);
