/*
 * Routed experts, around the grouped matmuls of matmul.cu and gemv.cu. All decisions are made on
 * the device, so the launches depend only on the number of rows, and a CUDA graph can replay them.
 *
 * A pair is a row of the batch with one of its experts. Sorting gives each pair a slot: a row of
 * the experts' operands, in which an expert's pairs are adjacent and start a tile. Which of its
 * expert's slots a pair gets varies from run to run, and changes no bit of its result.
 */
#include "kernels/cuda/experts.h"
#include "kernels/cuda/row_segments.cuh"
#include "kernels/cuda/shared_math.cuh"

constexpr int SORT_THREADS_MAX = 1024;

/* Routing. */

/* The lowest-numbered expert with the highest logit. Bit i of `taken` excludes i * WARP + lane. */
DEVICE int best_expert(const float *logits, int n_experts, unsigned taken)
{
    unsigned best_key = 0, best = N_EXPERTS_MAX;
    for (int expert = lane_id(); expert < n_experts; expert += WARP) {
        unsigned key = (unsigned)op_route_key(logits[expert]) ^ 1U << 31;
        if (!(taken >> expert / WARP & 1) && key > best_key)
            best_key = key, best = expert;
    }
    bool has_best = best_key == __reduce_max_sync(ALL_LANES, best_key);
    return N_EXPERTS_MAX - (int)__reduce_max_sync(ALL_LANES, has_best ? N_EXPERTS_MAX - best : 0);
}

/* A warp routes one row. The softmax's denominator is summed in the CPU's order. */
static __global__ void route(route_args a)
{
    static_assert(N_ACTIVE_MAX <= WARP && N_EXPERTS_MAX <= WARP * 32);
    __shared__ float logits[N_EXPERTS_MAX], terms[N_EXPERTS_MAX];
    int row = (int)blockIdx.x, lane = lane_id(), k = a.n_active;
    for_strided(
        a.n_experts, [&](int i) { return load_value(a.logits, row, i); },
        [&](int i, float logit) { logits[i] = logit; });
    __syncwarp();

    /* Lane i keeps the expert of rank i, and then finds its place in ascending order. */
    int own = 0, place = 0;
    unsigned taken = 0;
    for (int i = 0; i < k; i++) {
        int expert = best_expert(logits, a.n_experts, taken);
        taken |= (unsigned)(expert % WARP == lane) << expert / WARP;
        own = lane == i ? expert : own;
    }
    for (int i = 0; i < k; i++)
        place += __shfl_sync(ALL_LANES, own, i) < own;

    float highest = logits[__shfl_sync(ALL_LANES, own, 0)], term = vf_exp(logits[own] - highest);
    if (a.renormalises && lane < k)
        terms[place] = term;
    for (int i = lane; !a.renormalises && i < a.n_experts; i += WARP)
        terms[i] = vf_exp(logits[i] - highest);
    __syncwarp();
    float total = 0;
    for (int i = 0; i < (a.renormalises ? k : a.n_experts); i++)
        total += terms[i];
    if (lane < k) {
        float *out = a.out.data + (size_t)row * a.out.stride;
        out[place] = term / total * (a.scales ? a.scales[own] : 1);
        out[k + place] = (float)own;
    }
}

cudaError_t kernel_route(const route_args *args, int n_rows, cudaStream_t stream)
{
    return launch(route, n_rows, WARP, 0, stream, *args);
}

/* Sorting. */

DEVICE int expert_of(const expert_pairs &p, int pair)
{
    return (int)load_value(p.routes, pair / p.n_active, p.n_active + pair % p.n_active);
}

/* The sum of `value` over the block's earlier threads. Every thread must call this. */
DEVICE int sum_before(int value)
{
    __shared__ int per_warp[WARP];
    int sum = value;
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2) {
        int earlier = __shfl_up_sync(ALL_LANES, sum, distance);
        sum += lane_id() >= distance ? earlier : 0;
    }
    __syncthreads(); /* An earlier call may still be reading. */
    if (lane_id() == WARP - 1)
        per_warp[warp_id()] = sum;
    __syncthreads();
    return sum - value +
           __reduce_add_sync(ALL_LANES, lane_id() < warp_id() ? per_warp[lane_id()] : 0);
}

/* A counting sort in one block, which has a thread for each expert. Padding rows get no slots. */
static __global__ void __launch_bounds__(SORT_THREADS_MAX)
    sort_pairs(expert_pairs p, step_input in, int n_pairs, expert_chunking chunking)
{
    __shared__ int counts[SORT_THREADS_MAX], starts[SORT_THREADS_MAX];
    int thread = (int)threadIdx.x, n_threads = (int)blockDim.x;
    counts[thread] = 0;
    for (int i = thread; i < chunking.n_chunks; i += n_threads)
        p.chunks[i].n_rows = 0;
    __syncthreads();
    for (int pair = thread; pair < n_pairs; pair += n_threads) {
        int row = pair / p.n_active;
        bool is_padding = in.rows[p.per_output ? in.outputs[row].row : row].position < 0;
        p.slots[pair] = is_padding ? NO_SLOT : atomicAdd(&counts[expert_of(p, pair)], 1);
    }
    __syncthreads();

    int n = counts[thread], size = chunking.chunk_rows;
    int start = sum_before((n + INPUT_TILE_ROWS - 1) / INPUT_TILE_ROWS) * INPUT_TILE_ROWS;
    expert_chunk *chunk = p.chunks + sum_before((n + size - 1) / size);
    for (int first = 0; first < n; first += size)
        *chunk++ = {thread, start + first, min(n - first, size)};
    starts[thread] = start;
    __syncthreads();
    for (int pair = thread; pair < n_pairs; pair += n_threads)
        if (p.slots[pair] != NO_SLOT)
            p.slots[pair] += starts[expert_of(p, pair)];
}

