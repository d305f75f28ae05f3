/*
 * What the cache keeps, shares and swaps under pressure; and LRU against tail-optimised eviction on
 * a seeded trace.
 */
#include <math.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "tests/support/fake.h"
#include "tests/support/unit.h"

static struct account account = {.weight = 1};

struct sim {
    struct cache_budget budget;
    struct fake_model model;
};

static void sim_open(struct sim *sim, int n_pages, double attention_span)
{
    sim->budget = (struct cache_budget){n_pages, n_pages, 0};
    fake_open(&sim->model, &(struct scheduler_config){8, 4096, attention_span, .speculates = false},
              n_pages, 1, &sim->budget);
}

static void sim_close(struct sim *sim)
{
    fake_close(&sim->model);
}

/* Queues a prompt of `n` tokens. Prompts with the same `text` share their prefix. */
static void start(struct sim *sim, struct sequence *seq, int text, int n, int eviction_priority)
{
    static int64_t n_started;
    *seq = (struct sequence){.rank = n_started++,
                             .account = &account,
                             .use_cache = true,
                             .eviction_priority = eviction_priority};
    for (int i = 0; i < n; i++)
        tokens_add(&seq->tokens, text);
    sequence_init(seq, n + 1);
    scheduler_add(&sim->model.scheduler, seq);
}

/* Steps until every sequence has its first token. */
static void run(struct sim *sim)
{
    struct scheduler *s = &sim->model.scheduler;
    while (scheduler_best_ranked(s)) {
        scheduler_plan(s, INFINITY);
        fake_compute(&sim->model);
        scheduler_advance(s);
        for (int i = 0; i < s->batch.n_seqs; i++)
            if (sequence_n_uncomputed(s->scheduled[i]) == 0)
                scheduler_remove(s, s->scheduled[i], true);
        fake_finish_transfers(&sim->model);
    }
}

/* Runs one request, and returns how many of its tokens were cached. */
static int run_request(struct sim *sim, int text, int n, int eviction_priority)
{
    CLEANUP(sequence_destroy) struct sequence seq;
    start(sim, &seq, text, n, eviction_priority);
    run(sim);
    return sequence_n_cached(&seq);
}

static void eviction_priority_outweighs_age(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, 12, INFINITY);
    run_request(&sim, 1, 65, EVICTION_PRIORITY_INTERACTIVE);
    run_request(&sim, 2, 33, EVICTION_PRIORITY_NORMAL);
    for (int text = 3; text < 10; text++)
        run_request(&sim, text, 65, EVICTION_PRIORITY_BATCH);
    assert_int_equal(run_request(&sim, 1, 65, EVICTION_PRIORITY_BATCH), 64);
    assert_int_equal(run_request(&sim, 2, 33, EVICTION_PRIORITY_BATCH), 32);
    assert_int_equal(run_request(&sim, 3, 65, EVICTION_PRIORITY_BATCH), 0);
}

static void tail_eviction_first_drops_pages_that_can_be_recomputed_within_the_target(void **state)
{
    for (int tail = 0; tail < 2; tail++) {
        CLEANUP(sim_close) struct sim sim;
        sim_open(&sim, 21, INFINITY);
        sim.model.scheduler.costs.ttft_target_work = tail ? 81 : 0;
        for (int text = 1; text <= 2; text++)
            run_request(&sim, text, 161, EVICTION_PRIORITY_NORMAL);
        run_request(&sim, 3, 161, EVICTION_PRIORITY_NORMAL);
        /* The tokens kept are 161, plus a next prompt of 0, less the target of 81. */
        assert_int_equal(run_request(&sim, 1, 161, EVICTION_PRIORITY_NORMAL), tail ? 80 : 0);
    }
}

static void concurrent_prompts_compute_their_prefix_once(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, 40, INFINITY); /* too small for two copies */
    struct sequence seqs[6];
    for (int i = 0; i < 6; i++)
        start(&sim, &seqs[i], 1, 401 + i, EVICTION_PRIORITY_NORMAL);
    scheduler_plan(&sim.model.scheduler, 100);
    assert_int_equal(sim.model.scheduler.n_running, 6);
    fake_compute(&sim.model);
    scheduler_advance(&sim.model.scheduler);
    /* Remove the sequence that was computing the prefix. Another must take over. */
    scheduler_remove(&sim.model.scheduler, &seqs[0], true);
    run(&sim);
    assert_int_equal(sim.model.n_computed, 400 + 2 + 3 + 4 + 5 + 6);
    for (int i = 0; i < 6; i++)
        sequence_destroy(&seqs[i]);
}

