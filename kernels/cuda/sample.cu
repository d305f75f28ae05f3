/*
 * What struct sampling specifies, with a block for each output and no sorting.
 *
 * As on the CPU, each of top_k, top_p and min_p amounts to a threshold on the weights, and the
 * first two are found by radix select. A mass is a sum of weights in fixed point, so that it does
 * not depend on the order of the atomic additions.
 */
#include <float.h>

#include "kernels/cuda/common.cuh"

typedef unsigned long long u64;

constexpr int SAMPLE_THREADS = 512, DIGIT_BITS = 10, N_DIGITS = 1 << DIGIT_BITS, WEIGHT_BITS = 30;
constexpr float WEIGHT_MIN = 0x1p-40F;

static_assert(N_DIGITS == WARP * WARP, "a warp searches the digits in two rounds");

template <typename Visit> DEVICE void for_each(const float *values, int n, Visit visit)
{
    for_strided(
        n, [&](int i) { return values[i]; }, visit);
}

/* A weight in units of WEIGHT_MIN, or 0 if it is under the threshold. */
DEVICE u64 mass_of(float weight, float threshold)
{
    return weight >= threshold ? (u64)(weight / WEIGHT_MIN) : 0;
}

/* The largest value, or NaN if any is not finite. */
DEVICE float find_max(const float *values, int n)
{
    float max_score = -INFINITY;
    for_each(values, n, [&](int, float x) {
        max_score = fmaxf(max_score, fabsf(x) < INFINITY ? x : INFINITY);
    });
    max_score = block_reduce<Max>(max_score);
    return max_score < INFINITY ? max_score : NAN;
}

DEVICE u64 total_mass(const float *weights, int n, float threshold)
{
    u64 total = 0;
    for_each(weights, n, [&](int, float weight) { total += mass_of(weight, threshold); });
    return block_reduce<Add>(total);
}

/*
 * A warp's prefix sum. Returns the first lane whose running sum exceeds `rest`, or else the last
 * lane, and subtracts the earlier lanes' values from `rest`.
 */
DEVICE int first_past(u64 value, u64 &rest)
{
    u64 running = value;
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2) {
        u64 lower = __shfl_up_sync(ALL_LANES, running, distance);
        running += lane_id() >= distance ? lower : 0;
    }
    int lane = min(__popc(__ballot_sync(ALL_LANES, running <= rest)), WARP - 1);
    rest -= __shfl_sync(ALL_LANES, running - value, lane);
    return lane;
}

/* Counts are in two 32-bit words, since a 64-bit atomic on shared memory is a CAS loop. */
struct Histogram {
    uint32_t low[N_DIGITS], high[N_DIGITS];
};

DEVICE void add_to(Histogram &sums, int digit, u64 amount)
{
    uint32_t low = (uint32_t)amount, high = (uint32_t)(amount >> 32);
    high += atomicAdd(&sums.low[digit], low) + low < low;
    if (high)
        atomicAdd(&sums.high[digit], high);
}

/* The digit at which the sum from the top exceeds `rest`, or 0. Every warp finds the same. */
DEVICE int find_digit(const Histogram &sums, u64 &rest)
{
    auto from_top = [&](int i) {
        return (u64)sums.high[N_DIGITS - 1 - i] << 32 | sums.low[N_DIGITS - 1 - i];
    };
    u64 run = 0;
    for (int i = 0; i < WARP; i++)
        run += from_top(lane_id() * WARP + (lane_id() + i) % WARP); /* avoids bank conflicts */
    int first = first_past(run, rest) * WARP;
    return N_DIGITS - 1 - first - first_past(from_top(first + lane_id()), rest);
}

/*
 * Radix select, from the most significant digit. Returns the weight at which the count or the mass
 * of the weights, taken in descending order, exceeds `rest`; or `threshold` if it never does.
 * Weights are in [0, 1], so their bits sort as they do.
 */
DEVICE float radix_select(const float *weights, int n, float threshold, bool by_mass, u64 rest)
{
    __shared__ Histogram sums;
    uint32_t prefix = 0;
    for (int shift = WEIGHT_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        for (int i = (int)threadIdx.x; i < N_DIGITS; i += (int)blockDim.x)
            sums.low[i] = sums.high[i] = 0;
        __syncthreads();
        for_each(weights, n, [&](int, float weight) {
            uint32_t bits = __float_as_uint(weight) >> shift;
            if (weight >= threshold && bits >> DIGIT_BITS == prefix)
                add_to(sums, (int)(bits % N_DIGITS), by_mass ? mass_of(weight, threshold) : 1);
        });
        __syncthreads();
        prefix = prefix << DIGIT_BITS | find_digit(sums, rest);
        __syncthreads();
    }
    return fmaxf(threshold, __uint_as_float(prefix));
}

/*
 * Inverse transform sampling: the first token at which the running mass exceeds a random fraction
 * of the total. Each round divides the range among the warps, and keeps the part that holds the
 * token.
 */
DEVICE int draw(const float *weights, int n, float threshold, uint32_t random)
{
    __shared__ u64 per_warp[WARP];
    u64 rest = (u64)((double)total_mass(weights, n, threshold) * random * 0x1p-32);
    int n_warps = (int)blockDim.x / WARP, start = 0;
    while (n > WARP) {
        int run = (n + n_warps - 1) / n_warps, end = min((warp_id() + 1) * run, n);
        u64 own = 0;
        UNROLL_LOADS
        for (int i = warp_id() * run + lane_id(); i < end; i += WARP)
            own += mass_of(weights[start + i], threshold);
        own = warp_reduce<Add>(own);
        if (lane_id() == 0)
            per_warp[warp_id()] = own;
        __syncthreads();
        int passed = run * first_past(lane_id() < n_warps ? per_warp[lane_id()] : 0, rest);
        __syncthreads();
        start += passed;
        n = min(run, n - passed);
    }
    return start +
           first_past(lane_id() < n ? mass_of(weights[start + lane_id()], threshold) : 0, rest);
}

