/*
 * The kernels between the matmuls: embedding, norms and elementwise operations. Each works on one
 * row of the batch at a time.
 */
#include "kernels/cuda/row_segments.cuh"
#include "kernels/cuda/shared_math.cuh"

constexpr int ROW_THREADS = 512;

/* A narrow row gets fewer threads, since idle warps would still take part in a reduction. */
static int threads_for(int width)
{
    return width >= ROW_THREADS ? ROW_THREADS : (int)blocks_for(width, WARP) * WARP;
}

static __global__ void embed(embed_args a, const row_info *rows)
{
    int row = (int)blockIdx.x, first = segment_start(), token = rows[row].token;
    if (first >= a.width)
        return;
    float x[SEGMENT_VALUES] = {};
    /* The loop has a decoder for every format, so it is not unrolled. Selects keep x in registers.
     */
    UNROLL_NEVER
    for (int i = 0; i < SEGMENT_VALUES; i++) {
        float value = matrix_at(a.table, token, segment_column(first, a.width, i));
        UNROLL
        for (int j = 0; j < SEGMENT_VALUES; j++)
            x[j] = j == i ? value : x[j];
    }
    store_segment(a.out, row, first, a.width, x);
}

cudaError_t kernel_embed(const embed_args *args, const step_input *in, cudaStream_t stream)
{
    return launch_on_segments(embed, in->n_rows, args->width, stream, *args, in->rows);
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
 * exceed 65,535. The barriers of the first reduction make the sums visible to the whole block.
 */
static __global__ void add_and_norm(norm_args a)
{
    int n = a.group_size, n_groups = a.width / n;
    int row = (int)blockIdx.x / n_groups, first = (int)blockIdx.x % n_groups * n;
    auto added = [&](int i) {
        float addend = a.addend.data ? load_value(a.addend, row, first + i) * a.addend_factor : 0;
        return __fadd_rn(load_value(a.in, row, first + i), addend); /* Never an FMA. */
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
    for (int start = warp_id() * SEGMENT_COLUMNS; start < n;
         start += (int)blockDim.x * SEGMENT_VALUES) {
        float x[SEGMENT_VALUES];
        UNROLL
        for (int i = 0; i < SEGMENT_VALUES; i++) {
            int at = segment_column(start, n, i);
            x[i] = centred(at) * factor * (a.weight ? a.weight[at] : 1) + (a.bias ? a.bias[at] : 0);
        }
        store_segment(a.out, row, first + start, first + n, x);
    }
}

cudaError_t kernel_norm(const norm_args *args, int n_rows, cudaStream_t stream)
{
    return launch(add_and_norm, n_rows * (args->width / args->group_size),
                  threads_for(args->group_size), 0, stream, *args);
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

/* Applies the operation to `x`, which is column `i` of the input, after any view or selection. */
DEVICE float transform(const elementwise_args &a, const step_input &in, int row, int i, float x)
{
    const op_attributes &attributes = a.attributes;
    switch (a.kind) {
    case OP_SCALE:
        return x * attributes.factor;
    case OP_POSITION_SCALE:
        return x * op_position_factor(attributes.factor, attributes.period,
                                      max(in.rows[row].position, 0));
    case OP_ACTIVATION:
        return vf_activate(attributes.activation, x);
    case OP_SOFTCAP:
        return vf_softcap(x, attributes.cap);
    case OP_ROPE:
        return rotated_element(a, row, i);
    default:
        return x;
    }
}

/* All the loads come first, so that they are in flight together. */
static __global__ void elementwise(elementwise_args a, step_input in)
{
    int row = (int)blockIdx.x, first = segment_start();
    if (first >= a.width)
        return;
    int in_row = a.kind == OP_SELECT ? in.outputs[row].row : row;
    float x[SEGMENT_VALUES], y[SEGMENT_VALUES];
    UNROLL
    for (int i = 0; i < SEGMENT_VALUES; i++) {
        int column = segment_column(first, a.width, i);
        x[i] = load_value(a.in, in_row,
                          a.kind == OP_VIEW ? op_viewed_column(&a.attributes, column) : column);
        y[i] = a.in2.data ? load_value(a.in2, row, a.kind == OP_SCALE_ROWS ? 0 : column) : 0;
    }
    UNROLL
    for (int i = 0; i < SEGMENT_VALUES; i++) {
        x[i] = transform(a, in, row, segment_column(first, a.width, i), x[i]);
        if (a.in2.data) /* As on the CPU, the add is never part of an FMA. */
            x[i] = a.multiplies ? x[i] * y[i] : __fadd_rn(x[i], y[i]);
    }
    store_segment(a.out, row, first, a.width, x);
}

cudaError_t kernel_elementwise(const elementwise_args *args, const step_input *in, int n_rows,
                               cudaStream_t stream)
{
    return launch_on_segments(elementwise, n_rows, args->width, stream, *args, *in);
}
