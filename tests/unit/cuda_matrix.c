/* A matrix of each format on the emulated GPU: each kernel must read every weight correctly. */
#include "common/base/alloc.h"
#include "kernels/cuda/kernels.h"
#include "tests/cuda/direct.h"
#include "tests/support/random_model.h"

/*
 * One panel and part of another; enough tiles to give a warp a second turn, with some left over;
 * and a last block that is incomplete.
 */
enum { N = 19, K = 2350, STRIDE = ROUND_UP(K, COLUMN_UNIT), PADDED_N = ROUND_UP(N, TILE_ROWS) };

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
    struct device_matrix matrix = {NULL, format, N, STRIDE};
    matrix.data = allocate(layout_bytes(matrix, N));
    void *rows = on_device(tensor->data, N * tensor_row_bytes(tensor), stream);
    assert_int_equal(kernel_pack(rows, tensor->format, K, matrix, stream), cudaSuccess);
    assert_int_equal(cudaFree(rows), cudaSuccess);
    return matrix;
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

/* Leaves the bf16 weights in `values`. A format's min may move one slightly before rounding. */
static void assert_dequantised_to_nearest(struct device_matrix matrix, cudaStream_t stream)
{
    static uint16_t got[PADDED_N][STRIDE];
    uint16_t *dequantised = allocate(sizeof got);
    assert_int_equal(kernel_dequantise(matrix, dequantised, stream), cudaSuccess);
    from_device(got, dequantised, sizeof got, stream);
    float slack = format_shape(matrix.format).has_min ? 1e-7F : 0;
    for (int row = 0; row < N; row++) {
        for (int i = 0; i < K; i++) {
            float exact = values[row][i], value = values[row][i] = bf16_to_f32(got[row][i]);
            if (!(value >= rounded(FORMAT_BF16, exact - slack) &&
                  value <= rounded(FORMAT_BF16, exact + slack)))
                fail_msg("%s at %d, %d: %a for %a", format_name(matrix.format), row, i, value,
                         exact);
        }
    }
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
    uint64_t random = 0;
    for (int i = 0; i < n_rows * K; i++) {
        in[i] = rounded(matrix.format, random_signed(&random));
        halves[i / K * STRIDE + i % K] = f16 ? f16_from_f32(in[i]) : to_bf16(in[i]);
    }
    struct matmul_args args = {
        {matrix, matrix, matrix},
        n_parts,
        {on_device(halves, sizeof *halves * n_rows * STRIDE, stream), STRIDE, f16},
        {allocate(sizeof *out * n_rows * n_outputs), NULL, n_outputs}};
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

static void each_format_is_packed_dequantised_and_multiplied(void **state)
{
    for (int format = 0; format < N_FORMATS; format++) {
        CLEANUP(random_model_destroy) struct random_model model;
        struct device_matrix matrix =
            pack(make_tensor(&model, format), format == FORMAT_F32 ? FORMAT_BF16 : format, *state);
        assert_embeddings_exact(matrix, *state);
        if (format_is_quantised(format))
            assert_dequantised_to_nearest(matrix, *state);
        assert_gemv_exact(matrix, 1 + format % MATMUL_PARTS_MAX, 1 + format, *state);
        assert_int_equal(cudaFree(matrix.data), cudaSuccess);
    }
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
        cmocka_unit_test(each_format_is_packed_dequantised_and_multiplied),
        cmocka_unit_test(quantising_at_load_gives_quant_encodes_values),
    };
    return cmocka_run_group_tests(tests, make_stream, destroy_stream);
}