DEVICE void penalise(const output_info &o, const int32_t *counts, int n_counts, const float *logits,
                     float *scores, int n)
{
    for_each(logits, n, [&](int i, float logit) { scores[i] = logit; });
    __syncthreads();
    for (int i = (int)threadIdx.x; i < n_counts; i += (int)blockDim.x) {
        uint32_t word = counts[i], token = word >> PENALTY_COUNT_BITS;
        uint32_t n_replied = word % (1 << PENALTY_COUNT_BITS);
        float logit =
            logits[token] > 0 ? logits[token] / o.repeat_penalty : logits[token] * o.repeat_penalty;
        scores[token] =
            logit - (n_replied ? o.presence_penalty + o.frequency_penalty * (float)n_replied : 0);
    }
    __syncthreads();
}

DEVICE void apply_mask(const int32_t *mask, const float *in, float *scores, int n)
{
    for_strided(
        n, [&](int i) { return mask[i / 32] >> i % 32 & 1 ? in[i] : -FLT_MAX; },
        [&](int i, float score) { scores[i] = score; });
    __syncthreads();
}

/* The lowest id above `after` that has this score, or n. */
DEVICE int find_first(const float *scores, int n, float wanted, int after)
{
    int first = n;
    for_each(scores, n, [&](int i, float score) {
        first = score == wanted && i > after ? min(first, i) : first;
    });
    return -block_reduce<Max>(-first);
}

/* The top logprobs, by selection: each takes two passes over the logits. */
DEVICE void find_top_logprobs(const float *logits, int n, float max_score, float log_sum, int n_top,
                              sampled_token *out)
{
    float last = INFINITY;
    for (int place = 0, token = -1; place < n_top; place++) {
        float best = -INFINITY;
        for_each(logits, n, [&](int i, float logit) {
            best = logit < last || (logit == last && i > token) ? fmaxf(best, logit) : best;
        });
        best = block_reduce<Max>(best);
        token = find_first(logits, n, best, best == last ? token : -1);
        last = best;
        if (threadIdx.x == 0)
            out->top[place] = {token < n ? token : -1, best - max_score - log_sum};
    }
}

DEVICE int sample_token(const output_info &o, const float *scores, float max_score, float *weights,
                        int n)
{
    if (o.temperature < SAMPLING_GREEDY_BELOW)
        return find_first(scores, n, max_score, -1);
    for_each(scores, n, [&](int i, float score) {
        weights[i] = fminf(__expf((score - max_score) / o.temperature), 1);
    });
    __syncthreads();
    float threshold = WEIGHT_MIN;
    if (o.top_k > 0 && o.top_k < n)
        threshold = radix_select(weights, n, threshold, false, o.top_k - 1);
    if (o.top_p < 1)
        threshold = radix_select(weights, n, threshold, true,
                                 (u64)(o.top_p * (double)total_mass(weights, n, threshold)));
    return draw(weights, n, fmaxf(threshold, o.min_p), o.random);
}

/* Without the second launch bound, ptxas spills registers to fit two blocks on an SM. */
static __global__ void __launch_bounds__(SAMPLE_THREADS, 1)
    sample(sample_args a, step_input in, const int32_t *edits)
{
    const output_info o = in.outputs[blockIdx.x];
    const float *logits = a.logits.data + (size_t)blockIdx.x * a.logits.stride, *scores = logits;
    float *scratch = a.scores + (size_t)blockIdx.x * a.logits.stride;
    const edit_info e =
        edits ? reinterpret_cast<const edit_info *>(edits)[blockIdx.x] : edit_info{};
    if (e.n_counts > 0) {
        penalise(o, edits + e.counts, e.n_counts, logits, scratch, a.vocab_size);
        scores = scratch;
    }
    if (e.mask) {
        apply_mask(edits + e.mask, scores, scratch, a.vocab_size);
        scores = scratch;
    }
    float max_logit = find_max(logits, a.n_logits);
    float max_score =
        scores == logits && a.vocab_size == a.n_logits ? max_logit : find_max(scores, a.vocab_size);

    int token = TOKEN_NOT_FINITE;
    float logprob = 0;
    if (fabsf(max_logit) < INFINITY && fabsf(max_score) < INFINITY)
        token = o.score >= 0 ? o.score : sample_token(o, scores, max_score, scratch, a.vocab_size);
    if (o.logprobs && token >= 0) {
        float sum = 0;
        for_each(logits, a.n_logits, [&](int, float logit) { sum += __expf(logit - max_logit); });
        float log_sum = logf(block_reduce<Add>(sum));
        logprob = logits[token] - max_logit - log_sum;
        find_top_logprobs(logits, a.vocab_size, max_logit, log_sum, o.n_top,
                          &a.sampled[blockIdx.x]);
    }
    if (threadIdx.x == 0) {
        a.sampled[blockIdx.x].token = token;
        a.sampled[blockIdx.x].logprob = logprob;
    }
}

cudaError_t kernel_sample(const sample_args *args, const step_input *in, const int32_t *edits,
                          cudaStream_t stream)
{
    int n_threads = args->n_logits > 8 * SAMPLE_THREADS ? SAMPLE_THREADS : 2 * WARP;
    return launch(sample, in->n_outputs, n_threads, 0, stream, *args, *in, edits);
}
