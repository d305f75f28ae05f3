/* The CUDA back end's pages, under the SIMT emulator: within the GPU, and to and from the host. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common/base/alloc.h"
#include "kernels/backend.h"
#include "libkv/selftest/test_model.h"
#include "tests/simt/simt.h"
#include "tests/support/unit.h"

enum { N_THREADS = 3, N_OWN_PAGES = 4, N_PAGES = N_OWN_PAGES + N_THREADS, N_PROMPT = 18 };

/* On the second GPU, so that a thread which forgets cudaSetDevice() fails. */
static const struct backend_config config = {.max_tokens = N_PROMPT,
                                             .max_seqs = 1,
                                             .max_outputs = 1,
                                             .context = 2 * PAGE_TOKENS,
                                             .n_pages = N_PAGES,
                                             .device = 1};

struct fixture {
    struct test_model test_model;
    struct backend *backend;
    size_t page_bytes;
    atomic_int n_started;
    atomic_bool stop;
};

static struct backend *open_backend(const struct fixture *fixture)
{
    struct backend *backend = NULL;
    struct error error;
    assert_int_equal(backend_cuda.open(&fixture->test_model.program, &config, &backend, &error), 0);
    return backend;
}

static int set_up(void **state)
{
    struct simt_settings settings = simt_get_settings();
    settings.n_devices = 2;
    settings.fail_after = -1;
    simt_set_settings(settings);
    struct fixture *fixture = *state = xcalloc(1, sizeof *fixture);
    test_model_init(
        &fixture->test_model,
        (struct test_model_shape){TEST_MODEL_ATTENTION, 2, 16, 32, .attention = {1, 1, 64, 0}},
        FORMAT_F16);
    fixture->page_bytes =
        backend_cuda.measure(&fixture->test_model.program, &config).layout.page_bytes;
    fixture->backend = open_backend(fixture);
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    backend_close(fixture->backend);
    test_model_destroy(&fixture->test_model);
    free(fixture);
    return simt_get_counters().n_live_allocations != 0;
}

static int step(struct backend *backend, int position, int n, const int32_t *block_table,
                struct sampled_token *sampled, struct error *error)
{
    int32_t tokens[N_PROMPT];
    for (int i = 0; i < n; i++)
        tokens[i] = (position + i) * 7 % 13;
    struct batch_seq seq = {0, n, position, .block_tables = {block_table}};
    struct batch_output output = {n - 1, .sampling = {.repeat_penalty = 1, .logprobs = true}};
    backend_cuda.submit(backend, &(struct batch){tokens, &seq, &output, n, 1, 1});
    return backend_cuda.collect(backend, sampled, error);
}

static float logprob_after(struct backend *backend, int position, int n, const int32_t *block_table)
{
    struct sampled_token sampled;
    struct error error;
    assert_int_equal(step(backend, position, n, block_table, &sampled, &error), 0);
    assert_true(sampled.token >= 0);
    return sampled.logprob;
}

static void a_sequence_goes_on_from_copies_of_its_pages(void **state)
{
    struct fixture *fixture = *state;
    static const int32_t block_table[] = {0, 1}, copies[] = {3, 2};
    CLEANUP(backend_closep) struct backend *other = open_backend(fixture);
    CLEANUP(freep) char *bytes = xmalloc(fixture->page_bytes);
    logprob_after(fixture->backend, 0, N_PROMPT, block_table);
    for (int i = 0; i < 2; i++) {
        backend_cuda.copy_page(fixture->backend, block_table[i], copies[i]);
        assert_true(backend_cuda.read_page(fixture->backend, copies[i], bytes));
        assert_true(backend_cuda.write_page(other, block_table[i], bytes));
    }
    float expected = logprob_after(fixture->backend, N_PROMPT, 1, block_table);
    assert_true(logprob_after(fixture->backend, N_PROMPT, 1, copies) == expected);
    assert_true(logprob_after(other, N_PROMPT, 1, block_table) == expected);
}

