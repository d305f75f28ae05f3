/*
 * Sampling without sorting.
 *
 * Each of top_k, top_p and min_p amounts to a threshold: a token stays if its weight is at least
 * that. The first two thresholds are found by radix select, which takes linear time, and most
 * passes over the vocabulary are vectorised searches that skip the many negligible tokens.
 */
#include "kernels/cpu/sampler.h"

#include <float.h>

#include "common/base/alloc.h"
#include "common/base/bits.h"
#include "common/base/random.h"
#include "kernels/ir/token_counts.h"

/* Weights are in [0, 1], so their bits sort as they do, and the top two bits are zero. */
enum { DIGIT_BITS = 10, N_DIGITS = 1 << DIGIT_BITS, WEIGHT_BITS = 30 };

struct sampler {
    const struct loops *loops;
    int n_logits, vocab_size;
    float *weights, *candidates; /* [n_logits]; [vocab_size] */
    struct token_count *counts;  /* [vocab_size] */
};

struct sampler *sampler_new(const struct loops *loops, int n_logits, int vocab_size)
{
    struct sampler *sampler = xmalloc(sizeof *sampler);
    *sampler = (struct sampler){
        .loops = loops,
        .n_logits = n_logits,
        .vocab_size = vocab_size,
        .weights = xcalloc(n_logits, sizeof(float)),
        .candidates = xcalloc(vocab_size, sizeof(float)),
        .counts = xcalloc(vocab_size, sizeof(struct token_count)),
    };
    return sampler;
}

void sampler_free(struct sampler *sampler)
{
    if (!sampler)
        return;
    free(sampler->weights);
    free(sampler->candidates);
    free(sampler->counts);
    free(sampler);
}

/* Returns the logits, or a penalised copy of them. */
static const float *penalise(struct sampler *sampler, const struct batch_output *output,
                             const float *logits)
{
    const struct sampling *sampling = &output->sampling;
    if (!sampling_has_penalties(sampling))
        return logits;

    int n;
    const struct token_count *counts = token_counts_read(output, sampler->counts, &n);
    memcpy(sampler->weights, logits, sampler->vocab_size * sizeof *logits);
    for (int i = 0; i < n; i++)
        if (counts[i].n_counted != TOKEN_COUNT_GONE)
            sampler->weights[counts[i].token] =
                sampling_penalise(sampling, logits[counts[i].token], counts[i].n_counted);
    return sampler->weights;
}

/* Returns the scores, or a copy in which the tokens that the mask forbids will weigh nothing. */
static const float *apply_mask(struct sampler *sampler, const uint32_t *mask, const float *scores)
{
    if (!mask)
        return scores;
    float *out = sampler->weights;
    int n = sampler->vocab_size, first = 0;
    for (; first + BITS_PER_WORD <= n; first += BITS_PER_WORD) {
        uint32_t word = mask[first / BITS_PER_WORD];
        if (word == 0) {
            for (int i = 0; i < BITS_PER_WORD; i++)
                out[first + i] = -FLT_MAX;
            continue;
        }
        float run[BITS_PER_WORD]; /* `scores` may be `out`. */
        memcpy(out + first, memcpy(run, scores + first, sizeof run), sizeof run);
        for (uint32_t banned = ~word; banned; banned &= banned - 1)
            out[first + __builtin_ctz(banned)] = -FLT_MAX;
    }
    for (; first < n; first++)
        out[first] = bits_has(mask, first) ? scores[first] : -FLT_MAX;
    return out;
}

/* The first token from `start` on whose weight is at least `threshold`, or vocab_size. */
static int next_at_least(const struct sampler *sampler, int start, float threshold)
{
    if (start < sampler->vocab_size && sampler->weights[start] >= threshold)
        return start;
    return sampler->loops->find(sampler->weights, start, sampler->vocab_size, threshold);
}

/* Copies the weights of at least `threshold` to `candidates`, and returns their number. */
static int gather(struct sampler *sampler, float threshold, double *total)
{
    int n = 0;
    *total = 0;
    for (int i = 0; (i = next_at_least(sampler, i, threshold)) < sampler->vocab_size; i++)
        *total += sampler->candidates[n++] = sampler->weights[i];
    return n;
}

/*
 * Radix select, from the most significant digit. Returns the weight at which the count or the mass
 * of the candidates, taken in descending order, reaches `wanted`; or the smallest weight if it
 * never does. Overwrites `candidates`.
 */
