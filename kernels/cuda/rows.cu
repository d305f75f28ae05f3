/*
 * The kernels between the matmuls: embedding, norms, elementwise operations, and the preparation of
 * Q, K and V. Each works on one row of the batch at a time.
 */
#include "kernels/cuda/cache.cuh"
#include "kernels/cuda/panel.cuh"

constexpr int ROW_THREADS = 512, HEADS_PER_BLOCK = 4;

/* A narrow row gets fewer threads, since idle warps would still take part in a reduction. */
static int threads_for(int width)
{
    return width >= ROW_THREADS ? ROW_THREADS : (int)blocks_for(width, WARP) * WARP;
}

static __global__ void embed(embed_args a, const row_info *rows)
{
    int row = (int)blockIdx.x;
    row_info info = rows[row];
    auto looked_up = [&](int i) { return matrix_at(a.table, info.token, i); };
    for_strided(a.width, looked_up, [&](int i, float x) { store_value(a.out, row, i, x); });
}

cudaError_t kernel_embed(const embed_args *args, const step_input *in, cudaStream_t stream)
{
    return launch(embed, in->n_rows, threads_for(args->width), 0, stream, *args, in->rows);
}

static __global__ void fill_rope_table(rope_table_args a, const row_info *rows)
{
    float *table = a.out + (size_t)blockIdx.x * a.dim;
    for (int i = (int)threadIdx.x; i < a.dim / 2; i += (int)blockDim.x) {
        float angle = (float)rows[blockIdx.x].position * a.frequencies[i];
        table[i] = cosf(angle) * a.gain;
        table[a.dim / 2 + i] = sinf(angle) * a.gain;
    }
}

cudaError_t kernel_rope_table(const rope_table_args *args, const step_input *in,
                              cudaStream_t stream)
{
    return launch(fill_rope_table, in->n_rows, threads_for(args->dim / 2), 0, stream, *args,
                  in->rows);
}

/*
 * A block normalises one group of one row. The grid is flat, since only its first dimension may
 * exceed 65,535. Each thread reads back only the sums that it wrote itself, so they need no
 * barrier.
 */
static __global__ void add_and_norm(norm_args a)
{
    int n = a.group_size, n_groups = a.width / n;
    int row = (int)blockIdx.x / n_groups, first = (int)blockIdx.x % n_groups * n;
    auto added = [&](int i) {
        float addend = a.addend.data ? load_value(a.addend, row, first + i) * a.addend_factor : 0;
        return load_value(a.in, row, first + i) + addend;
    };
    float total = 0, mean = 0;
    for_strided(n, added, [&](int i, float x) {
        store_value(a.sum, row, first + i, x);
        total += a.kind == NORM_LAYER ? x : x * x;
    });
    total = block_reduce<Add>(total);

    float_rows in = a.addend.data ? a.sum.floats : a.in;
    auto centred = [&](int i) { return load_value(in, row, first + i) - mean; };
    if (a.kind == NORM_LAYER) {
        mean = total / (float)n;
        total = 0;
        for_strided(n, centred, [&](int, float x) { total += x * x; });
        total = block_reduce<Add>(total);
    }
    float factor = rsqrtf(total / (a.kind == NORM_L2 ? 1 : (float)n) + a.epsilon);
    auto normalised = [&](int i) {
        return centred(i) * factor * (a.weight ? a.weight[i] : 1) + (a.bias ? a.bias[i] : 0);
    };
    for_strided(n, normalised, [&](int i, float x) { store_value(a.out, row, first + i, x); });
}

cudaError_t kernel_norm(const norm_args *args, int n_rows, cudaStream_t stream)
{
    return launch(add_and_norm, n_rows * (args->width / args->group_size),
                  threads_for(args->group_size), 0, stream, *args);
}

DEVICE float activate(enum activation activation, float x)
{
    switch (activation) {
    case ACTIVATION_SILU:
        return x / (1 + __expf(-x));
    case ACTIVATION_GELU:
        return 0.5F * x * (1 + erff(x * (float)M_SQRT1_2));
    case ACTIVATION_GELU_TANH:
        return 0.5F * x *
               (1 + tanhf((float)(M_2_SQRTPI * M_SQRT1_2) * (x + 0.044715F * x * x * x)));
    case ACTIVATION_RELU:
        return x < 0 ? 0 : x;
    case ACTIVATION_RELU_SQUARED:
        return x < 0 ? 0 : x * x;
    case ACTIVATION_SIGMOID:
        break;
    }
    return 1 / (1 + __expf(-x));
}

DEVICE float rotated_element(const elementwise_args &a, int row, int i)
{
    int channel = i % a.attributes.group_size, half = a.rope_dim / 2;
    if (channel >= a.rope_dim)
        return load_value(a.in, row, i);
    const float *table = a.rope + (size_t)row * a.rope_dim + channel % half;
    float partner =
        channel < half ? -load_value(a.in, row, i + half) : load_value(a.in, row, i - half);
    return load_value(a.in, row, i) * table[0] + partner * table[half];
}

DEVICE float element(const elementwise_args &a, const step_input &in, int row, int i)
{
    const op_attributes &attributes = a.attributes;
    switch (a.kind) {
    case OP_POSITION_SCALE:
        return load_value(a.in, row, i) * op_position_factor(attributes.factor, attributes.period,
                                                             max(in.rows[row].position, 0));
    case OP_ACTIVATION:
        return activate(attributes.activation, load_value(a.in, row, i));
    case OP_SOFTCAP:
        return attributes.cap * tanhf(load_value(a.in, row, i) / attributes.cap);
    case OP_VIEW:
        return load_value(a.in, row, op_viewed_column(&attributes, i));
    case OP_ROPE:
        return rotated_element(a, row, i);
    case OP_SELECT:
        return load_value(a.in, in.outputs[row].row, i);
    default:
        return load_value(a.in, row, i) * attributes.factor;
    }
}

static __global__ void elementwise(elementwise_args a, step_input in)
{
    int row = (int)blockIdx.x, i = (int)(blockIdx.y * blockDim.x + threadIdx.x);
    if (i >= a.width)
        return;
    float x = element(a, in, row, i);
    if (a.in2.data)
        x = a.multiplies ? x * load_value(a.in2, row, i) : x + load_value(a.in2, row, i);
    store_value(a.out, row, i, x);
}

cudaError_t kernel_elementwise(const elementwise_args *args, const step_input *in, int n_rows,
                               cudaStream_t stream)
{
    int n_threads = threads_for(args->width);
    return launch(elementwise, dim3(n_rows, blocks_for(args->width, n_threads)), n_threads, 0,
                  stream, *args, *in);
}

enum Role { QUERY, KEY, VALUE };

/* A warp puts one head into shared memory, padded, after its norm, RoPE and position scale. */
DEVICE void load_head(const head_input &source, const heads &h, int row, int position, int head,
                      float *out)
{
    constexpr int PER_LANE = HEAD_DIM_MAX / WARP;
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
    __shared__ float per_warp[HEADS_PER_BLOCK][HEAD_DIM_MAX];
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
    uint8_t *keys = slab_at(h, in.words + info.block_table, head, info.position);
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