/* Returns its argument if every page came back as it went. */
static void *move_pages(void *argument)
{
    struct fixture *fixture = argument;
    int page = N_OWN_PAGES + fixture->n_started++;
    CLEANUP(freep) char *sent = xmalloc(fixture->page_bytes);
    CLEANUP(freep) char *found = xmalloc(fixture->page_bytes);
    for (int i = 0; i < 20 || !fixture->stop; i++) {
        memset(sent, i * N_PAGES + page, fixture->page_bytes);
        if (!backend_cuda.write_page(fixture->backend, page, sent) ||
            !backend_cuda.read_page(fixture->backend, page, found) ||
            memcmp(sent, found, fixture->page_bytes) != 0)
            return NULL;
    }
    return fixture;
}

static void start_threads(struct fixture *fixture, pthread_t *threads)
{
    for (int i = 0; i < N_THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, move_pages, fixture), 0);
}

static void stop_threads(struct fixture *fixture, const pthread_t *threads)
{
    fixture->stop = true;
    for (int i = 0; i < N_THREADS; i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
}

static void more_threads_than_channels_move_pages_beside_steps(void **state)
{
    struct fixture *fixture = *state;
    static const int32_t block_table[] = {0, 1};
    pthread_t threads[N_THREADS];
    float expected = logprob_after(fixture->backend, 0, 1, block_table);
    start_threads(fixture, threads);
    for (int i = 0; i < 5; i++)
        assert_true(logprob_after(fixture->backend, 0, 1, block_table) == expected);
    backend_close(open_backend(fixture));
    stop_threads(fixture, threads);
}

static void transfers_invalidate_no_capture_and_allocate_nothing(void **state)
{
    pthread_t threads[N_THREADS];
    cudaStream_t stream;
    cudaGraph_t graph;
    int64_t n_allocations = simt_get_counters().n_allocations;
    assert_false(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) ||
                 cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    start_threads(*state, threads);
    stop_threads(*state, threads);
    assert_false(cudaStreamEndCapture(stream, &graph) || cudaGraphDestroy(graph) ||
                 cudaStreamDestroy(stream));
    assert_int_equal(simt_get_counters().n_allocations, n_allocations);
}

/* The emulator runs a stream's work only when it is waited for, so the step has not begun. */
static void a_transfer_does_not_wait_for_the_step(void **state)
{
    struct fixture *fixture = *state;
    CLEANUP(freep) char *before = xcalloc(fixture->page_bytes, 1);
    CLEANUP(freep) char *found = xmalloc(fixture->page_bytes);
    int32_t token = 1, page = 0;
    struct batch batch = {&token, &(struct batch_seq){0, 1, 0, .block_tables = {&page}}, NULL, 1, 1,
                          0};
    struct error error;
    assert_true(backend_cuda.write_page(fixture->backend, page, before));
    backend_cuda.submit(fixture->backend, &batch);
    assert_true(backend_cuda.read_page(fixture->backend, page, found));
    assert_memory_equal(found, before, fixture->page_bytes);
    assert_int_equal(backend_cuda.collect(fixture->backend, NULL, &error), 0);
    assert_true(backend_cuda.read_page(fixture->backend, page, found));
    assert_memory_not_equal(found, before, fixture->page_bytes);
}

static void a_lost_gpu_fails_transfers_and_the_step_after_a_copy(void **state)
{
    struct fixture *fixture = *state;
    CLEANUP(freep) char *bytes = xcalloc(fixture->page_bytes, 1);
    struct simt_settings sound = simt_get_settings(), failing = sound;
    failing.fail_after = 0;
    simt_set_settings(failing);
    backend_cuda.copy_page(fixture->backend, 0, 1);
    assert_false(backend_cuda.read_page(fixture->backend, 0, bytes));
    assert_false(backend_cuda.write_page(fixture->backend, 0, bytes));

    simt_set_settings(sound);
    struct sampled_token sampled;
    struct error error;
    assert_true(step(fixture->backend, 0, 1, &(int32_t){0}, &sampled, &error) < 0);
    assert_non_null(strstr(error.message, "illegal memory access"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_sequence_goes_on_from_copies_of_its_pages),
        TEST(more_threads_than_channels_move_pages_beside_steps),
        TEST(transfers_invalidate_no_capture_and_allocate_nothing),
        TEST(a_transfer_does_not_wait_for_the_step),
        TEST(a_lost_gpu_fails_transfers_and_the_step_after_a_copy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
