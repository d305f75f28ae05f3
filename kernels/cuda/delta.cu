/*
 * The gated delta rule, token by token. A block has one tile of one sequence's state
 * (kernels/ir/state_layout.h), which is [DELTA_TILE][key_dim]. It holds the tile in registers from
 * the sequence's first token of the step to its last.
 *
 * COLUMN_LANES lanes of a warp share a column, so a dot product ends in three shuffles, and tokens
 * need no barrier between them. Work that does not depend on the state stays out of that serial
 * loop: the warps first stage a run of tokens in shared memory, with their norms and gates applied.
 *
 * A unit of the draft log has a head's inputs as they came: a, b, the key and the value. So a
 * replayed token goes through the same instructions as any other.
 */
#include "kernels/cuda/state.cuh"

constexpr int COLUMN_LANES = 8, DELTA_THREADS = DELTA_TILE * COLUMN_LANES;
constexpr int QUADS = DELTA_KEY_DIM_MAX / 4 / COLUMN_LANES; /* float4s of a column in each lane */
constexpr int DELTA_WARPS = DELTA_THREADS / WARP, WARP_TOKENS = 2;
constexpr int STAGE_TOKENS = DELTA_WARPS * WARP_TOKENS;
constexpr int LANE_VALUES = DELTA_KEY_DIM_MAX / WARP;
static_assert(DELTA_TILE == WARP, "a warp stages a token's values with one load");

/* Queries and keys are padded with zeros, which keeps the state's padding zero. */
struct staged_token {
    float4 query[DELTA_KEY_DIM_MAX / 4], key[DELTA_KEY_DIM_MAX / 4];
    float value[DELTA_TILE];
    float decay, beta;
};

/* One lane's share of a token's inputs. */
struct lane_inputs {
    float query[LANE_VALUES], key[LANE_VALUES], value, a, b;
};

/* Token `t` counts from the sequence's first row, and is negative for a replayed one. */
DEVICE lane_inputs load_token(const delta_args &a, const step_input &in, const state_seq &seq,
                              int head, int first_column, int t)
{
    const delta_shape &s = a.shape;
    int row = seq.first_row + t, column = first_column + lane_id();
    lane_inputs x = {};
    if (t < 0) {
        const float *log = draft_log(a.pages, in, seq, seq.n_replay + t, head);
        x.a = log[0];
        x.b = log[1];
        UNROLL
        for (int j = 0, i = lane_id(); j < LANE_VALUES; j++, i += WARP)
            x.key[j] = i < s.key_dim ? log[2 + i] : 0;
        x.value = column < s.value_dim ? log[2 + s.key_dim + column] : 0;
    } else if (t < seq.n_rows) {
        delta_columns columns = delta_columns_of(&s, head);
        x.a = load_value(a.a, row, head);
        x.b = load_value(a.b, row, head);
        UNROLL
        for (int j = 0, i = lane_id(); j < LANE_VALUES; j++, i += WARP) {
            x.query[j] = i < s.key_dim ? load_value(a.in, row, columns.query + i) : 0;
            x.key[j] = i < s.key_dim ? load_value(a.in, row, columns.key + i) : 0;
        }
        x.value = column < s.value_dim ? load_value(a.in, row, columns.value + column) : 0;
    }
    return x;
}

DEVICE void stage_normalised(const float *values, float epsilon, float factor, float4 *out)
{
    float squares = 0;
    UNROLL
    for (int j = 0; j < LANE_VALUES; j++)
        squares = fmaf(values[j], values[j], squares);
    factor /= sqrtf(warp_reduce<Add>(squares) + epsilon);
    UNROLL
    for (int j = 0; j < LANE_VALUES; j++)
        reinterpret_cast<float *>(out)[j * WARP + lane_id()] = values[j] * factor;
}

DEVICE void stage_token(const delta_args &a, int head, const lane_inputs &x, staged_token &out)
{
    stage_normalised(x.query, a.epsilon, a.query_factor, out.query);
    stage_normalised(x.key, a.epsilon, 1, out.key);
    out.value[lane_id()] = x.value;
    if (lane_id() == 0) {
        out.decay = delta_decay(a.constants + 2 * head, x.a);
        out.beta = vf_times_sigmoid(1, x.b);
    }
}

/* The place in a column, counted in float4s, of this lane's quad `j`. */
DEVICE int quad_index(int j)
{
    return j * COLUMN_LANES + lane_id() % COLUMN_LANES;
}

DEVICE float4 fma4(float4 a, float4 b, float4 c)
{
    return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}

DEVICE float column_sum(float4 sums)
{
    return warp_reduce<Add, COLUMN_LANES>((sums.x + sums.y) + (sums.z + sums.w));
}

