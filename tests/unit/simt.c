/* The SIMT emulator: what its kernels compute, and the rules that its runtime enforces. */
#include "tests/support/unit.h"

#include <cublas_v2.h>
#include <pthread.h>

#include "common/base/macros.h"
#include "kernels/formats/format.h"
#include "tests/simt/samples.h"
#include "tests/simt/simt.h"

#define OK(call) assert_int_equal(call, 0)

static const dim3 ONE_BLOCK = {1, 1, 1};

struct rig {
    struct simt_settings settings;
    cudaStream_t stream;
    void *buffers[4];
    int n_buffers;
};

static int set_up(void **state)
{
    struct rig *rig = *state = test_calloc(1, sizeof *rig);
    rig->settings = simt_get_settings();
    return cudaStreamCreateWithFlags(&rig->stream, cudaStreamNonBlocking);
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    simt_set_settings(rig->settings);
    while (rig->n_buffers)
        OK(cudaFree(rig->buffers[--rig->n_buffers]));
    OK(cudaStreamDestroy(rig->stream));
    test_free(rig);
    return simt_get_counters().n_live_allocations != 0;
}

/* Device memory, with a copy of `bytes` if there are any. */
static void *put(struct rig *rig, const void *bytes, size_t size)
{
    void **buffer = &rig->buffers[rig->n_buffers++];
    OK(cudaMalloc(buffer, size));
    if (bytes)
        OK(cudaMemcpyAsync(*buffer, bytes, size, cudaMemcpyHostToDevice, rig->stream));
    return *buffer;
}

static void get(struct rig *rig, void *out, const void *buffer, size_t size)
{
    OK(cudaMemcpyAsync(out, buffer, size, cudaMemcpyDeviceToHost, rig->stream));
    OK(cudaStreamSynchronize(rig->stream));
}

static void use_order(const struct rig *rig, enum simt_order order)
{
    struct simt_settings settings = rig->settings;
    settings.order = order;
    simt_set_settings(settings);
}

/* The failed call has also left its error for the next launch to find. */
static void refused(cudaError_t error, cudaError_t expected)
{
    assert_int_equal(error, expected);
    cudaGetLastError();
}

static void every_thread_of_a_grid_runs_once(void **state)
{
    struct rig *rig = *state;
    unsigned long long *sum = put(rig, NULL, sizeof *sum);
    static const int shapes[][2] = {{1, 1}, {45, 45}, {512, 512}, {256, 70}};
    for (enum simt_order order = SIMT_FORWARD; order <= SIMT_SHUFFLED; order++) {
        use_order(rig, order);
        for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
            int n_threads = shapes[i][0], n_live = shapes[i][1];
            unsigned long long expected = 0, found;
            for (int thread = 0; thread < 12 * n_threads; thread++)
                expected += thread % n_threads < n_live ? thread : 0;
            OK(cudaMemsetAsync(sum, 0, sizeof *sum, rig->stream));
            OK(samples_count(rig->stream, (dim3){2, 3, 2}, n_threads, n_live, 1, sum));
            get(rig, &found, sum, sizeof found);
            assert_int_equal(found, expected);
        }
    }
}

static void shuffles_move_values_between_lanes(void **state)
{
    struct rig *rig = *state;
    double found[32][4], *out = put(rig, NULL, sizeof found);
    for (enum simt_order order = SIMT_FORWARD; order <= SIMT_SHUFFLED; order++) {
        use_order(rig, order);
        OK(samples_shuffle(rig->stream, out));
        get(rig, found, out, sizeof found);
        for (int lane = 0; lane < 32; lane++) {
            assert_true(found[lane][0] == 496 + 0x1p-35);
            assert_int_equal(found[lane][1], lane * (lane + 1) / 2);
            assert_int_equal(found[lane][2], lane / 8 * 8 + 3);
            assert_int_equal(found[lane][3], lane % 8 < 2 ? lane : lane - 2);
        }
    }
}

