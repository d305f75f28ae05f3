/* The cpu's sampler, which never sorts, against ref's, which does. */
#include "kernels/cpu/sampler.h"
#include "kernels/ref/sample.h"
#include "tests/support/sampling.h"

enum { N_LOGITS = 1003, VOCAB_SIZE = 997, N_ROUNDS = 3000 };

static void assert_scored(struct sampled_token sampled, int32_t token, const float *logits)
{
    double sum = 0;
    for (int i = 0; i < N_LOGITS; i++)
        sum += exp((double)logits[i] - logits[token]);
    assert_int_equal(sampled.token, token);
    assert_true(fabs(sampled.logprob + log(sum)) < 1e-4);
}

static void compare(const struct loops *loops)
{
    static struct ref_candidate scratch[VOCAB_SIZE];
    struct sampler *sampler = sampler_new(loops, N_LOGITS, VOCAB_SIZE);
    uint64_t random = 0;
    int n_different = 0;
    for (int n = 0; n < N_ROUNDS; n++) {
        float logits[N_LOGITS];
        random_logits(&random, logits, N_LOGITS);
        int32_t history[600];
        for (size_t i = 0; i < ARRAY_SIZE(history); i++)
            history[i] = (int32_t)random_below(&random, N_LOGITS);
        uint32_t mask[DIV_UP(VOCAB_SIZE, BITS_PER_WORD)] = {0};
        struct batch_output output = {0, random_sampling(&random), history, 600, .n_prompt = 200};
        output.mask = random_mask(&random, mask, VOCAB_SIZE);
        CLEANUP(token_counts_destroy) struct token_counts counts = {0};
        random_counts(&random, &output, &counts, VOCAB_SIZE);

        struct sampled_token expected = ref_sample(&output, logits, N_LOGITS, VOCAB_SIZE, scratch);
        struct sampled_token got = sampler_run(sampler, &output, logits);
        assert_in_range(got.token, 0, VOCAB_SIZE - 1);
        assert_chose_fairly(&output, &got, &expected);
        if (got.token == expected.token)
            assert_true(fabsf(got.logprob - expected.logprob) < 1e-4F);
        n_different += got.token != expected.token;

        /* Any token may be scored, even padding. */
        struct batch_output scored = output;
        scored.score = &history[0];
        scored.sampling.logprobs = n % 2;
        assert_scored(ref_sample(&scored, logits, N_LOGITS, VOCAB_SIZE, scratch), history[0],
                      logits);
        assert_scored(sampler_run(sampler, &scored, logits), history[0], logits);

        logits[random_below(&random, N_LOGITS)] = PICK(&random, NAN, INFINITY, -INFINITY);
        assert_int_equal(sampler_run(sampler, &output, logits).token, TOKEN_NOT_FINITE);
        assert_int_equal(sampler_run(sampler, &scored, logits).token, TOKEN_NOT_FINITE);
        assert_int_equal(ref_sample(&scored, logits, N_LOGITS, VOCAB_SIZE, scratch).token,
                         TOKEN_NOT_FINITE);
    }
    /* Where a sum lands within rounding of a boundary, either side is right. */
    assert_in_range(n_different, 0, N_ROUNDS / 1000);
    sampler_free(sampler);
}

static void the_best_loops_sample_as_ref_does(void **state)
{
    const struct loops *loops;
    struct error error;
    assert_int_equal(loops_choose(NULL, &loops, &error), 0);
    compare(loops);
}

static void the_portable_loops_sample_as_ref_does(void **state)
{
    compare(&loops_portable);
}

static void counts_stay_as_small_as_their_window(void **state)
{
    static int32_t history[10000];
    CLEANUP(token_counts_destroy) struct token_counts counts = {0};
    struct batch_output output = {.sampling.penalty_window = 64, .history = history};
    while (output.n_history < (int)ARRAY_SIZE(history)) {
        history[output.n_history] = output.n_history;
        output.n_history++;
        token_counts_update(&counts, &output, output.n_history, ARRAY_SIZE(history));
        assert_in_range(counts.n_entries, 1, 4 * 64);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_loops_sample_as_ref_does),
        cmocka_unit_test(the_portable_loops_sample_as_ref_does),
        cmocka_unit_test(counts_stay_as_small_as_their_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