static float radix_select(float *candidates, int n, bool by_mass, double wanted)
{
    for (int shift = WEIGHT_BITS - DIGIT_BITS; shift >= 0 && n > 1; shift -= DIGIT_BITS) {
        double sums[N_DIGITS] = {0};
        unsigned digit = 0, lowest = N_DIGITS;
        for (int i = 0; i < n; i++) {
            unsigned own = (f32_to_bits(candidates[i]) >> shift) % N_DIGITS;
            sums[own] += by_mass ? candidates[i] : 1;
            digit = MAX(digit, own);
            lowest = MIN(lowest, own);
        }
        for (; digit > lowest && sums[digit] < wanted; digit--)
            wanted -= sums[digit];

        int n_kept = 0;
        for (int i = 0; i < n; i++)
            if ((f32_to_bits(candidates[i]) >> shift) % N_DIGITS == digit)
                candidates[n_kept++] = candidates[i];
        n = n_kept;
    }
    return candidates[0];
}

static float top_k_threshold(struct sampler *sampler, int top_k)
{
    /* A few likely tokens usually include the top k, so gather those before trying more. */
    static const float thresholds[] = {1e-2F, 1e-4F, 1e-7F, 1e-14F, FLT_MIN};
    int n = 0;
    double total;
    for (size_t i = 0; i < ARRAY_SIZE(thresholds) && n < top_k; i++)
        n = gather(sampler, thresholds[i], &total);
    return radix_select(sampler->candidates, n, false, top_k);
}

static int32_t draw(struct sampler *sampler, const struct batch_output *output, double total)
{
    const struct sampling *sampling = &output->sampling;
    float threshold = FLT_MIN;
    if (sampling->top_k > 0 && sampling->top_k < sampler->vocab_size) {
        threshold = top_k_threshold(sampler, sampling->top_k);
        gather(sampler, threshold, &total);
    }
    if (sampling->top_p < 1) {
        /* The weights below this add up to less than the mass that top_p drops. */
        float negligible = (float)((1 - sampling->top_p) * total / sampler->vocab_size);
        double ignored;
        int n = gather(sampler, fminf(fmaxf(threshold, negligible), 1), &ignored);
        threshold = radix_select(sampler->candidates, n, true, sampling->top_p * total);
    }
    threshold = fmaxf(threshold, sampling->min_p);
    gather(sampler, threshold, &total);

    double target = random_unit_at(sampling->seed, output->n_history) * total, sum = 0;
    int token = 0;
    for (int i = 0;
         sum <= target && (i = next_at_least(sampler, i, threshold)) < sampler->vocab_size; i++)
        sum += sampler->weights[token = i];
    return token;
}

static int32_t sample_token(struct sampler *sampler, const struct batch_output *output,
                            const float *logits, float max_logit)
{
    const struct loops *loops = sampler->loops;
    float temperature = output->sampling.temperature;
    int n = sampler->vocab_size;

    const float *scores = apply_mask(sampler, output->mask, penalise(sampler, output, logits));
    float max = scores == logits && n == sampler->n_logits ? max_logit : loops->max(scores, n);
    if (isnan(max))
        return TOKEN_NOT_FINITE;
    if (temperature < SAMPLING_GREEDY_BELOW)
        return loops->find(scores, 0, n, max);
    return draw(sampler, output,
                loops->exponentiate(scores, max, 1 / temperature, n, sampler->weights));
}

/*
 * Fills `top` with the largest logits, by insertion sort. Few tokens beat the list's last entry,
 * and a vectorised search skips the rest.
 */
static void find_top_logits(const struct sampler *sampler, const float *logits, int n_top,
                            struct top_logprob *top)
{
    for (int i = 0; i < n_top; i++)
        top[i] = (struct top_logprob){-1, -INFINITY};
    for (int token = 0, n = sampler->vocab_size;; token++) {
        token =
            sampler->loops->find(logits, token, n, nextafterf(top[n_top - 1].logprob, INFINITY));
        if (token == n)
            return;
        int place = n_top - 1;
        for (; place > 0 && top[place - 1].logprob < logits[token]; place--)
            top[place] = top[place - 1];
        top[place] = (struct top_logprob){token, logits[token]};
    }
}

struct sampled_token sampler_run(struct sampler *sampler, const struct batch_output *output,
                                 const float *logits)
{
    const struct loops *loops = sampler->loops;
    float max = loops->max(logits, sampler->n_logits);
    if (isnan(max))
        return (struct sampled_token){.token = TOKEN_NOT_FINITE};

    struct sampled_token sampled = {0};
    sampled.token = output->score ? *output->score : sample_token(sampler, output, logits, max);
    if (sampled.token != TOKEN_NOT_FINITE && (output->score || output->sampling.logprobs)) {
        float sum = loops->exponentiate(logits, max, 1, sampler->n_logits, sampler->weights);
        sampled.logprob = logits[sampled.token] - max - logf(sum);
        if (output->sampling.n_top > 0)
            find_top_logits(sampler, logits, output->sampling.n_top, sampled.top);
        for (int i = 0; i < output->sampling.n_top; i++)
            sampled.top[i].logprob = sampled.top[i].logprob - max - logf(sum);
    }
    return sampled;
}
