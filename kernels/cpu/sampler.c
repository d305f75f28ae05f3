/* Every filter comes down to a floor: a token stays if its weight is at least that. */
#include "kernels/cpu/sampler.h"

#include <float.h>

#include "common/base/alloc.h"
#include "common/base/bits.h"
#include "common/base/random.h"

/* Weights are positive, so their bits sort as they do, and a floor is found a digit at a time. */
enum { DIGIT_BITS = 10, N_DIGITS = 1 << DIGIT_BITS, WEIGHT_BITS = 30 };

struct sampler {
    const struct loops *loops;
    int n_logits, vocab_size;
    float *weights, *candidates; /* [n_logits]; [n_choices] */
    int32_t *counts;             /* [n_choices], zero between calls */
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
        .counts = xcalloc(vocab_size, sizeof(int32_t)),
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

/* The logits themselves, or a penalised copy. */
static const float *penalise(struct sampler *sampler, const struct batch_output *output,
                             const float *logits)
{
    const struct sampling *sampling = &output->sampling;
    if (!sampling_has_penalties(sampling))
        return logits;

    /* A count is one more than the token's times in the reply, so that zero means unseen. */
    int32_t *counts = sampler->counts;
    for (int i = batch_first_seen(output); i < output->n_history; i++) {
        int32_t token = output->history[i];
        if (token < sampler->vocab_size)
            counts[token] = MAX(counts[token], 1) + (i >= batch_first_counted(output));
    }
    memcpy(sampler->weights, logits, sampler->vocab_size * sizeof *logits);
    for (int i = batch_first_seen(output); i < output->n_history; i++) {
        int32_t token = output->history[i];
        if (token < sampler->vocab_size && counts[token]) {
            sampler->weights[token] = sampling_penalise(sampling, logits[token], counts[token] - 1);
            counts[token] = 0;
        }
    }
    return sampler->weights;
}

/* The scores themselves, or a copy in which what the mask rules out will weigh nothing. */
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
        float run[BITS_PER_WORD]; /* They may overlap. */
        memcpy(out + first, memcpy(run, scores + first, sizeof run), sizeof run);
        for (uint32_t banned = ~word; banned; banned &= banned - 1)
            out[first + __builtin_ctz(banned)] = -FLT_MAX;
    }
    for (; first < n; first++)
        out[first] = bits_has(mask, first) ? scores[first] : -FLT_MAX;
    return out;
}

/* The first token from `start` on whose weight is at least `floor`, or n_choices. */
static int next_from(const struct sampler *sampler, int start, float floor)
{
    if (start < sampler->vocab_size && sampler->weights[start] >= floor)
        return start;
    return sampler->loops->find(sampler->weights, start, sampler->vocab_size, floor);
}

/* Copies the weights that are at least `floor` to `candidates`, and counts them. */
static int gather(struct sampler *sampler, float floor, double *total)
{
    int n = 0;
    *total = 0;
    for (int i = 0; (i = next_from(sampler, i, floor)) < sampler->vocab_size; i++)
        *total += sampler->candidates[n++] = sampler->weights[i];
    return n;
}

/*
 * Going down from the heaviest, the weight at which the candidates' count or mass reaches `wanted`;
 * the lightest if it never does. Reorders and overwrites them.
 */
static float select_floor(float *candidates, int n, bool by_mass, double wanted)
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

static float top_k_floor(struct sampler *sampler, int top_k)
{
    /* The usual k is met among the few heavy tokens, so try those before all of them. */
    static const float trials[] = {1e-2F, 1e-4F, 1e-7F, 1e-14F, FLT_MIN};
    int n = 0;
    double total;
    for (size_t i = 0; i < ARRAY_SIZE(trials) && n < top_k; i++)
        n = gather(sampler, trials[i], &total);
    return select_floor(sampler->candidates, n, false, top_k);
}

static int32_t draw(struct sampler *sampler, const struct batch_output *output, double total)
{
    const struct sampling *sampling = &output->sampling;
    float floor = FLT_MIN;
    if (sampling->top_k > 0 && sampling->top_k < sampler->vocab_size) {
        floor = top_k_floor(sampler, sampling->top_k);
        gather(sampler, floor, &total);
    }
    if (sampling->top_p < 1) {
        /* All the weights under this together are less than what top_p leaves out. */
        float negligible = (float)((1 - sampling->top_p) * total / sampler->vocab_size);
        double ignored;
        int n = gather(sampler, fminf(fmaxf(floor, negligible), 1), &ignored);
        floor = select_floor(sampler->candidates, n, true, sampling->top_p * total);
    }
    floor = fmaxf(floor, sampling->min_p);
    gather(sampler, floor, &total);

    double target = random_unit_at(sampling->seed, output->n_history) * total, sum = 0;
    int token = 0;
    for (int i = 0; sum <= target && (i = next_from(sampler, i, floor)) < sampler->vocab_size; i++)
        sum += sampler->weights[token = i];
    return token;
}

static int32_t choose(struct sampler *sampler, const struct batch_output *output,
                      const float *logits, float raw_peak)
{
    const struct loops *loops = sampler->loops;
    float temperature = output->sampling.temperature;
    int n = sampler->vocab_size;

    const float *scores = apply_mask(sampler, output->mask, penalise(sampler, output, logits));
    float peak = scores == logits && n == sampler->n_logits ? raw_peak : loops->peak(scores, n);
    if (isnan(peak))
        return TOKEN_NOT_FINITE;
    if (temperature < SAMPLING_GREEDY_BELOW)
        return loops->find(scores, 0, n, peak);
    return draw(sampler, output,
                loops->exponentiate(scores, peak, 1 / temperature, n, sampler->weights));
}

/* Fills `top` with logits. Few tokens beat the last so far, and the search passes over the rest. */
static void list_top(const struct sampler *sampler, const float *logits, int n_top,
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

struct sampled_token sampler_choose(struct sampler *sampler, const struct batch_output *output,
                                    const float *logits)
{
    const struct loops *loops = sampler->loops;
    float peak = loops->peak(logits, sampler->n_logits);
    if (isnan(peak))
        return (struct sampled_token){.token = TOKEN_NOT_FINITE};

    struct sampled_token sampled = {0};
    sampled.token = output->score ? *output->score : choose(sampler, output, logits, peak);
    if (sampled.token != TOKEN_NOT_FINITE && (output->score || output->sampling.logprobs)) {
        float sum = loops->exponentiate(logits, peak, 1, sampler->n_logits, sampler->weights);
        sampled.logprob = logits[sampled.token] - peak - logf(sum);
        if (output->sampling.n_top > 0)
            list_top(sampler, logits, output->sampling.n_top, sampled.top);
        for (int i = 0; i < output->sampling.n_top; i++)
            sampled.top[i].logprob = sampled.top[i].logprob - peak - logf(sum);
    }
    return sampled;
}