cudaError_t kernel_sort_pairs(const expert_pairs *pairs, const step_input *in, int n_rows,
                              cudaStream_t stream)
{
    static_assert(N_EXPERTS_MAX <= SORT_THREADS_MAX);
    int n_pairs = n_rows * pairs->n_active;
    int n_threads = min(max(n_pairs, pairs->n_experts), SORT_THREADS_MAX);
    return launch(sort_pairs, 1, (int)blocks_for(n_threads, WARP) * WARP, 0, stream, *pairs, *in,
                  n_pairs, expert_chunking_for(pairs, n_rows));
}

/* Around the matmuls. */

/* A projection's output in one slot, with its expert's bias. */
DEVICE float load_projected(const float_rows &rows, int width, int expert, int slot, int column)
{
    float_rows own = {rows.data, rows.bias ? rows.bias + (size_t)expert * width : nullptr,
                      rows.stride};
    return load_value(own, slot, column);
}

/* Writes value(pair, slot, column) as a matmul's input. Other layers use the padding's memory. */
template <typename Value>
DEVICE void fill_slot(const expert_pairs &p, const destination &out, int width, Value value)
{
    int pair = (int)blockIdx.x, slot = p.slots[pair], first = segment_start();
    if (slot == NO_SLOT || first >= width)
        return;
    float x[SEGMENT_VALUES];
    UNROLL
    for (int i = 0; i < SEGMENT_VALUES; i++) {
        float loaded = value(pair, slot, segment_column(first, width, i));
        x[i] = first + i * WARP + lane_id() < width ? loaded : 0;
    }
    store_segment(out, slot, first, out.halves.data ? out.halves.stride : width, x);
}

static __global__ void gather_pairs(experts_args a)
{
    fill_slot(a.pairs, a.slot_in, a.width, [&](int pair, int, int column) {
        return load_value(a.in, pair / a.pairs.n_active, column);
    });
}

cudaError_t kernel_gather_pairs(const experts_args *args, int n_rows, cudaStream_t stream)
{
    return launch_on_segments(gather_pairs, n_rows * args->pairs.n_active, args->width, stream,
                              *args);
}

static __global__ void gate_pairs(experts_args a)
{
    int n = a.hidden_width, expert = expert_of(a.pairs, (int)blockIdx.x);
    fill_slot(a.pairs, a.hidden, n, [&](int, int slot, int column) {
        return vf_gate(a.activation, a.cap, a.alpha,
                       load_projected(a.gate, n, expert, slot, column),
                       load_projected(a.up, n, expert, slot, column));
    });
}

cudaError_t kernel_gate_pairs(const experts_args *args, int n_rows, cudaStream_t stream)
{
    return launch_on_segments(gate_pairs, n_rows * args->pairs.n_active, args->hidden_width, stream,
                              *args);
}

/* A row's sum starts as its first product, and takes each of the others with an FMA. */
static __global__ void combine_pairs(experts_args a)
{
    int row = (int)blockIdx.x, first = segment_start(), k = a.pairs.n_active;
    if (first >= a.width)
        return;
    /* Lane i loads what pair i needs, so that the loop's loads do not wait for each other. */
    int own = min(lane_id(), k - 1), own_slot = a.pairs.slots[row * k + own];
    int own_expert = expert_of(a.pairs, row * k + own);
    float own_weight = load_value(a.pairs.routes, row, own), sums[SEGMENT_VALUES] = {};
    int n_pairs = own_slot == NO_SLOT ? 0 : k;
    for (int pair = 0; pair < n_pairs; pair++) {
        int slot = __shfl_sync(ALL_LANES, own_slot, pair),
            expert = __shfl_sync(ALL_LANES, own_expert, pair);
        float weight = __shfl_sync(ALL_LANES, own_weight, pair);
        UNROLL
        for (int i = 0; i < SEGMENT_VALUES; i++) {
            float y =
                load_projected(a.down, a.width, expert, slot, segment_column(first, a.width, i));
            sums[i] = fmaf(y, weight, pair == 0 ? -0.0F : sums[i]);
        }
    }
    store_segment(a.out, row, first, a.width, sums);
}

cudaError_t kernel_combine_pairs(const experts_args *args, int n_rows, cudaStream_t stream)
{
    return launch_on_segments(combine_pairs, n_rows, args->width, stream, *args);
}