/* Small integers, whose products are exact in every format. */
static void fill(float *values, int n, uint64_t seed)
{
    for (int i = 0; i < n; i++)
        values[i] = (int)random_below(&seed, 31) - 15;
}

static void tensor_cores_multiply(void **state)
{
    struct rig *rig = *state;
    float a[256], b[256], c[2][256], *out = put(rig, NULL, sizeof c);
    fill(a, 256, 0);
    fill(b, 256, 1000);
    use_order(rig, SIMT_SHUFFLED);
    OK(samples_multiply(rig->stream, put(rig, a, sizeof a), put(rig, b, sizeof b), out));
    get(rig, c, out, sizeof c);
    for (int i = 0; i < 256; i++) {
        float plain = 0, transposed = 0;
        for (int k = 0; k < 16; k++) {
            plain += a[i / 16 * 16 + k] * b[k * 16 + i % 16];
            transposed += a[i / 16 * 16 + k] * b[i % 16 * 16 + k];
        }
        assert_true(c[0][i] == plain && c[1][i] == transposed);
    }
}

static void conversions_round_to_even(void **state)
{
    struct rig *rig = *state;
    enum { N = 3 << 16 };
    /* Every tie of either format is a multiple of 2^12; these are some, and their neighbours. */
    static float in[N], f16[N], bf16[N];
    uint64_t seed = 0;
    for (int i = 0; i < N; i++)
        in[i] = f32_from_bits((random_below(&seed, 1 << 20) << 12) + i % 3 - 1);
    float *halves = put(rig, NULL, sizeof f16), *brains = put(rig, NULL, sizeof bf16);
    OK(samples_round(rig->stream, put(rig, in, sizeof in), N, halves, brains));
    get(rig, f16, halves, sizeof f16);
    get(rig, bf16, brains, sizeof bf16);
    for (int i = 0; i < N; i++) {
        if (isnan(in[i])) {
            assert_true(isnan(f16[i]) && isnan(bf16[i]));
            continue;
        }
        assert_int_equal(f32_to_bits(f16[i]), f32_to_bits(f16_to_f32(f16_from_f32(in[i]))));
        double unit = ldexp(1, MAX(ilogbf(in[i]), -126) - 7);
        assert_true(bf16[i] == (isinf(in[i]) ? in[i] : (float)(rint(in[i] / unit) * unit)));
    }
}

static void fresh_memory_holds_nan(void **state)
{
    struct rig *rig = *state;
    float found, *out = put(rig, NULL, sizeof *out);
    get(rig, &found, out, sizeof found);
    assert_true(isnan(found));
    OK(cudaMemsetAsync(out, 0, sizeof *out, rig->stream));
    OK(samples_peek(rig->stream, 20, out));
    get(rig, &found, out, sizeof found);
    assert_true(isnan(found));
}

static void launches_have_a_consumer_cards_limits(void **state)
{
    struct rig *rig = *state;
    void *out = put(rig, NULL, 8);
    OK(samples_peek(rig->stream, 48 << 10, out));
    refused(samples_peek(rig->stream, (48 << 10) + 4, out), cudaErrorInvalidValue);
    refused(samples_allow_peek((99 << 10) + 4), cudaErrorInvalidValue);
    OK(samples_allow_peek(99 << 10));
    OK(samples_peek(rig->stream, 99 << 10, out));
    refused(samples_count(rig->stream, ONE_BLOCK, 1025, 1, 1, out), cudaErrorInvalidConfiguration);
    refused(samples_count(rig->stream, (dim3){0, 1, 1}, 1, 1, 1, out),
            cudaErrorInvalidConfiguration);
    refused(samples_count(rig->stream, (dim3){1, 65536, 1}, 1, 1, 1, out),
            cudaErrorInvalidConfiguration);
}

