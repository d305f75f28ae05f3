/* A matrix of each format on the emulated GPU: each kernel must read every weight correctly. */
#include "common/base/alloc.h"
#include "kernels/cuda/kernels.h"
#include "tests/cuda/direct.h"
#include "tests/support/quantised_dot.h"
#include "tests/support/random_model.h"

/*
 * One panel and part of another; enough slices to give a warp a second turn, with some left over;
 * and a last block that is incomplete.
 */
enum { N = 19, K = 2350, STRIDE = ROUND_UP(K, SLICE_COLUMNS) };

static float values[N][K]; /* that the matrix should hold */

/* Fresh device memory holds NaN. */
static void *allocate(size_t size)
{
    void *memory = NULL;
    assert_int_equal(cudaMalloc(&memory, size), cudaSuccess);
    return memory;
}

static uint16_t to_bf16(float value)
{
    uint32_t bits = f32_to_bits(value);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static float rounded(enum format format, float value)
{
    return format == FORMAT_F16 ? f16_to_f32(f16_from_f32(value)) : bf16_to_f32(to_bf16(value));
}

static struct device_matrix to_device(const struct tensor *tensor, enum format format,
                                      cudaStream_t stream)
{
    int n = tensor->n_rows;
    struct device_matrix matrix = {NULL, format, n,
                                   .stride = layout_stride(format, tensor->n_columns)};
    matrix.data = allocate(layout_bytes(matrix, n));
    void *rows = on_device(tensor->data, n * tensor_row_bytes(tensor), stream);
    assert_int_equal(kernel_pack(rows, tensor->format, tensor->n_columns, tensor_factor(tensor, 0),
                                 matrix, stream),
                     cudaSuccess);
    assert_int_equal(cudaFree(rows), cudaSuccess);
    return matrix;
}

/* Also fills `values`. */
static struct device_matrix pack(const struct tensor *tensor, enum format format,
                                 cudaStream_t stream)
{
    for (int row = 0; row < N; row++) {
        tensor_read_row(tensor, row, values[row]);
        for (int i = 0; !format_is_quantised(format) && i < K; i++)
            values[row][i] = rounded(format, values[row][i]);
        for (int i = 0; format_is_quantised(format) && format != tensor->format && i < K;
             i += Q8_BLOCK) {
            struct quant_block block;
            quant_encode(format, &values[row][i], MIN(Q8_BLOCK, K - i), &block);
            quant_decode(format, &block, MIN(Q8_BLOCK, K - i), &values[row][i]);
        }
    }
    return to_device(tensor, format, stream);
}

static const struct tensor *make_tensor(struct random_model *model, enum format format)
{
    *model = (struct random_model){.format = format};
    return random_model_tensor(model, "matrix", N, K);
}

static void assert_embeddings_exact(struct device_matrix matrix, cudaStream_t stream)
{
    static float got[N][K];
    struct row_info rows[N];
    for (int row = 0; row < N; row++)
        rows[row] = (struct row_info){.token = row};
    struct embed_args args = {matrix, {.floats = {allocate(sizeof got), NULL, K}}, .width = K};
    struct step_input in = {.rows = on_device(rows, sizeof rows, stream), .n_rows = N};
    assert_int_equal(kernel_embed(&args, &in, stream), cudaSuccess);
    from_device(got, args.out.floats.data, sizeof got, stream);
    assert_int_equal(cudaFree((void *)in.rows), cudaSuccess);
    for (int row = 0; row < N; row++)
        for (int i = 0; i < K; i++)
            if (got[row][i] != values[row][i] && !(isnan(got[row][i]) && isnan(values[row][i])))
                fail_msg("%s at %d, %d: %a, not %a", format_name(matrix.format), row, i,
                         got[row][i], values[row][i]);
}

/* The one matrix serves as each of the matmul's `n_parts`. */
static void assert_gemv_exact(struct device_matrix matrix, int n_parts, int n_rows,
                              cudaStream_t stream)
{
    bool f16 = matrix.format == FORMAT_F16;
    int n_outputs = n_parts * N;
    CLEANUP(freep) uint16_t *halves = xcalloc((size_t)n_rows * STRIDE, sizeof *halves);
    CLEANUP(freep) float *in = xcalloc((size_t)n_rows * K, sizeof *in);
    CLEANUP(freep) float *out = xcalloc((size_t)n_rows * n_outputs, sizeof *out);
    uint64_t random = 1ULL << 32; /* not the weights' seed, so that outputs are near 1 */
    for (int i = 0; i < n_rows * K; i++) {
        in[i] = rounded(matrix.format, random_signed(&random));
        halves[i / K * STRIDE + i % K] = f16 ? f16_from_f32(in[i]) : to_bf16(in[i]);
    }
    struct matmul_args args = {
        {matrix, matrix, matrix},
        n_parts,
        {on_device(halves, sizeof *halves * n_rows * STRIDE, stream), STRIDE, f16},
        .out = {allocate(sizeof *out * n_rows * n_outputs), NULL, n_outputs}};
    assert_int_equal(kernel_gemv(&args, n_rows, stream), cudaSuccess);
    from_device(out, args.out.data, sizeof *out * n_rows * n_outputs, stream);
    assert_int_equal(cudaFree(args.in.data), cudaSuccess);

    for (int i = 0; i < n_rows * n_outputs; i++) {
        double expected = 0;
        for (int k = 0; k < K; k++)
            expected += (double)values[i % N][k] * in[i / n_outputs * K + k];
        assert_true(fabs(out[i] - expected) < 1e-5);
    }
}

static void each_format_is_packed_and_floats_are_multiplied(void **state)
{
    for (int format = 0; format < N_FORMATS; format++) {
        CLEANUP(random_model_destroy) struct random_model model;
        struct device_matrix matrix =
            pack(make_tensor(&model, format), format == FORMAT_F32 ? FORMAT_BF16 : format, *state);
        assert_embeddings_exact(matrix, *state);
        if (!format_is_quantised(format))
            assert_gemv_exact(matrix, 1 + format % MATMUL_PARTS_MAX, 1 + 5 * format, *state);
        assert_int_equal(cudaFree(matrix.data), cudaSuccess);
    }
}

static struct int8_rows quantise_on_device(const float *in, int n_rows, int width, int block,
                                           cudaStream_t stream)
{
    int n_segments = DIV_UP(width, SEGMENT_COLUMNS);
    struct int8_rows rows = {allocate(layout_input_bytes(block, n_segments, n_rows)), n_segments};
    struct elementwise_args copy = {
        OP_SCALE,
        {.factor = 1},
        {on_device(in, sizeof *in * n_rows * width, stream), NULL, width},
        .width = width};
    *(block == Q8_BLOCK ? &copy.out.q8_1 : &copy.out.q8_k) = rows;
    assert_int_equal(kernel_elementwise(&copy, &(struct step_input){0}, n_rows, stream),
                     cudaSuccess);
    assert_int_equal(cudaFree(copy.in.data), cudaSuccess);
    return rows;
}

struct matmul_case {
    int n_outputs, n_columns, n_rows;
    struct gpu_size gpu;
    int n_reads; /* of each weight */
};

static void assert_matmul_exact(enum format format, const struct matmul_case *test,
                                cudaStream_t stream)
{
    int width = test->n_outputs, n_rows = test->n_rows;
    CLEANUP(random_model_destroy) struct random_model model = {.format = format};
    const struct tensor *tensor = random_model_tensor(&model, "", width, test->n_columns);
    CLEANUP(freep) float *in = xcalloc((size_t)n_rows * test->n_columns, sizeof *in);
    for (int i = 0; i < n_rows * test->n_columns; i++)
        in[i] = random_signed(&model.random) * (float)(i / 100 % 7); /* with blocks of zeros */
    size_t out_bytes = sizeof(float) * n_rows * width;
    struct matmul_args args = {{to_device(tensor, format, stream)},
                               1,
                               .int8_in = quantise_on_device(in, n_rows, test->n_columns,
                                                             format_shape(format).block, stream),
                               .out = {allocate(out_bytes), NULL, width}};

    size_t n_pieces = layout_bytes(args.parts[0], width) / 16;
    CLEANUP(freep) int *n_reads = xcalloc(n_pieces, sizeof *n_reads);
    CLEANUP(freep) float *got = xmalloc(out_bytes);
    simt_count_reads(args.parts[0].data, n_pieces, n_reads);
    assert_int_equal(kernel_matmul(&args, n_rows, test->gpu, stream), cudaSuccess);
    from_device(got, args.out.data, out_bytes, stream);
    simt_count_reads(NULL, 0, NULL);
    assert_false(cudaFree(args.parts[0].data) || cudaFree(args.int8_in.data));

    CLEANUP(freep) float *expected = quantised_matmul(tensor, in, n_rows);
    for (int i = 0; i < n_rows * width; i++)
        if (f32_to_bits(got[i]) != f32_to_bits(expected[i]))
            fail_msg("%s, row %d of %d, output %d: %a, not %a", format_name(format), i / width,
                     n_rows, i % width, got[i], expected[i]);
    int n_expected = FORMAT_IS_COMMON(format) ? test->n_reads : DIV_UP(n_rows, 64);
    for (size_t i = 0; i < n_pieces; i++)
        assert_int_equal(n_reads[i], n_expected);
}

/* Each case has enough columns to use its tiling's shared memory again, and ends inside every tile.
 */
static void every_tiling_gives_the_defined_bits_and_reads_weights_once(void **state)
{
    enum { SMALL_SM = 64 << 10, LARGE_SM = 228 << 10 };
    static const struct matmul_case cases[] = {
        {19, 4400, 1, {1, LARGE_SM}, 1},   /* split-K, with two buffers */
        {19, 4400, 7, {1, SMALL_SM}, 1},   /* with one */
        {19, 4400, 13, {1, LARGE_SM}, 1},  /* with two tiles of rows */
        {35, 1300, 64, {99, LARGE_SM}, 1}, /* 32 x 64 */
        {19, 90, 67, {99, LARGE_SM}, 2},   {131, 600, 35, {1, LARGE_SM}, 1}, /* 128 x 64 */
        {131, 90, 64, {1, LARGE_SM}, 1},   {35, 300, 131, {1, LARGE_SM}, 2}, /* 128 x 128 */
    };
    assert_int_equal(kernel_matmul_prepare(), cudaSuccess);
    for (int format = FORMAT_Q8_0; format < N_FORMATS; format++)
        for (size_t i = 0; i < ARRAY_SIZE(cases) && (!UNDER_TSAN || format == FORMAT_Q4_K); i++)
            assert_matmul_exact(format, &cases[i], *state);
}

/* Blocks of zeros, of ties, with extremes of both signs, and too small or too large for a scale. */
static void add_hard_blocks(float *row)
{
    static const float extremes[] = {0, 8, -8, 127, 1e-38F, 1e-6F, 1e9F, INFINITY, NAN};
    for (size_t block = 0; block < ARRAY_SIZE(extremes); block++, row += Q8_BLOCK) {
        float extreme = extremes[block];
        for (int i = 0; i < Q8_BLOCK; i++)
            row[i] = fabsf(extreme) < 1 ? extreme * (float)(i - 16) / 16 : (float)(i - 16) / 2;
        row[0] = extreme;
        row[20] = -extreme;
    }
}

static void quantising_at_load_gives_quant_encodes_values(void **state)
{
    static const enum format pairs[][2] = {
        {FORMAT_F32, FORMAT_Q8_0},  {FORMAT_F32, FORMAT_Q4_0},  {FORMAT_F16, FORMAT_Q4_0},
        {FORMAT_Q8_0, FORMAT_Q4_0}, {FORMAT_Q5_K, FORMAT_Q4_0}, {FORMAT_Q6_K, FORMAT_Q4_0},
    };
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        CLEANUP(random_model_destroy) struct random_model model;
        const struct tensor *tensor = make_tensor(&model, pairs[i][0]);
        if (tensor->format == FORMAT_F32)
            add_hard_blocks((float *)tensor->data);
        struct device_matrix matrix = pack(tensor, pairs[i][1], *state);
        assert_embeddings_exact(matrix, *state);
        assert_int_equal(cudaFree(matrix.data), cudaSuccess);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_format_is_packed_and_floats_are_multiplied),
        cmocka_unit_test(every_tiling_gives_the_defined_bits_and_reads_weights_once),
        cmocka_unit_test(quantising_at_load_gives_quant_encodes_values),
    };
    return cmocka_run_group_tests(tests, make_stream, destroy_stream);
}
