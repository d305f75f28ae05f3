/* The kernels between the products, each of which stays within a row. */
#include "kernels/cuda/cache.cuh"
#include "kernels/cuda/strip.cuh"

constexpr int ROW_THREADS = 512, HEADS_PER_BLOCK = 4;

/* Fewer for a narrow row, since idle warps still take part in a reduction. */
static int threads_for(int width)
{
    return width >= ROW_THREADS ? ROW_THREADS : (int)blocks_for(width, WARP) * WARP;
}

static __global__ void embed(embed_args a, const row_info *rows)
{
    size_t row = blockIdx.x;
    row_info info = rows[row];
    auto looked_up = [&](int i) { return matrix_at(a.table, info.token, i); };
    for_share(a.width, looked_up, [&](int i, float x) { a.residual[row * a.width + i] = x; });
    for (int i = (int)threadIdx.x; i < a.rope_dim / 2; i += (int)blockDim.x) {
        float angle = (float)info.position * a.frequencies[i];
        a.rope[row * a.rope_dim + i] = cosf(angle) * a.rope_gain;
        a.rope[row * a.rope_dim + a.rope_dim / 2 + i] = sinf(angle) * a.rope_gain;
    }
}

cudaError_t kernel_embed(const embed_args *args, const step_input *in, cudaStream_t stream)
{
    return launch(embed, in->n_rows, threads_for(args->width), 0, stream, *args, in->rows);
}

static __global__ void add_and_norm(norm_args a)
{
    int row = (int)blockIdx.x;
    float *residual = a.residual + (size_t)row * a.width, squares = 0;
    auto added = [&](int i) { return residual[i] + (a.delta.data ? get(a.delta, row, i) : 0); };
    for_share(a.width, added, [&](int i, float x) {
        residual[i] = x;
        squares += x * x;
    });
    float factor = rsqrtf(block_reduce<Add>(squares) / (float)a.width + a.epsilon);
    auto normalised = [&](int i) { return residual[i] * factor * a.weight[i]; };
    for_share(a.width, normalised, [&](int i, float x) { put(a.out, row, i, x); });
}

cudaError_t kernel_norm(const norm_args *args, int n_rows, cudaStream_t stream)
{
    return launch(add_and_norm, n_rows, threads_for(args->width), 0, stream, *args);
}

static __global__ void gate(gate_args a)
{
    int row = (int)blockIdx.x, i = (int)(blockIdx.y * blockDim.x + threadIdx.x);
    if (i < a.width) {
        float x = get(a.in, row, i);
        put(a.out, row, i, x / (1 + __expf(-x)) * get(a.in, row, a.width + i));
    }
}

cudaError_t kernel_gate(const gate_args *args, int n_rows, cudaStream_t stream)
{
    int n_threads = threads_for(args->width);
    return launch(gate, dim3(n_rows, blocks_for(args->width, n_threads)), n_threads, 0, stream,
                  *args);
}

enum Role { QUERY, KEY, VALUE };

/* Writes a head after its norm and RoPE, with its padding. A lane has values that turn together. */
DEVICE void turn_head(const rope_args &a, int row, int head, Role role, float *out)
{
    constexpr int PAIRS = HEAD_DIM_MAX / 2 / WARP;
    const heads &h = a.heads;
    int half = h.dim / 2;
    float x[PAIRS], y[PAIRS], squares = 0;
    UNROLL
    for (int p = 0; p < PAIRS; p++) {
        int i = p * WARP + lane_id();
        x[p] = i < half ? get(a.in, row, head * h.dim + i) : 0;
        y[p] = i < half ? get(a.in, row, head * h.dim + half + i) : 0;
        squares += x[p] * x[p] + y[p] * y[p];
    }
    const float *norm = role == QUERY ? a.q_norm : role == KEY ? a.k_norm : nullptr;
    float factor = norm ? rsqrtf(warp_reduce<Add>(squares) / (float)h.dim + a.epsilon) : 1;

    const float *rope = a.rope + (size_t)row * h.dim;
    const float *centre = role == KEY && a.centre ? a.centre + (head - h.n_heads) * h.dim : nullptr;
    UNROLL
    for (int p = 0; p < PAIRS; p++) {
        int i = p * WARP + lane_id();
        if (i >= half)
            break;
        float u = norm ? x[p] * factor * norm[i] : x[p],
              v = norm ? y[p] * factor * norm[half + i] : y[p];
        float cosine = rope[i], sine = rope[half + i];
        out[i] = role == VALUE ? u : u * cosine - v * sine - (centre ? centre[i] : 0);
        out[half + i] = role == VALUE ? v : v * cosine + u * sine - (centre ? centre[half + i] : 0);
    }
    for (int i = h.dim + lane_id(); i < h.padded_dim; i += WARP)
        out[i] = 0;
    __syncwarp();
}

/* A value is never NaN, which a weight of zero would carry to earlier rows. Its key still is. */
DEVICE void store_f16(const float *head, int padded_dim, Role role, uint16_t *out)
{
    for (int i = lane_id(); i < padded_dim; i += WARP)
        out[i] = f16_saturated(role == VALUE ? fmaxf(head[i], -F16_MAX) : head[i]);
}

/* A warp takes a head of Q, K or V. */
static __global__ void rope_and_store(rope_args a, step_input in)
{
    __shared__ float of_warps[HEADS_PER_BLOCK][HEAD_DIM_MAX];
    const heads &h = a.heads;
    int row = (int)blockIdx.x, head = (int)blockIdx.y * HEADS_PER_BLOCK + warp_id();
    row_info info = in.rows[row];
    if (head >= h.n_heads + 2 * h.n_kv_heads || info.position < 0)
        return;
    Role role = head < h.n_heads ? QUERY : head < h.n_heads + h.n_kv_heads ? KEY : VALUE;

    float *values = of_warps[warp_id()];
    turn_head(a, row, head, role, values);
    if (h.kv_type != KV_F16 && role != VALUE)
        rotate(values, h.dim);
    if (role == QUERY) {
        store_f16(values, h.padded_dim, role,
                  h.queries + ((size_t)row * h.n_heads + head) * h.padded_dim);
        return;
    }
    uint8_t *keys =
        slab_at(h, in.words + info.page_table, (head - h.n_heads) % h.n_kv_heads, info.position);
    Slot slot = slot_at(role == KEY ? keys : keys + h.slab_bytes, h.kv_type, h.padded_dim,
                        info.position % PAGE_TOKENS);
    if (h.kv_type == KV_F16)
        store_f16(values, h.padded_dim, role, reinterpret_cast<uint16_t *>(slot.codes));
    else
        encode(values, h.padded_dim, h.kv_type, slot);
}

cudaError_t kernel_rope(const rope_args *args, const step_input *in, cudaStream_t stream)
{
    int n_heads = args->heads.n_heads + 2 * args->heads.n_kv_heads;
    return launch(rope_and_store, dim3(in->n_rows, blocks_for(n_heads, HEADS_PER_BLOCK)),
                  HEADS_PER_BLOCK * WARP, 0, stream, *args, *in);
}

static __global__ void select_rows(select_args a, const output_info *outputs)
{
    const uint32_t *in = a.in + (size_t)outputs[blockIdx.x].row * a.n_words;
    for (int i = (int)threadIdx.x; i < a.n_words; i += (int)blockDim.x)
        a.out[(size_t)blockIdx.x * a.n_words + i] = in[i];
}

cudaError_t kernel_select(const select_args *args, const step_input *in, cudaStream_t stream)
{
    return launch(select_rows, in->n_outputs, threads_for(args->n_words), 0, stream, *args,
                  in->outputs);
}
