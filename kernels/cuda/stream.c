#include "kernels/cuda/stream.h"

#include "base/alloc.h"

/* Up to here the GEMV is used. For q8_0 that is further, as cuBLAS needs the weights widened first.
 */
enum { GEMV_ROWS_MAX = 4, GEMV_ROWS_MAX_Q8 = 16 };

static int load_vector(const struct stream *stream, const struct placement *it, struct error *error)
{
    size_t size = it->tensor->n_columns * sizeof(float);
    CLEANUP(freep) float *values = xmalloc(size);
    tensor_read_row(it->tensor, 0, values);
    TRY_CUDA(cudaMemcpyAsync(it->vector, values, size, cudaMemcpyHostToDevice, stream->cuda));
    TRY_CUDA(cudaStreamSynchronize(stream->cuda));
    return 0;
}

static int load_matrix(const struct stream *stream, const struct placement *it, struct error *error)
{
    const struct tensor *tensor = it->tensor;
    size_t row_bytes = tensor->n_columns * format_size(tensor->format);
    int band = (int)(stream->plan->staging_bytes / row_bytes);
    for (int row = 0; row < tensor->n_rows; row += band) {
        int n = MIN(band, tensor->n_rows - row);
        TRY_CUDA(cudaMemcpyAsync(stream->plan->staging, tensor_row(tensor, row), n * row_bytes,
                                 cudaMemcpyHostToDevice, stream->cuda));
        TRY_CUDA(kernel_pack(stream->plan->staging, tensor->format, tensor->n_columns,
                             cuda_plan_rows(it->matrix, row, n), stream->cuda));
        TRY_CUDA(cudaStreamSynchronize(stream->cuda));
        tensor_release_rows(tensor, row, n);
    }
    return 0;
}

int stream_load_weights(const struct stream *stream, struct error *error)
{
    for (int i = 0; i < stream->plan->n_placements; i++) {
        const struct placement *it = &stream->plan->placements[i];
        TRY(it->vector ? load_vector(stream, it, error) : load_matrix(stream, it, error));
    }
    return 0;
}

/* cuBLAS is column-major, so it sees the weights transposed and computes the result transposed. */
static int gemm(const struct stream *stream, const struct product_args *args, const void *weights,
                int first_output, int n_outputs, int n_rows, struct error *error)
{
    static const float one = 1, zero = 0;
    cudaDataType type = args->in.f16 ? CUDA_R_16F : CUDA_R_16BF;
    int stride = args->matrix.stride;
    TRY_CUBLAS(cublasGemmEx(stream->cublas, CUBLAS_OP_T, CUBLAS_OP_N, n_outputs, n_rows, stride,
                            &one, weights, type, stride, args->in.data, type, args->in.stride,
                            &zero, args->out.data + first_output, CUDA_R_32F, args->out.stride,
                            CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    return 0;
}

static bool suits_gemv(const struct product_args *args, int n_rows)
{
    return n_rows <= (args->matrix.scales ? GEMV_ROWS_MAX_Q8 : GEMV_ROWS_MAX);
}

static int multiply(const struct stream *stream, const struct product_args *args, int n_rows,
                    struct error *error)
{
    struct device_matrix matrix = args->matrix;
    if (suits_gemv(args, n_rows))
        return device_check_cuda(kernel_gemv(args, n_rows, stream->cuda), "kernel_gemv", error);
    if (!matrix.scales)
        return gemm(stream, args, matrix.values, 0, matrix.n_rows, n_rows, error);

    int band = (int)(stream->plan->staging_bytes / (matrix.stride * sizeof(uint16_t)));
    band -= band > 8 ? band % 8 : 0; /* so that each band's results are aligned */
    for (int row = 0; row < matrix.n_rows; row += band) {
        int n = MIN(band, matrix.n_rows - row);
        TRY_CUDA(
            kernel_dequantise(cuda_plan_rows(matrix, row, n), stream->plan->staging, stream->cuda));
        TRY(gemm(stream, args, stream->plan->staging, row, n, n_rows, error));
    }
    return 0;
}

static int attend(const struct stream *stream, const struct attend_args *args,
                  const struct step_input *in, struct error *error)
{
    if (in->n_prefills)
        TRY_CUDA(kernel_prefill(args, in, stream->cuda));
    if (in->n_decodes)
        TRY_CUDA(kernel_decode(args, in, stream->cuda));
    return 0;
}

int stream_launch(const struct stream *stream, const struct launch *launch,
                  const struct step_input *in, const char **name, struct error *error)
{
    static const char *const names[N_LAUNCH_KINDS] = {
        [LAUNCH_EMBED] = "embed",   [LAUNCH_NORM] = "norm",     [LAUNCH_PRODUCT] = "gemm",
        [LAUNCH_GATE] = "gate",     [LAUNCH_ROPE] = "rope",     [LAUNCH_ATTEND] = "decode",
        [LAUNCH_SELECT] = "select", [LAUNCH_SAMPLE] = "sample",
    };
    int n_rows = launch->per_output ? in->n_outputs : in->n_rows;
    *name = n_rows ? names[launch->kind] : NULL;
    if (n_rows == 0)
        return 0;

    cudaError_t status = cudaSuccess;
    switch (launch->kind) {
    case LAUNCH_PRODUCT:
        *name = suits_gemv(&launch->product, n_rows) ? "gemv" : *name;
        return multiply(stream, &launch->product, n_rows, error);
    case LAUNCH_ATTEND:
        *name = in->n_prefills ? "prefill" : *name;
        return attend(stream, &launch->attend, in, error);
    case LAUNCH_EMBED:
        status = kernel_embed(&launch->embed, in, stream->cuda);
        break;
    case LAUNCH_NORM:
        status = kernel_norm(&launch->norm, n_rows, stream->cuda);
        break;
    case LAUNCH_GATE:
        status = kernel_gate(&launch->gate, n_rows, stream->cuda);
        break;
    case LAUNCH_ROPE:
        status = kernel_rope(&launch->rope, in, stream->cuda);
        break;
    case LAUNCH_SELECT:
        status = kernel_select(&launch->select, in, stream->cuda);
        break;
    default:
        status = kernel_sample(&launch->sample, in, stream->cuda);
        break;
    }
    return device_check_cuda(status, *name, error);
}
