/* What the cache keeps, shares and swaps under pressure, and the two policies on a seeded trace. */
#include <math.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "tests/support/fake.h"
#include "tests/support/unit.h"

static struct account account = {.weight = 1};

struct bench {
    struct cache_budget budget;
    struct fake_model model;
};

static void bench_open(struct bench *bench, int n_pages, double attention_span)
{
    bench->budget = (struct cache_budget){n_pages, n_pages, 0};
    fake_open(&bench->model, &(struct scheduler_config){8, 4096, attention_span, false}, n_pages, 1,
              &bench->budget);
}

static void bench_close(struct bench *bench)
{
    fake_close(&bench->model);
}

/* The first `n` tokens of text number `text`. */
static void start(struct bench *bench, struct sequence *seq, int text, int n, int worth)
{
    static int64_t n_started;
    *seq =
        (struct sequence){.rank = n_started++, .account = &account, .shared = true, .worth = worth};
    for (int i = 0; i < n; i++)
        tokens_add(&seq->tokens, text);
    sequence_init(seq, n + 1);
    scheduler_add(&bench->model.scheduler, seq);
}

/* Until all have their first token. */
static void run(struct bench *bench)
{
    struct scheduler *s = &bench->model.scheduler;
    while (scheduler_first(s)) {
        scheduler_plan(s, INFINITY);
        fake_compute(&bench->model);
        scheduler_advance(s);
        for (int i = 0; i < s->batch.n_seqs; i++)
            if (sequence_gap(s->planned[i]) == 0)
                scheduler_remove(s, s->planned[i], true);
        fake_finish_moves(&bench->model);
    }
}

/* Returns the tokens that it did not compute. */
static int ask(struct bench *bench, int text, int n, int worth)
{
    CLEANUP(sequence_destroy) struct sequence seq;
    start(bench, &seq, text, n, worth);
    run(bench);
    return sequence_reused(&seq);
}

static void priority_outweighs_age(void **state)
{
    CLEANUP(bench_close) struct bench bench;
    bench_open(&bench, 12, INFINITY);
    ask(&bench, 1, 65, WORTH_INTERACTIVE);
    ask(&bench, 2, 33, WORTH_NORMAL);
    for (int text = 3; text < 10; text++)
        ask(&bench, text, 65, WORTH_BATCH);
    assert_int_equal(ask(&bench, 1, 65, WORTH_BATCH), 64);
    assert_int_equal(ask(&bench, 2, 33, WORTH_BATCH), 32);
    assert_int_equal(ask(&bench, 3, 65, WORTH_BATCH), 0);
}

static void tail_drops_first_what_can_be_recomputed_in_time(void **state)
{
    for (int tail = 0; tail < 2; tail++) {
        CLEANUP(bench_close) struct bench bench;
        bench_open(&bench, 21, INFINITY);
        bench.model.scheduler.costs.target = tail ? 81 : 0;
        for (int text = 1; text <= 2; text++)
            ask(&bench, text, 161, WORTH_NORMAL);
        ask(&bench, 3, 161, WORTH_NORMAL);
        /* Of 161 tokens, 161 + 0 - 81 are worth keeping. */
        assert_int_equal(ask(&bench, 1, 161, WORTH_NORMAL), tail ? 80 : 0);
    }
}

static void concurrent_prompts_compute_their_prefix_once(void **state)
{
    CLEANUP(bench_close) struct bench bench;
    bench_open(&bench, 40, INFINITY); /* too small for two copies */
    struct sequence seqs[6];
    for (int i = 0; i < 6; i++)
        start(&bench, &seqs[i], 1, 401 + i, WORTH_NORMAL);
    scheduler_plan(&bench.model.scheduler, 100);
    assert_int_equal(bench.model.scheduler.n_running, 6);
    fake_compute(&bench.model);
    scheduler_advance(&bench.model.scheduler);
    scheduler_remove(&bench.model.scheduler, &seqs[0], true); /* The one that was computing it. */
    run(&bench);
    assert_int_equal(bench.model.n_computed, 400 + 2 + 3 + 4 + 5 + 6);
    for (int i = 0; i < 6; i++)
        sequence_destroy(&seqs[i]);
}

