/*
 * Runs the same batches on a back end, the subject, and on `ref`, and measures how far apart their
 * results are. The batches have every size for which a back end has a separate code path.
 */
#pragma once

#include "kernels/backend.h"

enum { COMPARISON_PROMPT_MAX = 400 };

enum comparison_phase { COMPARISON_BOTH, COMPARISON_PREFILL, COMPARISON_DECODE };

struct comparison {
    const struct program *program;
    int n_prompt;                   /* the length of the longest prompt */
    enum comparison_phase compared; /* whose outputs are compared */
    float tolerance;
    bool prefill_only; /* The prompts are not followed by decodes. */
    bool scores;       /* Some outputs score a given token. */
    bool masks;        /* Some outputs have a mask that allows a quarter of the tokens. */
    bool transfers;    /* A sequence's pages are copied, and go to the host and back. */

    /* If there are any, outputs use them in turn, and the model must be TEST_MODEL_EXACT. */
    const struct sampling *samplings;
    int n_samplings;
};

/*
 * Sets *difference to the largest difference in a logprob; or to infinity if a greedy token is not
 * within the tolerance of ref's best. With `samplings`, it is at least the fraction of tokens that
 * differ. A negative result means that a back end failed, not that the two disagree.
 */
int comparison_run(const struct comparison *comparison, const struct backend_class *class,
                   const struct backend_config *config, float *difference, struct error *error);