static void work_waits_for_a_synchronise(void **state)
{
    struct rig *rig = *state;
    int pageable = 1, found[2] = {0}, *pinned;
    OK(cudaMallocHost((void **)&pinned, sizeof *pinned));
    cudaEvent_t event;
    OK(cudaEventCreate(&event));

    *pinned = 1;
    int *staged = put(rig, &pageable, sizeof(int)), *direct = put(rig, pinned, sizeof(int));
    OK(cudaMemcpyAsync(&found[0], staged, sizeof(int), cudaMemcpyDeviceToHost, rig->stream));
    OK(cudaEventRecord(event, rig->stream));
    pageable = *pinned = 2;
    float ms;
    assert_int_equal(found[0], 0);
    refused(cudaEventElapsedTime(&ms, event, event), cudaErrorNotReady);

    get(rig, &found[1], direct, sizeof(int));
    assert_int_equal(found[0], 1);
    assert_int_equal(found[1], 2);
    OK(cudaEventElapsedTime(&ms, event, event));
    OK(cudaEventDestroy(event));
    OK(cudaFreeHost(pinned));
}

static void copies_stay_within_allocations(void **state)
{
    struct rig *rig = *state;
    char host[16] = {0}, *device = put(rig, NULL, 15);
    cudaStream_t stream = rig->stream;
    refused(cudaMemcpyAsync(device, host, 16, cudaMemcpyHostToDevice, stream),
            cudaErrorInvalidValue);
    refused(cudaMemcpyAsync(device, host, 8, cudaMemcpyDeviceToHost, stream),
            cudaErrorInvalidValue);
    refused(cudaMemsetAsync(device + 8, 0, 8, stream), cudaErrorInvalidValue);
    refused(cudaFree(device + 8), cudaErrorInvalidValue);

    size_t available, total;
    void *more;
    OK(cudaMemGetInfo(&available, &total));
    assert_int_equal(total - available, 256);
    assert_int_equal(cudaMalloc(&more, available + 1), cudaErrorMemoryAllocation);
    assert_int_equal(cudaGetLastError(), cudaErrorMemoryAllocation);
    OK(cudaGetLastError());
}

static void graphs_freeze_arguments_but_not_memory(void **state)
{
    struct rig *rig = *state;
    unsigned long long *pinned, *sum = put(rig, NULL, sizeof *sum);
    OK(cudaMallocHost((void **)&pinned, sizeof *pinned));
    struct simt_counters before = simt_get_counters();
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    OK(cudaStreamBeginCapture(rig->stream, cudaStreamCaptureModeThreadLocal));
    OK(cudaMemcpyAsync(sum, pinned, sizeof *sum, cudaMemcpyHostToDevice, rig->stream));
    OK(samples_count(rig->stream, ONE_BLOCK, 2, 2, 5, sum));
    OK(cudaStreamEndCapture(rig->stream, &graph));
    OK(cudaGraphInstantiate(&replay, graph, 0));
    OK(cudaGraphDestroy(graph));

    for (int i = 0; i < 2; i++) {
        *pinned = i;
        OK(cudaGraphLaunch(replay, rig->stream));
        OK(samples_count(rig->stream, ONE_BLOCK, 2, 2, 100, sum));
        get(rig, pinned, sum, sizeof *sum);
        assert_int_equal(*pinned, i + 5 + 100);
    }
    struct simt_counters after = simt_get_counters();
    assert_int_equal(after.n_launches - before.n_launches, 2);
    assert_int_equal(after.n_graph_launches - before.n_graph_launches, 2);
    assert_int_equal(after.n_uploads - before.n_uploads, 2);
    assert_int_equal(after.n_synchronisations - before.n_synchronisations, 2);
    assert_int_equal(after.n_allocations, before.n_allocations);
    OK(cudaGraphExecDestroy(replay));
    OK(cudaFreeHost(pinned));
}