/* A page at position p costs 16 (1 + p / 160) to compute. */
static void a_preempted_page_is_swapped_only_if_that_is_cheaper(void **state)
{
    static const struct {
        double cost;
        int n_swapped;
    } cases[] = {{1, 20}, {31, 10}, {100, 0}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        CLEANUP(bench_close) struct bench bench;
        struct scheduler *s = &bench.model.scheduler;
        bench_open(&bench, 21, 160);
        bench.model.has_tier = true;
        s->costs.swap = cases[i].cost;
        CLEANUP(sequence_destroy) struct sequence victim;
        CLEANUP(sequence_destroy) struct sequence urgent;
        start(&bench, &victim, 1, 321, WORTH_NORMAL);
        scheduler_plan(s, INFINITY);
        fake_compute(&bench.model);
        scheduler_advance(s);
        tokens_add(&victim.tokens, 1);

        start(&bench, &urgent, 2, 321, WORTH_NORMAL);
        scheduler_remove(s, &urgent, false);
        urgent.rank = -1;
        scheduler_add(s, &urgent);
        run(&bench);
        assert_int_equal(s->n_preemptions, 1);
        assert_int_equal(bench.model.n_loads, cases[i].n_swapped);
    }
}

static void a_newcomer_gives_up_on_a_tier_that_hangs(void **state)
{
    CLEANUP(bench_close) struct bench bench;
    struct scheduler *s = &bench.model.scheduler;
    bench_open(&bench, 11, INFINITY);
    bench.model.has_tier = true;
    ask(&bench, 1, 161, WORTH_NORMAL);
    CLEANUP(sequence_destroy) struct sequence seq;
    start(&bench, &seq, 2, 161, WORTH_NORMAL);
    scheduler_plan(s, INFINITY);
    assert_true(s->stalled && s->n_running == 0);
    s->costs.impatient = true;
    scheduler_plan(s, INFINITY);
    assert_int_equal(s->batch.n_tokens, 161);
}

enum { N_TURNS = 2000, N_TALKERS = 40, TARGET_TOKENS = 1000 };

static int exponential(uint64_t *random, int mean)
{
    return 1 + (int)(-mean * log(1 - random_below(random, 1000) / 1000.0));
}

static int by_value(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/*
 * Talkers of unequal keenness take turns of 100 tokens and get replies of 150, on average. One turn
 * in ten starts afresh. Fills `computed` with each turn's uncached tokens, sorted.
 */
static void play_trace(int n_pages, bool tail, int *computed)
{
    CLEANUP(bench_close) struct bench bench;
    bench_open(&bench, n_pages, INFINITY);
    bench.model.scheduler.costs.target = tail ? TARGET_TOKENS : 0;
    struct {
        int text, size;
    } talkers[N_TALKERS] = {0};
    uint64_t random = 1;
    for (int turn = 0; turn < N_TURNS; turn++) {
        __typeof__(*talkers) *talker =
            &talkers[random_below(&random, 1 + random_below(&random, N_TALKERS))];
        if (talker->size == 0 || talker->size > 8000 || random_below(&random, 10) == 0)
            *talker = (__typeof__(*talker)){turn, 0};
        int n_prompt = talker->size + exponential(&random, 100);
        talker->size = n_prompt + exponential(&random, 150);

        struct scheduler *s = &bench.model.scheduler;
        CLEANUP(sequence_destroy) struct sequence seq;
        start(&bench, &seq, talker->text, talker->size, WORTH_NORMAL);
        seq.n_prompt = n_prompt; /* The reply is computed with it, to be quick. */
        while (sequence_gap(&seq) > 0) {
            scheduler_plan(s, INFINITY);
            scheduler_advance(s);
        }
        scheduler_remove(s, &seq, true);
        computed[turn] = n_prompt - sequence_reused(&seq);
    }
    qsort(computed, N_TURNS, sizeof *computed, by_value);
}

static void tail_misses_the_target_less_often_than_lru(void **state)
{
    for (int n_pages = 1500; n_pages <= 4500; n_pages += 1500) {
        int n_late[2] = {0};
        for (int tail = 0; tail < 2; tail++) {
            int computed[N_TURNS];
            double sum = 0;
            play_trace(n_pages, tail, computed);
            for (int i = 0; i < N_TURNS; i++) {
                sum += computed[i];
                n_late[tail] += computed[i] > TARGET_TOKENS;
            }
            printf("# %d pages, %s: %.1f%% late; tokens computed: mean %.0f, p50 %d, p90 %d, p95 "
                   "%d, p99 %d\n",
                   n_pages, tail ? "tail" : "lru", 100.0 * n_late[tail] / N_TURNS, sum / N_TURNS,
                   computed[N_TURNS / 2], computed[N_TURNS * 90 / 100],
                   computed[N_TURNS * 95 / 100], computed[N_TURNS * 99 / 100]);
        }
        assert_true(n_late[1] < n_late[0]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(priority_outweighs_age),
        cmocka_unit_test(tail_drops_first_what_can_be_recomputed_in_time),
        cmocka_unit_test(concurrent_prompts_compute_their_prefix_once),
        cmocka_unit_test(a_preempted_page_is_swapped_only_if_that_is_cheaper),
        cmocka_unit_test(a_newcomer_gives_up_on_a_tier_that_hangs),
        cmocka_unit_test(tail_misses_the_target_less_often_than_lru),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
