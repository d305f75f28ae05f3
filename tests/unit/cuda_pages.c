/* The CUDA back end's pages, under the SIMT harness: within the card, and to and from the host. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common/base/alloc.h"
#include "kernels/backend.h"
#include "libkv/selftest/test_model.h"
#include "tests/simt/simt.h"
#include "tests/support/unit.h"

enum { N_MOVERS = 3, N_OWN_PAGES = 4, N_PAGES = N_OWN_PAGES + N_MOVERS, N_PROMPT = 18 };

/* On the second card, which is no new thread's current one. */
static const struct backend_config config = {.max_tokens = N_PROMPT,
                                             .max_seqs = 1,
                                             .max_outputs = 1,
                                             .context = 2 * PAGE_TOKENS,
                                             .n_pages = N_PAGES,
                                             .device = 1};

struct rig {
    struct test_model test_model;
    struct backend *backend;
    size_t page_bytes;
    atomic_int n_movers;
    atomic_bool stop;
};

static struct backend *open_backend(const struct rig *rig)
{
    struct backend *backend = NULL;
    struct error error;
    assert_int_equal(backend_cuda.open(&rig->test_model.program, &config, &backend, &error), 0);
    return backend;
}

static int set_up(void **state)
{
    struct simt_settings settings = simt_get_settings();
    settings.n_devices = 2;
    settings.fail_after = -1;
    simt_set_settings(settings);
    struct rig *rig = *state = xcalloc(1, sizeof *rig);
    test_model_init(
        &rig->test_model,
        (struct test_model_shape){TEST_MODEL_ATTENTION, 2, 16, 32, .attention = {1, 1, 64}},
        FORMAT_F16);
    rig->page_bytes = backend_cuda.measure(&rig->test_model.program, &config).page_bytes;
    rig->backend = open_backend(rig);
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    backend_close(rig->backend);
    test_model_destroy(&rig->test_model);
    free(rig);
    return simt_get_counters().n_live_allocations != 0;
}

static int step(struct backend *backend, int position, int n, const int32_t *pages,
                struct sampled_token *sampled, struct error *error)
{
    int32_t tokens[N_PROMPT];
    for (int i = 0; i < n; i++)
        tokens[i] = (position + i) * 7 % 13;
    struct batch_seq seq = {0, n, position, pages};
    struct batch_output output = {n - 1, .sampling = {.repeat_penalty = 1, .logprobs = true}};
    backend_cuda.submit(backend, &(struct batch){tokens, &seq, &output, n, 1, 1});
    return backend_cuda.collect(backend, sampled, error);
}

static float logprob_after(struct backend *backend, int position, int n, const int32_t *pages)
{
    struct sampled_token sampled;
    struct error error;
    assert_int_equal(step(backend, position, n, pages, &sampled, &error), 0);
    assert_true(sampled.token >= 0);
    return sampled.logprob;
}

static void a_sequence_goes_on_from_copies_of_its_pages(void **state)
{
    struct rig *rig = *state;
    static const int32_t pages[] = {0, 1}, copies[] = {3, 2};
    CLEANUP(backend_closep) struct backend *other = open_backend(rig);
    CLEANUP(freep) char *bytes = xmalloc(rig->page_bytes);
    logprob_after(rig->backend, 0, N_PROMPT, pages);
    for (int i = 0; i < 2; i++) {
        backend_cuda.copy_page(rig->backend, pages[i], copies[i]);
        assert_true(backend_cuda.read_page(rig->backend, copies[i], bytes));
        assert_true(backend_cuda.write_page(other, pages[i], bytes));
    }
    float expected = logprob_after(rig->backend, N_PROMPT, 1, pages);
    assert_true(logprob_after(rig->backend, N_PROMPT, 1, copies) == expected);
    assert_true(logprob_after(other, N_PROMPT, 1, pages) == expected);
}