static void a_capture_forbids_allocating_and_waiting(void **state)
{
    struct rig *rig = *state;
    for (int allocate = 0; allocate < 2; allocate++) {
        void *memory;
        cudaGraph_t graph;
        OK(cudaStreamBeginCapture(rig->stream, cudaStreamCaptureModeThreadLocal));
        refused(allocate ? cudaMalloc(&memory, 1) : cudaStreamSynchronize(rig->stream),
                cudaErrorStreamCaptureUnsupported);
        refused(cudaStreamEndCapture(rig->stream, &graph), cudaErrorStreamCaptureInvalidated);
        assert_null(graph);
    }
}

/* Returns its argument if all went well. */
static void *work_alone(void *argument)
{
    cudaStream_t stream = NULL;
    unsigned long long *sum = NULL, found = 0;
    bool failed = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    for (int i = 0; i < 20 && !failed; i++)
        failed = cudaMalloc((void **)&sum, sizeof *sum) ||
                 cudaMemsetAsync(sum, 0, sizeof *sum, stream) ||
                 samples_count(stream, ONE_BLOCK, 64, 64, 1, sum) ||
                 cudaMemcpyAsync(&found, sum, sizeof found, cudaMemcpyDeviceToHost, stream) ||
                 cudaStreamSynchronize(stream) || cudaFree(sum) || found != 63 * 64 / 2;
    return cudaStreamDestroy(stream) || failed ? NULL : argument;
}

static void other_threads_work_during_a_capture(void **state)
{
    struct rig *rig = *state;
    pthread_t threads[2];
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(rig->stream, cudaStreamCaptureModeThreadLocal));
    for (int i = 0; i < 2; i++)
        OK(pthread_create(&threads[i], NULL, work_alone, rig));
    for (int i = 0; i < 2; i++) {
        void *result;
        OK(pthread_join(threads[i], &result));
        assert_non_null(result);
    }
    OK(cudaStreamEndCapture(rig->stream, &graph));
    OK(cudaGraphDestroy(graph));
}

static void cublas_multiplies_by_columns(void **state)
{
    struct rig *rig = *state;
    enum { M = 3, N = 5, K = 11, LD = 12, SIZE = LD * LD };
    float values[2 * SIZE], c[SIZE], alpha = 2, beta = 0;
    uint16_t halves[2 * SIZE], *a = put(rig, NULL, sizeof halves);
    float *out = put(rig, NULL, sizeof c);
    fill(values, 2 * SIZE, 0);
    cublasHandle_t blas;
    OK(cublasCreate(&blas));
    OK(cublasSetStream(blas, rig->stream));

    for (int variant = 0; variant < 8; variant++) {
        bool turn_a = variant & 1, turn_b = variant & 2, brain = variant & 4;
        cudaDataType type = brain ? CUDA_R_16BF : CUDA_R_16F;
        for (int i = 0; i < 2 * SIZE; i++)
            halves[i] = brain ? f32_to_bits(values[i]) >> 16 : f16_from_f32(values[i]);
        OK(cudaMemcpyAsync(a, halves, sizeof halves, cudaMemcpyHostToDevice, rig->stream));
        OK(cublasGemmEx(blas, turn_a ? CUBLAS_OP_T : CUBLAS_OP_N,
                        turn_b ? CUBLAS_OP_T : CUBLAS_OP_N, M, N, K, &alpha, a, type, LD, a + SIZE,
                        type, LD, &beta, out, CUDA_R_32F, LD, CUBLAS_COMPUTE_32F,
                        CUBLAS_GEMM_DEFAULT));
        get(rig, c, out, sizeof c);
        for (int at = 0; at < SIZE; at++) {
            int i = at % LD, j = at / LD;
            float sum = 0;
            for (int k = 0; k < K; k++)
                sum += values[turn_a ? i * LD + k : k * LD + i] *
                       values[SIZE + (turn_b ? k * LD + j : j * LD + k)];
            assert_true(i < M && j < N ? c[at] == alpha * sum : isnan(c[at]));
        }
    }
    OK(cublasDestroy(blas));
}

