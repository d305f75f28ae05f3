/*
 * Sampling as batch.h describes it, with a block for each output and no sorting.
 *
 * Every filter comes down to a floor under the weights. Masses are added as integers, so that a
 * result does not depend on the order of the atomics.
 */
#include "kernels/cuda/common.cuh"

typedef unsigned long long u64;

constexpr int SAMPLE_THREADS = 512, DIGIT_BITS = 10, N_DIGITS = 1 << DIGIT_BITS, WEIGHT_BITS = 30;
constexpr float LIGHTEST = 0x1p-40F;

#define FOR_SHARE(i, n) for (int i = (int)threadIdx.x; (i) < (n); (i) += (int)blockDim.x)

DEVICE u64 mass_from(float weight, float floor)
{
    return weight >= floor ? (u64)(weight / LIGHTEST) : 0;
}

/* NaN if any is not finite. */
DEVICE float find_peak(const float *values, int n)
{
    float peak = -INFINITY;
    FOR_SHARE (i, n)
        peak = fmaxf(peak, fabsf(values[i]) < INFINITY ? values[i] : INFINITY);
    peak = block_reduce<Larger>(peak);
    return peak < INFINITY ? peak : NAN;
}

DEVICE u64 total_mass(const float *weights, int n, float floor)
{
    u64 total = 0;
    FOR_SHARE (i, n)
        total += mass_from(weights[i], floor);
    return block_reduce<Add>(total);
}

/*
 * Going down from the heaviest, the weight at which count or mass reaches `wanted`; or `floor` if
 * it never does. Weights are positive, so their bits sort as they do, and it is found a digit at a
 * time.
 */
DEVICE float raise_floor(const float *weights, int n, float floor, bool by_mass, u64 wanted)
{
    __shared__ u64 sums_of[N_DIGITS], still_wanted;
    __shared__ uint32_t found;
    uint32_t prefix = 0;
    for (int shift = WEIGHT_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        FOR_SHARE (i, N_DIGITS)
            sums_of[i] = 0;
        __syncthreads();
        FOR_SHARE (i, n) {
            uint32_t bits = __float_as_uint(weights[i]) >> shift;
            if (weights[i] >= floor && bits >> DIGIT_BITS == prefix)
                atomicAdd(&sums_of[bits % N_DIGITS], by_mass ? mass_from(weights[i], floor) : 1);
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            int digit = N_DIGITS - 1;
            for (; digit > 0 && sums_of[digit] < wanted; digit--)
                wanted -= sums_of[digit];
            found = prefix << DIGIT_BITS | digit;
            still_wanted = wanted;
        }
        __syncthreads();
        prefix = found;
        wanted = still_wanted;
    }
    return fmaxf(floor, __uint_as_float(prefix));
}

/* The first token at which the running mass passes a random share of the total. */
DEVICE int draw(const float *weights, int n, float floor, uint32_t random)
{
    __shared__ u64 of_warps[SAMPLE_THREADS / WARP];
    int n_warps = (int)blockDim.x / WARP, run = (n + n_warps - 1) / n_warps;
    int start = warp_id() * run, end = min(start + run, n), token = 0;
    u64 own = 0, before = 0, total = 0;
    for (int i = start + lane_id(); i < end; i += WARP)
        own += mass_from(weights[i], floor);
    own = warp_reduce<Add>(own);
    if (lane_id() == 0)
        of_warps[warp_id()] = own;
    __syncthreads();
    for (int w = 0; w < n_warps; w++) {
        before += w < warp_id() ? of_warps[w] : 0;
        total += of_warps[w];
    }

    u64 target = (u64)((double)total * random * 0x1p-32);
    bool mine = before <= target && target < before + own;
    for (int i = start + lane_id(); mine && before <= target; i += WARP) {
        u64 mass = i < end ? mass_from(weights[i], floor) : 0, running = mass;
        for (int distance = 1; distance < WARP; distance *= 2) {
            u64 lower = __shfl_up_sync(ALL_LANES, running, distance);
            running += lane_id() >= distance ? lower : 0;
        }
        if (before + running - mass <= target && target < before + running)
            token = i;
        before += __shfl_sync(ALL_LANES, running, WARP - 1);
    }
    return block_reduce<Larger>(token);
}

DEVICE void penalise(const output_info &o, const int32_t *words, const float *logits, float *scores,
                     int n)
{
    FOR_SHARE (i, n)
        scores[i] = logits[i];
    __syncthreads();
    FOR_SHARE (i, o.n_history) {
        uint32_t word = words[o.history + i], token = word >> HISTORY_COUNT_BITS;
        uint32_t n_replied = word % (1 << HISTORY_COUNT_BITS);
        float logit =
            logits[token] > 0 ? logits[token] / o.repeat_penalty : logits[token] * o.repeat_penalty;
        scores[token] =
            logit - (n_replied ? o.presence_penalty + o.frequency_penalty * (float)n_replied : 0);
    }
    __syncthreads();
}

DEVICE int choose(const output_info &o, const float *scores, float peak, float *weights, int n)
{
    if (o.temperature < SAMPLING_GREEDY_BELOW) {
        int negated = -n;
        FOR_SHARE (i, n)
            negated = scores[i] == peak ? max(negated, -i) : negated;
        return -block_reduce<Larger>(negated);
    }
    FOR_SHARE (i, n)
        weights[i] = fminf(__expf((scores[i] - peak) / o.temperature), 1);
    __syncthreads();
    float floor = LIGHTEST;
    if (o.top_k > 0 && o.top_k < n)
        floor = raise_floor(weights, n, floor, false, o.top_k);
    if (o.top_p < 1)
        floor = raise_floor(weights, n, floor, true,
                            (u64)(o.top_p * (double)total_mass(weights, n, floor)) + 1);
    return draw(weights, n, fmaxf(floor, o.min_p), o.random);
}

static __global__ void __launch_bounds__(SAMPLE_THREADS) sample(sample_args a, step_input in)
{
    const output_info o = in.outputs[blockIdx.x];
    const float *logits = a.logits.data + (size_t)blockIdx.x * a.logits.stride, *scores = logits;
    float *scratch = a.scores + (size_t)blockIdx.x * a.logits.stride;
    if (o.n_history > 0) {
        penalise(o, in.words, logits, scratch, a.n_choices);
        scores = scratch;
    }
    float raw_peak = find_peak(logits, a.n_logits);
    float peak =
        scores == logits && a.n_choices == a.n_logits ? raw_peak : find_peak(scores, a.n_choices);

    choice result = {CHOICE_NOT_FINITE, 0};
    if (fabsf(raw_peak) < INFINITY && fabsf(peak) < INFINITY)
        result.token = o.score >= 0 ? o.score : choose(o, scores, peak, scratch, a.n_choices);
    if (o.logprobs && result.token >= 0) {
        float sum = 0;
        FOR_SHARE (i, a.n_logits)
            sum += __expf(logits[i] - raw_peak);
        result.logprob = logits[result.token] - raw_peak - logf(block_reduce<Add>(sum));
    }
    if (threadIdx.x == 0)
        a.choices[blockIdx.x] = result;
}

cudaError_t kernel_sample(const sample_args *args, const step_input *in, cudaStream_t stream)
{
    int n_threads = args->n_logits > 8 * SAMPLE_THREADS ? SAMPLE_THREADS : 2 * WARP;
    return launch(sample, in->n_outputs, n_threads, 0, stream, *args, *in);
}
