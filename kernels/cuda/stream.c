#include "kernels/cuda/stream.h"

/* The most rows for the GEMV. It takes more where cuBLAS would need the weights dequantised. */
enum { GEMV_ROWS_MAX = GEMV_ROWS, GEMV_ROWS_MAX_QUANTISED = 4 * GEMV_ROWS };

/* The rows that fit in the staging buffer: whole panels, and no more than grid.y can count. */
static int chunk_rows(const struct stream *stream, size_t row_bytes)
{
    return (int)MIN(stream->plan->staging_bytes / row_bytes / TILE_ROWS, UINT16_MAX) * TILE_ROWS;
}

/* cuBLAS is column-major, so it sees the weights transposed and computes the result transposed. */
static int gemm(const struct stream *stream, const struct matmul_args *args, const void *weights,
                int first_output, int n_outputs, int n_rows, struct error *error)
{
    static const float one = 1, zero = 0;
    cudaDataType type = args->in.f16 ? CUDA_R_16F : CUDA_R_16BF;
    int stride = args->in.stride;
    TRY_CUBLAS(cublasGemmEx(stream->cublas, CUBLAS_OP_T, CUBLAS_OP_N, n_outputs, n_rows, stride,
                            &one, weights, type, stride, args->in.data, type, stride, &zero,
                            args->out.data + first_output, CUDA_R_32F, args->out.stride,
                            CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    return 0;
}

/* cuBLAS takes only floats, so a quantised matrix is dequantised a chunk at a time. */
static int gemm_part(const struct stream *stream, const struct matmul_args *args,
                     struct device_matrix part, int first_output, int n_rows, struct error *error)
{
    if (!format_is_quantised(part.format))
        return gemm(stream, args, part.data, first_output, part.n_rows, n_rows, error);
    int chunk = chunk_rows(stream, part.stride * sizeof(uint16_t));
    for (int row = 0; row < part.n_rows; row += chunk) {
        int n = MIN(chunk, part.n_rows - row);
        TRY_CUDA(kernel_dequantise(layout_rows(part, row, n), stream->plan->staging, stream->cuda));
        TRY(gemm(stream, args, stream->plan->staging, first_output + row, n, n_rows, error));
    }
    return 0;
}

static bool suits_gemv(const struct matmul_args *args, int n_rows)
{
    bool quantised = false;
    for (int i = 0; i < args->n_parts; i++)
        quantised |= format_is_quantised(args->parts[i].format);
    return n_rows <= (quantised ? GEMV_ROWS_MAX_QUANTISED : GEMV_ROWS_MAX);
}

static int matmul(const struct stream *stream, const struct matmul_args *args, int n_rows,
                  struct error *error)
{
    if (suits_gemv(args, n_rows))
        return device_check_cuda(kernel_gemv(args, n_rows, stream->cuda), "kernel_gemv", error);
    for (int i = 0, first = 0; i < args->n_parts; first += args->parts[i++].n_rows)
        TRY(gemm_part(stream, args, args->parts[i], first, n_rows, error));
    return 0;
}

/* For a profile, which times each format by itself. */
static const char *matmul_name(const struct matmul_args *args, int n_rows)
{
    enum { MIXED = N_FORMATS };
    static const char *const names[][2] = {
        [FORMAT_F16] = {"gemm", "gemv"},
        [FORMAT_BF16] = {"gemm", "gemv"},
        [FORMAT_Q8_0] = {"gemm q8_0", "gemv q8_0"},
        [FORMAT_Q4_0] = {"gemm q4_0", "gemv q4_0"},
        [FORMAT_Q5_0] = {"gemm q5_0", "gemv q5_0"},
        [FORMAT_Q5_1] = {"gemm q5_1", "gemv q5_1"},
        [FORMAT_Q4_K] = {"gemm q4_k", "gemv q4_k"},
        [FORMAT_Q5_K] = {"gemm q5_k", "gemv q5_k"},
        [FORMAT_Q6_K] = {"gemm q6_k", "gemv q6_k"},
        [MIXED] = {"gemm mixed", "gemv mixed"},
    };
    int format = args->parts[0].format;
    for (int i = 1; i < args->n_parts; i++)
        if (args->parts[i].format != args->parts[0].format)
            format = MIXED;
    return names[format][suits_gemv(args, n_rows)];
}

int stream_launch(const struct stream *stream, const struct launch *launch,
                  const struct step_input *in, const char **name, struct error *error)
{
    static const char *const names[N_LAUNCH_KINDS] = {
        [LAUNCH_EMBED] = "embed",
        [LAUNCH_ROPE_TABLE] = "rope table",
        [LAUNCH_NORM] = "norm",
        [LAUNCH_MATMUL] = "gemm",
        [LAUNCH_ELEMENTWISE] = "elementwise",
        [LAUNCH_HEADS] = "heads",
        [LAUNCH_ATTENTION] = "decode",
    };
    int n_rows = launch->per_output ? in->n_outputs : in->n_rows;
    *name = n_rows ? names[launch->kind] : NULL;
    if (n_rows == 0)
        return 0;

    cudaError_t status = cudaSuccess;
    switch (launch->kind) {
    case LAUNCH_MATMUL:
        *name = matmul_name(&launch->matmul, n_rows);
        return matmul(stream, &launch->matmul, n_rows, error);
    case LAUNCH_ATTENTION:
        *name = in->prefill.n_items ? "prefill" : *name;
        status = kernel_attention(&launch->attention, in, stream->cuda);
        break;
    case LAUNCH_EMBED:
        status = kernel_embed(&launch->embed, in, stream->cuda);
        break;
    case LAUNCH_NORM:
        status = kernel_norm(&launch->norm, n_rows, stream->cuda);
        break;
    case LAUNCH_ROPE_TABLE:
        status = kernel_rope_table(&launch->rope_table, in, stream->cuda);
        break;
    case LAUNCH_ELEMENTWISE:
        status = kernel_elementwise(&launch->elementwise, in, n_rows, stream->cuda);
        break;
    case LAUNCH_HEADS:
        status = kernel_heads(&launch->heads, in, stream->cuda);
        break;
    case N_LAUNCH_KINDS:
        break;
    }
    return device_check_cuda(status, *name, error);
}