static cublasStatus_t square(cublasHandle_t blas, char *memory, cudaDataType b_type, int lda)
{
    float one = 1;
    return cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, 4, 4, 8, &one, memory, CUDA_R_16BF, lda,
                        memory, b_type, 8, &one, memory + 64, CUDA_R_32F, 4, CUBLAS_COMPUTE_32F,
                        CUBLAS_GEMM_DEFAULT);
}

static void cublas_enforces_its_rules(void **state)
{
    struct rig *rig = *state;
    char *memory = put(rig, NULL, 128), *workspace = put(rig, NULL, 1024);
    cublasHandle_t blas;
    OK(cublasCreate(&blas));
    OK(cublasSetWorkspace(blas, workspace, 1024));
    OK(cublasSetStream(blas, rig->stream));
    assert_int_equal(square(blas, memory, CUDA_R_16F, 8), CUBLAS_STATUS_NOT_SUPPORTED);
    assert_int_equal(square(blas, memory, CUDA_R_16BF, 7), CUBLAS_STATUS_INVALID_VALUE);
    assert_int_equal(square(blas, memory + 4, CUDA_R_16BF, 8), CUBLAS_STATUS_INVALID_VALUE);
    assert_int_equal(cublasSetWorkspace(blas, workspace + 16, 16), CUBLAS_STATUS_INVALID_VALUE);

    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(rig->stream, cudaStreamCaptureModeThreadLocal));
    assert_int_equal(square(blas, memory, CUDA_R_16BF, 8), CUBLAS_STATUS_ALLOC_FAILED);
    OK(cublasSetWorkspace(blas, workspace, 1024));
    OK(square(blas, memory, CUDA_R_16BF, 8));
    OK(cudaStreamEndCapture(rig->stream, &graph));
    OK(cudaGraphDestroy(graph));
    OK(cublasDestroy(blas));
}

static void the_machine_is_as_it_was_set(void **state)
{
    struct rig *rig = *state;
    struct simt_settings settings = rig->settings;
    settings.n_devices = 2;
    settings.capability = 120;
    simt_set_settings(settings);
    struct cudaDeviceProp gpu;
    OK(cudaGetDeviceProperties(&gpu, 1));
    assert_true(gpu.major == 12 && gpu.minor == 0 && gpu.multiProcessorCount == settings.n_sms);
    refused(cudaSetDevice(2), cudaErrorInvalidDevice);
    OK(cudaSetDevice(1));
    refused(samples_shuffle(rig->stream, NULL), cudaErrorInvalidResourceHandle);
    OK(cudaSetDevice(0));

    settings.driver_version = 0;
    simt_set_settings(settings);
    int count = -7;
    assert_int_equal(cudaGetDeviceCount(&count), 35);
    assert_int_equal(count, -7);
}

static void an_injected_error_sticks(void **state)
{
    struct rig *rig = *state;
    struct simt_settings settings = rig->settings;
    settings.fail_after = 1;
    simt_set_settings(settings);
    OK(cudaStreamSynchronize(rig->stream));
    refused(cudaStreamSynchronize(rig->stream), cudaErrorIllegalAddress);
    refused(samples_shuffle(rig->stream, NULL), cudaErrorIllegalAddress);
    assert_int_equal(cudaGetLastError(), cudaErrorIllegalAddress);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_thread_of_a_grid_runs_once),
        TEST(shuffles_move_values_between_lanes),
        TEST(tensor_cores_multiply),
        TEST(conversions_round_to_even),
        TEST(fresh_memory_holds_nan),
        TEST(launches_have_a_consumer_cards_limits),
        TEST(work_waits_for_a_synchronise),
        TEST(copies_stay_within_allocations),
        TEST(graphs_freeze_arguments_but_not_memory),
        TEST(a_capture_forbids_allocating_and_waiting),
        TEST(other_threads_work_during_a_capture),
        TEST(cublas_multiplies_by_columns),
        TEST(cublas_enforces_its_rules),
        TEST(the_machine_is_as_it_was_set),
        TEST(an_injected_error_sticks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