/* Computing the page at position p costs 16 * (1 + p / 160). */
static void a_preempted_page_is_swapped_only_if_recomputing_costs_more(void **state)
{
    static const struct {
        double cost;
        int n_swapped;
    } cases[] = {{1, 20}, {31, 10}, {100, 0}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        CLEANUP(sim_close) struct sim sim;
        struct scheduler *s = &sim.model.scheduler;
        sim_open(&sim, 21, 160);
        sim.model.has_tier = true;
        s->costs.swap_work = cases[i].cost;
        CLEANUP(sequence_destroy) struct sequence victim;
        CLEANUP(sequence_destroy) struct sequence urgent;
        start(&sim, &victim, 1, 321, EVICTION_PRIORITY_NORMAL);
        scheduler_plan(s, INFINITY);
        fake_compute(&sim.model);
        scheduler_advance(s);
        tokens_add(&victim.tokens, 1);

        start(&sim, &urgent, 2, 321, EVICTION_PRIORITY_NORMAL);
        scheduler_remove(s, &urgent, false);
        urgent.rank = -1;
        scheduler_add(s, &urgent);
        run(&sim);
        assert_int_equal(s->n_preemptions, 1);
        assert_int_equal(sim.model.n_loads, cases[i].n_swapped);
    }
}

static void admission_stops_waiting_for_a_tier_that_hangs(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    struct scheduler *s = &sim.model.scheduler;
    sim_open(&sim, 11, INFINITY);
    sim.model.has_tier = true;
    run_request(&sim, 1, 161, EVICTION_PRIORITY_NORMAL);
    CLEANUP(sequence_destroy) struct sequence seq;
    start(&sim, &seq, 2, 161, EVICTION_PRIORITY_NORMAL);
    scheduler_plan(s, INFINITY);
    assert_true(s->waits_for_saves && s->n_running == 0);
    s->costs.skip_save_wait = true;
    scheduler_plan(s, INFINITY);
    assert_int_equal(s->batch.n_tokens, 161);
}

enum { N_TURNS = 2000, N_CONVERSATIONS = 40, TARGET_TOKENS = 1000 };

static int exponential(uint64_t *random, int mean)
{
    return 1 + (int)(-mean * log(1 - random_below(random, 1000) / 1000.0));
}

static int by_value(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/*
 * Some conversations are much more active than others. On average a turn adds 100 tokens and its
 * reply 150, and one turn in ten starts a new conversation. Fills `computed` with each turn's
 * uncached tokens, sorted.
 */
static void play_trace(int n_pages, bool tail, int *computed)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, n_pages, INFINITY);
    sim.model.scheduler.costs.ttft_target_work = tail ? TARGET_TOKENS : 0;
    struct {
        int text, size;
    } conversations[N_CONVERSATIONS] = {0};
    uint64_t random = 1;
    for (int turn = 0; turn < N_TURNS; turn++) {
        __typeof__(*conversations) *conversation =
            &conversations[random_below(&random, 1 + random_below(&random, N_CONVERSATIONS))];
        if (conversation->size == 0 || conversation->size > 8000 || random_below(&random, 10) == 0)
            *conversation = (__typeof__(*conversation)){turn, 0};
        int n_prompt = conversation->size + exponential(&random, 100);
        conversation->size = n_prompt + exponential(&random, 150);

        struct scheduler *s = &sim.model.scheduler;
        CLEANUP(sequence_destroy) struct sequence seq;
        start(&sim, &seq, conversation->text, conversation->size, EVICTION_PRIORITY_NORMAL);
        seq.n_prompt = n_prompt; /* For speed, the reply is computed as part of the prefill. */
        while (sequence_n_uncomputed(&seq) > 0) {
            scheduler_plan(s, INFINITY);
            scheduler_advance(s);
        }
        scheduler_remove(s, &seq, true);
        computed[turn] = n_prompt - sequence_n_cached(&seq);
    }
    qsort(computed, N_TURNS, sizeof *computed, by_value);
}

static void tail_eviction_misses_the_target_less_often_than_lru(void **state)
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
        cmocka_unit_test(eviction_priority_outweighs_age),
        cmocka_unit_test(tail_eviction_first_drops_pages_that_can_be_recomputed_within_the_target),
        cmocka_unit_test(concurrent_prompts_compute_their_prefix_once),
        cmocka_unit_test(a_preempted_page_is_swapped_only_if_recomputing_costs_more),
        cmocka_unit_test(admission_stops_waiting_for_a_tier_that_hangs),
        cmocka_unit_test(tail_eviction_misses_the_target_less_often_than_lru),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