/* Returns its argument if every page came back as it went. */
static void *move_pages(void *argument)
{
    struct rig *rig = argument;
    int page = N_OWN_PAGES + rig->n_movers++;
    CLEANUP(freep) char *sent = xmalloc(rig->page_bytes);
    CLEANUP(freep) char *found = xmalloc(rig->page_bytes);
    for (int i = 0; i < 20 || !rig->stop; i++) {
        memset(sent, i * N_PAGES + page, rig->page_bytes);
        if (!backend_cuda.write_page(rig->backend, page, sent) ||
            !backend_cuda.read_page(rig->backend, page, found) ||
            memcmp(sent, found, rig->page_bytes) != 0)
            return NULL;
    }
    return rig;
}

static void start_movers(struct rig *rig, pthread_t *threads)
{
    for (int i = 0; i < N_MOVERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, move_pages, rig), 0);
}

static void stop_movers(struct rig *rig, const pthread_t *threads)
{
    rig->stop = true;
    for (int i = 0; i < N_MOVERS; i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
}

static void more_threads_than_channels_move_pages_beside_steps(void **state)
{
    struct rig *rig = *state;
    static const int32_t pages[] = {0, 1};
    pthread_t threads[N_MOVERS];
    float expected = logprob_after(rig->backend, 0, 1, pages);
    start_movers(rig, threads);
    for (int i = 0; i < 5; i++)
        assert_true(logprob_after(rig->backend, 0, 1, pages) == expected);
    backend_close(open_backend(rig));
    stop_movers(rig, threads);
}

static void transfers_spoil_no_capture_and_allocate_nothing(void **state)
{
    pthread_t threads[N_MOVERS];
    cudaStream_t stream;
    cudaGraph_t graph;
    int64_t n_allocations = simt_get_counters().n_allocations;
    assert_false(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) ||
                 cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    start_movers(*state, threads);
    stop_movers(*state, threads);
    assert_false(cudaStreamEndCapture(stream, &graph) || cudaGraphDestroy(graph) ||
                 cudaStreamDestroy(stream));
    assert_int_equal(simt_get_counters().n_allocations, n_allocations);
}

/* The harness runs a stream's work only when it is waited for, so the step has not begun. */
static void a_transfer_does_not_wait_for_the_step(void **state)
{
    struct rig *rig = *state;
    CLEANUP(freep) char *before = xcalloc(rig->page_bytes, 1);
    CLEANUP(freep) char *found = xmalloc(rig->page_bytes);
    int32_t token = 1, page = 0;
    struct batch batch = {&token, &(struct batch_seq){0, 1, 0, &page}, NULL, 1, 1, 0};
    struct error error;
    assert_true(backend_cuda.write_page(rig->backend, page, before));
    backend_cuda.submit(rig->backend, &batch);
    assert_true(backend_cuda.read_page(rig->backend, page, found));
    assert_memory_equal(found, before, rig->page_bytes);
    assert_int_equal(backend_cuda.collect(rig->backend, NULL, &error), 0);
    assert_true(backend_cuda.read_page(rig->backend, page, found));
    assert_memory_not_equal(found, before, rig->page_bytes);
}

static void a_lost_card_fails_transfers_and_the_step_after_a_copy(void **state)
{
    struct rig *rig = *state;
    CLEANUP(freep) char *bytes = xcalloc(rig->page_bytes, 1);
    struct simt_settings sound = simt_get_settings(), failing = sound;
    failing.fail_after = 0;
    simt_set_settings(failing);
    backend_cuda.copy_page(rig->backend, 0, 1);
    assert_false(backend_cuda.read_page(rig->backend, 0, bytes));
    assert_false(backend_cuda.write_page(rig->backend, 0, bytes));

    simt_set_settings(sound);
    struct sampled_token sampled;
    struct error error;
    assert_true(step(rig->backend, 0, 1, &(int32_t){0}, &sampled, &error) < 0);
    assert_non_null(strstr(error.message, "illegal memory access"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_sequence_goes_on_from_copies_of_its_pages),
        TEST(more_threads_than_channels_move_pages_beside_steps),
        TEST(transfers_spoil_no_capture_and_allocate_nothing),
        TEST(a_transfer_does_not_wait_for_the_step),
        TEST(a_lost_card_fails_transfers_and_the_step_after_a_copy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
