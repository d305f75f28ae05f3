#include "kernels/cuda/stream.h"

/* cuBLAS is column-major, so it sees the weights transposed and computes the result transposed. */
static int gemm(const struct stream *stream, const struct matmul_args *args,
                struct device_matrix part, int first_output, int n_rows, struct error *error)
{
    static const float one = 1, zero = 0;
    cudaDataType type = args->in.f16 ? CUDA_R_16F : CUDA_R_16BF;
    int stride = args->in.stride;
    TRY_CUBLAS(cublasGemmEx(stream->cublas, CUBLAS_OP_T, CUBLAS_OP_N, part.n_rows, n_rows, stride,
                            &one, part.data, type, stride, args->in.data, type, stride, &zero,
                            args->out.data + first_output, CUDA_R_32F, args->out.stride,
                            CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    return 0;
}

static bool suits_gemv(const struct matmul_args *args, int n_rows)
{
    return n_rows <= GEMV_ROWS || args->batch_invariant;
}

static int matmul(const struct stream *stream, const struct matmul_args *args, int n_rows,
                  struct error *error)
{
    if (format_is_quantised(args->parts[0].format)) {
        TRY_CUDA(kernel_matmul(args, n_rows, stream->gpu, stream->cuda));
    } else if (suits_gemv(args, n_rows)) {
        TRY_CUDA(kernel_gemv(args, n_rows, stream->cuda));
    } else {
        for (int i = 0, first = 0; i < args->n_parts; first += args->parts[i++].n_rows)
            TRY(gemm(stream, args, args->parts[i], first, n_rows, error));
    }
    return 0;
}

/* cuBLAS would need the chunks on the host, so float experts take the GEMV at any batch size. */
static int grouped_matmul(const struct stream *stream, const struct grouped_args *args, int n_rows,
                          struct error *error)
{
    struct expert_chunking chunking = expert_chunking_for(&args->pairs, n_rows);
    struct matmul_args grouped = args->matmul;
    grouped.batch_invariant = true;
    grouped.chunks = args->pairs.chunks;
    grouped.n_chunks = chunking.n_chunks;
    return matmul(stream, &grouped, chunking.chunk_rows, error);
}

/* For a profile, which times each format by itself. */
static const char *matmul_name(const struct matmul_args *args, int n_rows)
{
#define ENTRY(id, name) [FORMAT_##id] = "matmul " name,
    static const char *const names[N_FORMATS] = {FORMAT_NAMES(ENTRY)};
#undef ENTRY
    enum format format = args->parts[0].format;
    if (!format_is_quantised(format))
        return suits_gemv(args, n_rows) ? "gemv" : "gemm";
    for (int i = 1; i < args->n_parts; i++)
        if (args->parts[i].format != format)
            return "matmul mixed";
    return names[format];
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
        [LAUNCH_CONV] = "convolution",
        [LAUNCH_DELTA] = "delta rule",
        [LAUNCH_ROUTE] = "route",
        [LAUNCH_SORT_PAIRS] = "experts sort",
        [LAUNCH_GATHER_PAIRS] = "experts gather",
        [LAUNCH_GROUPED_MATMUL] = "experts matmul",
        [LAUNCH_GATE_PAIRS] = "experts gate",
        [LAUNCH_COMBINE_PAIRS] = "experts combine",
    };
    int n_rows = launch->per_output ? in->n_outputs : in->n_rows;
    bool has_state = launch->kind == LAUNCH_CONV || launch->kind == LAUNCH_DELTA;
    *name = (has_state ? in->n_seqs : n_rows) > 0 ? names[launch->kind] : NULL;
    if (!*name)
        return 0;

    cudaError_t status = cudaSuccess;
    switch (launch->kind) {
    case LAUNCH_MATMUL:
        *name = matmul_name(&launch->matmul, n_rows);
        return matmul(stream, &launch->matmul, n_rows, error);
    case LAUNCH_ATTENTION:
        *name = in->full.prefill.n_items + in->sliding.prefill.n_items ? "prefill" : *name;
        status = kernel_attention(&launch->attention, in, stream->cuda);
        break;
    case LAUNCH_ROUTE:
        status = kernel_route(&launch->route, n_rows, stream->cuda);
        break;
    case LAUNCH_SORT_PAIRS:
        status = kernel_sort_pairs(&launch->experts.pairs, in, n_rows, stream->cuda);
        break;
    case LAUNCH_GATHER_PAIRS:
        status = kernel_gather_pairs(&launch->experts, n_rows, stream->cuda);
        break;
    case LAUNCH_GROUPED_MATMUL:
        return grouped_matmul(stream, &launch->grouped, n_rows, error);
    case LAUNCH_GATE_PAIRS:
        status = kernel_gate_pairs(&launch->experts, n_rows, stream->cuda);
        break;
    case LAUNCH_COMBINE_PAIRS:
        status = kernel_combine_pairs(&launch->experts, n_rows, stream->cuda);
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
    case LAUNCH_CONV:
        status = kernel_conv(&launch->conv, in, stream->cuda);
        break;
    case LAUNCH_DELTA:
        status = kernel_delta(&launch->delta, in, stream->cuda);
        break;
    case N_LAUNCH_KINDS:
        break;
    }
    return device_check_cuda(status, *name, error);
}
