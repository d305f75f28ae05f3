/*
 * The kernels between the matmuls: embedding, norms and elementwise operations. Each works on one
 * row of the batch at a time.
 */
#include "kernels/cuda/panel.cuh"

constexpr int ROW_THREADS = 512;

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
