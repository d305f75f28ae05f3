#include "kernels/ref/sample.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/bits.h"
#include "common/base/macros.h"
#include "common/base/random.h"

static int by_descending_weight(const void *left, const void *right)
{
    const struct ref_candidate *a = left, *b = right;
    if (a->weight != b->weight)
        return a->weight > b->weight ? -1 : 1;
    return a->token - b->token;
}

static int by_token(const void *left, const void *right)
{
    const struct ref_candidate *a = left, *b = right;
    return a->token - b->token;
}

static double total_weight(const struct ref_candidate *candidates, int n)
{
    double total = 0;
    for (int i = 0; i < n; i++)
        total += candidates[i].weight;
    return total;
}

/* How many of the `n` sorted candidates weigh at least `threshold`; never fewer than one. */
static int count_at_least(const struct ref_candidate *candidates, int n, double threshold)
{
    while (n > 1 && candidates[n - 1].weight < threshold)
        n--;
    return n;
}

static int32_t sample_token(const struct batch_output *output, const float *logits, int n,
                            struct ref_candidate *candidates)
{
    const struct sampling *sampling = &output->sampling;
    for (int i = 0; i < n; i++)
        candidates[i] = (struct ref_candidate){.token = i};
    int window = sampling->penalty_window;
    for (int i = window > 0 ? MAX(output->n_history - window, 0) : 0; i < output->n_history; i++) {
        if (output->history[i] < n) {
            candidates[output->history[i]].n_seen++;
            candidates[output->history[i]].n_replied += window > 0 || i >= output->n_prompt;
        }
    }
    for (int i = 0; i < n; i++)
        candidates[i].weight = candidates[i].n_seen
                                   ? sampling_penalise(sampling, logits[i], candidates[i].n_replied)
                                   : logits[i];
    int n_allowed = 0;
    for (int i = 0; i < n; i++)
        if (!output->mask || bits_has(output->mask, i))
            candidates[n_allowed++] = candidates[i];
    n = n_allowed;
    qsort(candidates, n, sizeof *candidates, by_descending_weight);
    if (sampling->temperature < SAMPLING_GREEDY_BELOW)
        return candidates[0].token;

    double max = candidates[0].weight;
    for (int i = 0; i < n; i++)
        candidates[i].weight = exp((candidates[i].weight - max) / sampling->temperature);

    if (sampling->top_k > 0 && sampling->top_k < n)
        n = count_at_least(candidates, n, candidates[sampling->top_k - 1].weight);
    if (sampling->top_p < 1) {
        double wanted = sampling->top_p * total_weight(candidates, n);
        int last = 0;
        while (last < n - 1 && (wanted -= candidates[last].weight) > 0)
            last++;
        n = count_at_least(candidates, n, candidates[last].weight);
    }
    n = count_at_least(candidates, n, sampling->min_p);

    qsort(candidates, n, sizeof *candidates, by_token);
    double target = random_unit_at(sampling->seed, output->n_history) * total_weight(candidates, n);
    int i = 0;
    for (double sum = 0; i < n - 1 && (sum += candidates[i].weight) <= target;)
        i++;
    return candidates[i].token;
}

static void find_top_logprobs(const float *logits, int n, double log_total,
                              struct ref_candidate *candidates, int n_top, struct top_logprob *top)
{
    for (int i = 0; i < n; i++)
        candidates[i] = (struct ref_candidate){.token = i, .weight = logits[i]};
    qsort(candidates, n, sizeof *candidates, by_descending_weight);
    for (int i = 0; i < n_top; i++)
        top[i] = i < n ? (struct top_logprob){candidates[i].token,
                                              (float)(candidates[i].weight - log_total)}
                       : (struct top_logprob){.token = -1};
}

struct sampled_token ref_sample(const struct batch_output *output, const float *logits,
                                int n_logits, int vocab_size, struct ref_candidate *scratch)
{
    double max = -INFINITY, sum = 0;
    for (int i = 0; i < n_logits; i++) {
        if (!isfinite(logits[i]))
            return (struct sampled_token){.token = TOKEN_NOT_FINITE};
        max = fmax(max, logits[i]);
    }
    for (int i = 0; i < n_logits; i++)
        sum += exp(logits[i] - max);

    struct sampled_token sampled = {0};
    sampled.token =
        output->score ? *output->score : sample_token(output, logits, vocab_size, scratch);
    if (output->score || output->sampling.logprobs)
        sampled.logprob = (float)(logits[sampled.token] - max - log(sum));
    if (output->sampling.logprobs && output->sampling.n_top > 0)
        find_top_logprobs(logits, vocab_size, max + log(sum), scratch, output->sampling.n_top,
                          sampled.top);
    return sampled;
}
