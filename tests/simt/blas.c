/* The emulated cuBLAS: column-major GEMM of bf16 or f16 matrices, with f32 sums and output. */
#include <cublas_v2.h>

#include "kernels/formats/format.h"
#include "tests/simt/dot.h"
#include "tests/simt/gpu.h"
#include "tests/simt/memory.h"
#include "tests/simt/stream.h"

enum { WORKSPACE_ALIGNMENT = 256 };

struct cublasContext {
    cudaStream_t stream;
    bool has_workspace;
};

/* A or B, as lines of k values: the rows of op(A), or the columns of op(B). */
struct operand {
    const uint16_t *values;
    size_t line_stride, value_stride;
};

struct gemm {
    struct operand a, b;
    float *c;
    int m, n, k, ldc;
    float alpha, beta;
    cudaDataType type;
};

#define REFUSE(status, ...) (simt_gpu_refuse(cudaSuccess, __VA_ARGS__), (status))

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    SIMT_LOCK();
    if (simt_gpu_check() || simt_stream_forbid_capture("cublasCreate"))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = simt_gpu_allocate(sizeof **handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    SIMT_LOCK();
    if (!handle || simt_stream_forbid_capture("cublasDestroy"))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    simt_stream_run_all();
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId)
{
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = (struct cublasContext){.stream = streamId, .has_workspace = false};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes)
{
    SIMT_LOCK();
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if ((uintptr_t)workspace % WORKSPACE_ALIGNMENT)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "cublasSetWorkspace: misaligned workspace");
    if (simt_memory_check(workspace, workspaceSizeInBytes, simt_gpu_device(), "the workspace"))
        return CUBLAS_STATUS_INVALID_VALUE;
    handle->has_workspace = true;
    return CUBLAS_STATUS_SUCCESS;
}

static void read_line(const struct gemm *gemm, const struct operand *from, int line, float *out)
{
    for (int i = 0; i < gemm->k; i++) {
        uint16_t half = from->values[line * from->line_stride + i * from->value_stride];
        out[i] = gemm->type == CUDA_R_16BF ? bf16_to_f32(half) : f16_to_f32(half);
    }
}

static void run_gemm(const void *arguments)
{
    const struct gemm *gemm = arguments;
    size_t width = ROUND_UP(gemm->k, 8);
    CLEANUP(freep) float *row = simt_gpu_allocate(width * sizeof *row);
    CLEANUP(freep) float *columns = simt_gpu_allocate(gemm->n * width * sizeof *columns);
    for (int j = 0; j < gemm->n; j++)
        read_line(gemm, &gemm->b, j, columns + j * width);

    for (int i = 0; i < gemm->m; i++) {
        read_line(gemm, &gemm->a, i, row);
        for (int j = 0; j < gemm->n; j++) {
            float *c = &gemm->c[(size_t)j * gemm->ldc + i];
            /* With a beta of zero, C is not read, and may hold NaN. */
            float kept = gemm->beta != 0 ? gemm->beta * *c : 0;
            *c = gemm->alpha * simt_dot(row, columns + j * width, width) + kept;
        }
    }
}

static bool check_matrix(const char *name, const void *start, size_t value_size, int n_rows,
                         int n_columns, int ld)
{
    if (ld < MAX(n_rows, 1))
        return REFUSE(false, "%s: a leading dimension of %d for %d rows", name, ld, n_rows);
    if ((uintptr_t)start % value_size)
        return REFUSE(false, "%s: misaligned", name);
    size_t n_values = n_rows && n_columns ? (size_t)(n_columns - 1) * ld + n_rows : 0;
    return !simt_memory_check(start, n_values * value_size, simt_gpu_device(), name);
}

static bool set_operand(struct operand *operand, const char *name, const void *values, int ld,
                        int n_lines, int k, bool lines_are_columns)
{
    *operand =
        lines_are_columns ? (struct operand){values, ld, 1} : (struct operand){values, 1, ld};
    return check_matrix(name, values, sizeof(uint16_t), lines_are_columns ? k : n_lines,
                        lines_are_columns ? n_lines : k, ld);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo)
{
    SIMT_LOCK();
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (simt_stream_check_current(handle->stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    if ((Atype != CUDA_R_16BF && Atype != CUDA_R_16F) || Btype != Atype || Ctype != CUDA_R_32F ||
        computeType != CUBLAS_COMPUTE_32F)
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED,
                      "cublasGemmEx: A and B must both be bf16 or both f16, and the rest f32");
    if (m < 0 || n < 0 || k < 0 || transa > CUBLAS_OP_C || transb > CUBLAS_OP_C)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "cublasGemmEx: a bad size or operation");
    if (!alpha || !beta || simt_memory_is_device(alpha) || simt_memory_is_device(beta))
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "cublasGemmEx: alpha and beta are the host's");

    struct gemm gemm = {.c = C, .m = m, .n = n, .k = k, .ldc = ldc, .type = Atype};
    gemm.alpha = *(const float *)alpha;
    gemm.beta = *(const float *)beta;
    if (!set_operand(&gemm.a, "cublasGemmEx's A", A, lda, m, k, transa != CUBLAS_OP_N) ||
        !set_operand(&gemm.b, "cublasGemmEx's B", B, ldb, n, k, transb == CUBLAS_OP_N) ||
        !check_matrix("cublasGemmEx's C", C, sizeof(float), m, n, ldc))
        return CUBLAS_STATUS_INVALID_VALUE;

    /* Without a workspace, the real cuBLAS may put an allocation into the graph. */
    bool capturing = simt_stream_is_capturing(handle->stream);
    if (capturing && !handle->has_workspace)
        return REFUSE(CUBLAS_STATUS_ALLOC_FAILED,
                      "cublasGemmEx: a capture needs a workspace, set after the stream");
    if (capturing && simt_gpu.settings.gemm_breaks_capture) {
        simt_stream_invalidate_capture(handle->stream, "cublasGemmEx");
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    /* The real cuBLAS has many kernels. This has one for each type and power of two of `n`. */
    simt_gpu_load_kernel(Atype * 32 + __builtin_clz(n | 1));
    *(struct gemm *)simt_stream_add(handle->stream, SIMT_KERNEL, run_gemm, sizeof gemm) = gemm;
    simt_gpu.counters.n_gemms += !capturing;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    static const char *const texts[] = {
        [CUBLAS_STATUS_SUCCESS] = "success",
        [CUBLAS_STATUS_NOT_INITIALIZED] = "not initialised",
        [CUBLAS_STATUS_ALLOC_FAILED] = "allocation failed",
        [CUBLAS_STATUS_INVALID_VALUE] = "invalid value",
        [CUBLAS_STATUS_EXECUTION_FAILED] = "execution failed",
        [CUBLAS_STATUS_NOT_SUPPORTED] = "not supported",
    };
    return status < ARRAY_SIZE(texts) && texts[status] ? texts[status] : "unknown status";
}
