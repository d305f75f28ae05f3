/*
 * Prepares Q, K and V for attention, in one launch: each head's bias, norm, RoPE and position
 * scale, and then the store of queries as f16, and of keys and values into the KV cache.
 */
#include "kernels/cuda/cache.cuh"

constexpr int HEADS_PER_BLOCK = 4;

enum Role { QUERY, KEY, VALUE };

/* A warp puts one head into shared memory, padded, after its norm, RoPE and position scale. */
DEVICE void load_head(const head_input &source, const heads &h, int row, int position, int head,
                      float *out)
{
    constexpr int PER_LANE = KV_HEAD_DIM_MAX / WARP;
    float x[PER_LANE], squares = 0;
    UNROLL
    for (int k = 0; k < PER_LANE; k++) {
        int i = k * WARP + lane_id();
        x[k] = i < h.dim ? load_value(source.in, row, head * h.dim + i) : 0;
        squares += x[k] * x[k];
    }
    /* RoPE is linear, so the position scale may come before it. */
    float factor =
        source.period ? op_position_factor(source.position_factor, source.period, position) : 1;
    if (source.norm)
        factor *= rsqrtf(warp_reduce<Add>(squares) / (float)h.dim + source.epsilon);
    UNROLL
    for (int k = 0; k < PER_LANE; k++) {
        int i = k * WARP + lane_id();
        if (i < h.padded_dim)
            out[i] = i < h.dim ? x[k] * factor * (source.norm ? source.norm[i] : 1) : 0;
    }
    __syncwarp();

    int half = source.rope_dim / 2;
    for (int i = lane_id(); i < half; i += WARP) {
        const float *table = source.rope + (size_t)row * source.rope_dim;
        float u = out[i], v = out[half + i], cosine = table[i], sine = table[half + i];
        out[i] = u * cosine - v * sine;
        out[half + i] = v * cosine + u * sine;
    }
    __syncwarp();
}

/* A value is never stored as NaN, since 0 * NaN would reach masked rows. A key may be NaN. */
DEVICE void store_f16(const float *head, int padded_dim, Role role, uint16_t *out)
{
    for (int i = lane_id(); i < padded_dim; i += WARP)
        out[i] = f16_saturated(role == VALUE ? fmaxf(head[i], -F16_MAX) : head[i]);
}

/* The grid is (row, head / HEADS_PER_BLOCK), with a warp for each head of Q, K or V. */
static __global__ void write_heads(heads_args a, step_input in)
{
    __shared__ float per_warp[HEADS_PER_BLOCK][KV_HEAD_DIM_MAX];
    const heads &h = a.heads;
    int row = (int)blockIdx.x, index = a.first_head + (int)blockIdx.y * HEADS_PER_BLOCK + warp_id();
    row_info info = in.rows[row];
    if (index >= a.end_head || info.position < 0)
        return;
    Role role = index < h.n_heads ? QUERY : index < h.n_heads + h.n_kv_heads ? KEY : VALUE;
    int head = role == QUERY ? index : (index - h.n_heads) % h.n_kv_heads;

    float *values = per_warp[warp_id()];
    head_input source = a.values;
    if (role == QUERY)
        source = a.queries;
    else if (role == KEY)
        source = a.keys;
    load_head(source, h, row, info.position, head, values);
    if (role == KEY && a.key_centre) {
        for (int i = lane_id(); i < h.dim; i += WARP)
            values[i] -= a.key_centre[head * h.dim + i];
        __syncwarp();
    }
    if (h.kv_type != KV_F16 && role != VALUE)
        rotate(values, h.dim);
    if (role == QUERY) {
        store_f16(values, h.padded_dim, role,
                  h.queries + ((size_t)row * h.n_heads + head) * h.padded_dim);
        return;
    }
    uint8_t *keys = slab_at(h, block_table_of(h, in.words, info.block_tables), head, info.position);
    Slot slot = slot_at(role == KEY ? keys : keys + h.slab_bytes, h.kv_type, h.padded_dim,
                        info.position % PAGE_TOKENS);
    if (h.kv_type == KV_F16)
        store_f16(values, h.padded_dim, role, reinterpret_cast<uint16_t *>(slot.codes));
    else
        encode(values, h.padded_dim, h.kv_type, slot);
}

cudaError_t kernel_heads(const heads_args *args, const step_input *in, cudaStream_t stream)
{
    dim3 grid(in->n_rows, blocks_for(args->end_head - args->first_head, HEADS_PER_BLOCK));
    return launch(write_heads, grid, HEADS_PER_BLOCK * WARP, 0, stream, *args, *in);
}
