/*
 * The short causal convolution. A thread has one channel, and a block has one unit of the state
 * (kernels/ir/state_layout.h), which is [n_taps - 1][CONV_BLOCK], oldest first.
 *
 * Only a sequence's first n_taps - 1 rows reach back into its state or its draft log. One block for
 * each sequence computes those rows, and then rewrites the state and the log, so no other thread
 * can be reading them. The remaining blocks share out all the other rows of the batch.
 */
#include "kernels/cuda/state.cuh"

constexpr int CONV_ROWS = 8; /* for each of the remaining blocks */
constexpr int N_OLD_MAX = CONV_TAPS_MAX - 1;

/* One channel's filter. With fewer than CONV_TAPS_MAX taps, the first are not used. */
struct filter {
    float taps[CONV_TAPS_MAX], bias;
    int channel;
};

DEVICE filter load_filter(const conv_args &a)
{
    const float *taps = a.constants + blockIdx.y * (a.n_taps + 1) * CONV_BLOCK + threadIdx.x;
    filter f;
    UNROLL
    for (int j = 0; j < CONV_TAPS_MAX; j++)
        f.taps[j] = taps[max(j + a.n_taps - CONV_TAPS_MAX, 0) * CONV_BLOCK];
    f.bias = taps[a.n_taps * CONV_BLOCK];
    f.channel = (int)(blockIdx.y * CONV_BLOCK + threadIdx.x);
    return f;
}

/* `inputs` is [CONV_TAPS_MAX], and ends with the row's own. */
DEVICE void convolve_row(const conv_args &a, const filter &f, const float *inputs, int row)
{
    float sum = f.bias;
    UNROLL
    for (int j = 0; j < CONV_TAPS_MAX; j++)
        sum = j + a.n_taps >= CONV_TAPS_MAX ? fmaf(f.taps[j], inputs[j], sum) : sum;
    store_value(a.out, row, f.channel, a.applies_silu ? vf_silu(sum) : sum);
}

DEVICE void convolve_later_rows(const conv_args &a, const step_input &in, const filter &f,
                                int first)
{
    float inputs[N_OLD_MAX + CONV_ROWS];
    UNROLL
    for (int i = 0; i < N_OLD_MAX + CONV_ROWS; i++)
        inputs[i] = load_value(a.in, min(max(first - N_OLD_MAX + i, 0), in.n_rows - 1), f.channel);
    UNROLL
    for (int i = 0; i < CONV_ROWS; i++)
        if (first + i < in.n_rows && in.rows[first + i].index >= a.n_taps - 1)
            convolve_row(a, f, inputs + i, first + i);
}

DEVICE void convolve_sequence(const conv_args &a, const step_input &in, const filter &f)
{
    state_seq seq = in.seqs[blockIdx.x];
    if (!seq.state_out)
        return;
    int block = (int)blockIdx.y, thread = (int)threadIdx.x;
    int n_old = a.n_taps - 1, n_kept = seq.n_rows - seq.n_draft;
    const float *state = state_in(a.pages, in, seq, block);
    /* Token `t` counts from the sequence's first row. Before that come the log and the state. */
    auto input = [&](int t) {
        int logged = t + seq.n_replay;
        if (f.channel >= a.width || t >= seq.n_rows || logged < -n_old)
            return 0.0F;
        if (t >= 0)
            return load_value(a.in, seq.first_row + t, f.channel);
        if (logged >= 0)
            return draft_log(a.pages, in, seq, logged, block)[thread];
        return state ? state[(n_old + logged) * CONV_BLOCK + thread] : 0.0F;
    };

    float inputs[2 * N_OLD_MAX], last[N_OLD_MAX];
    UNROLL
    for (int i = 0; i < N_OLD_MAX; i++) {
        inputs[i] = input(i - N_OLD_MAX);
        inputs[N_OLD_MAX + i] = input(i);
        last[i] = input(n_kept - n_old + i);
    }
    float *out = state_out(a.pages, in, seq, block);
    UNROLL
    for (int i = 0; i < N_OLD_MAX; i++) {
        if (i < n_old)
            out[i * CONV_BLOCK + thread] = last[i];
        if (i < min(n_old, seq.n_rows) && f.channel < a.width)
            convolve_row(a, f, inputs + i, seq.first_row + i);
    }
    UNROLL_NEVER
    for (int draft = 0; draft < seq.n_draft; draft++)
        draft_log(a.pages, in, seq, draft, block)[thread] = input(n_kept + draft);
}

static __global__ void convolve(conv_args a, step_input in)
{
    filter f = load_filter(a);
    if ((int)blockIdx.x < in.n_seqs)
        convolve_sequence(a, in, f);
    else if (f.channel < a.width)
        convolve_later_rows(a, in, f, ((int)blockIdx.x - in.n_seqs) * CONV_ROWS);
}

cudaError_t kernel_conv(const conv_args *args, const step_input *in, cudaStream_t stream)
{
    dim3 grid(in->n_seqs + blocks_for(in->n_rows, CONV_ROWS), conv_n_blocks(args->width));
    return launch(convolve, grid, CONV_BLOCK, 0, stream, *args, *in);
}