/* Updates this lane's part of a column, and returns the column's output. */
DEVICE float apply_token(const staged_token &token, int column, float4 *state)
{
    float4 key[QUADS], reading = {}, out = {};
    UNROLL
    for (int j = 0; j < QUADS; j++) {
        key[j] = token.key[quad_index(j)];
        reading = fma4(state[j], key[j], reading);
    }
    float decay = token.decay;
    float delta = token.beta * fmaf(-decay, column_sum(reading), token.value[column]);
    UNROLL
    for (int j = 0; j < QUADS; j++) {
        float4 s = state[j];
        state[j] = fma4(key[j], {delta, delta, delta, delta},
                        {decay * s.x, decay * s.y, decay * s.z, decay * s.w});
        out = fma4(state[j], token.query[quad_index(j)], out);
    }
    return column_sum(out);
}

static __global__ void __launch_bounds__(DELTA_THREADS, 2) delta_rule(delta_args a, step_input in)
{
    __shared__ staged_token staged[STAGE_TOKENS];
    state_seq seq = in.seqs[blockIdx.y];
    if (!seq.state_out)
        return;
    const delta_shape &s = a.shape;
    int unit = (int)blockIdx.x, head = unit / delta_n_tiles(&s);
    int first_column = unit % delta_n_tiles(&s) * DELTA_TILE;
    int column = (int)threadIdx.x / COLUMN_LANES, n_quads = s.key_dim / 4;
    bool has_output = lane_id() % COLUMN_LANES == 0 && first_column + column < s.value_dim;

    auto from = reinterpret_cast<const float4 *>(state_in(a.pages, in, seq, unit));
    auto to = reinterpret_cast<float4 *>(state_out(a.pages, in, seq, unit));
    float4 state[QUADS];
    UNROLL
    for (int j = 0; j < QUADS; j++)
        state[j] =
            from && quad_index(j) < n_quads ? from[column * n_quads + quad_index(j)] : float4{};
    auto store_state = [&] {
        UNROLL
        for (int j = 0; j < QUADS; j++)
            if (quad_index(j) < n_quads)
                to[column * n_quads + quad_index(j)] = state[j];
    };

    /* Each run's inputs are loaded while the previous run is computed. */
    lane_inputs next[WARP_TOKENS];
    UNROLL_NEVER
    for (int first = -seq.n_replay - STAGE_TOKENS; first < seq.n_rows; first += STAGE_TOKENS) {
        int end = first < -seq.n_replay ? first : min(first + STAGE_TOKENS, seq.n_rows);
        UNROLL
        for (int k = 0, i = warp_id(); k < WARP_TOKENS; k++, i += DELTA_WARPS) {
            if (first + i < end)
                stage_token(a, head, next[k], staged[i]);
            next[k] = load_token(a, in, seq, head, first_column, first + STAGE_TOKENS + i);
        }
        __syncthreads();
        UNROLL_NEVER
        for (int t = first; t < end; t++) {
            if (t == seq.n_rows - seq.n_draft)
                store_state();
            float out = apply_token(staged[t - first], column, state);
            if (t >= 0 && has_output)
                store_value(a.out, seq.first_row + t, head * s.value_dim + first_column + column,
                            out);
        }
        __syncthreads();
    }
    if (seq.n_draft == 0)
        store_state();
}

/* All the tiles of a head replay from one unit of the log, so a later kernel must write it. */
static __global__ void log_drafts(delta_args a, step_input in)
{
    state_seq seq = in.seqs[blockIdx.y];
    const delta_shape &s = a.shape;
    int head = (int)blockIdx.x, draft = warp_id();
    if (draft >= seq.n_draft)
        return;
    int row = seq.first_row + seq.n_rows - seq.n_draft + draft;
    delta_columns columns = delta_columns_of(&s, head);
    float *log = draft_log(a.pages, in, seq, draft, head);
    if (lane_id() == 0) {
        log[0] = load_value(a.a, row, head);
        log[1] = load_value(a.b, row, head);
    }
    for (int i = lane_id(); i < s.key_dim + s.value_dim; i += WARP)
        log[2 + i] =
            load_value(a.in, row, i < s.key_dim ? columns.key + i : columns.value + i - s.key_dim);
}

cudaError_t kernel_delta(const delta_args *args, const step_input *in, cudaStream_t stream)
{
    cudaError_t status = launch(delta_rule, dim3(args->pages.layout.state.n_units, in->n_seqs),
                                DELTA_THREADS, 0, stream, *args, *in);
    if (status != cudaSuccess || !in->may_draft)
        return status;
    return launch(log_drafts, dim3(args->shape.n_value_heads, in->n_seqs), DRAFT_LOG_ROWS * WARP, 0,
                  stream, *args, *in);
}
