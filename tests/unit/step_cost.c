/*
 * The step cost model, and what the step budget and drafting make of it, on mock cards. A mock card
 * computes nothing: it advances a simulated clock by what a step would cost.
 */
#include <math.h>
#include <stdio.h>

#include "libkv/sched/draft.h"
#include "libkv/sched/step_budget.h"
#include "tests/support/fake.h"
#include "tests/support/unit.h"

enum { N_PAGES = 4000, N_SEQS = 24, SIZE = 8192, PROMPT = 4096 };

struct card {
    const char *name;
    double fixed_ms, token_ms;
    double decode_fixed_ms; /* if not 0, the fixed cost of a step without prefill */
    bool overlaps;          /* A step takes the longer of its two costs, and not their sum. */
    int step_tokens;        /* 0 for a card's 4096 */
};

struct sim {
    struct card card;
    double noise;      /* Each step is slower by up to this fraction. */
    int outlier_every; /* If not 0, one step in this many takes 10 times as long. */
    uint64_t random;
    double now_ms, step_ms; /* `step_ms` is the latest step's cost, before noise. */
    int percent_copied;     /* How often a reply's token is the one that prompt lookup predicts. */

    struct account account;
    struct cache_budget budget;
    struct fake_model model;
    struct scheduler *s;
    struct step_budget step_budget;
    struct sequence seqs[N_SEQS];
    int n_seqs;
};

static void sim_open(struct sim *sim, struct card card)
{
    *sim = (struct sim){.card = card,
                        .account.weight = 1,
                        .budget = {N_PAGES, N_PAGES, 0},
                        .s = &sim->model.scheduler};
    /* The attention span is Llama-3.1-8B's. */
    struct scheduler_config config = {256, card.step_tokens ?: 4096, 26624, .speculates = true};
    fake_open(&sim->model, &config, N_PAGES, 1, &sim->budget);
}

static void sim_close(struct sim *sim)
{
    for (int i = 0; i < sim->n_seqs; i++)
        sequence_destroy(&sim->seqs[i]);
    fake_close(&sim->model);
}

static struct sequence *add(struct sim *sim, int n_prompt)
{
    struct sequence *seq = &sim->seqs[sim->n_seqs++];
    *seq = (struct sequence){.rank = sim->n_seqs, .account = &sim->account};
    seq->chain.root.bytes[0] = (uint8_t)sim->n_seqs;
    for (int i = 0; i < n_prompt; i++)
        tokens_add(&seq->tokens, i);
    sequence_init(seq, SIZE);
    scheduler_add(sim->s, seq);
    return seq;
}

static double card_ms(const struct card *card, const struct scheduler *s)
{
    bool has_prefill = s->batch.n_tokens > s->batch.n_seqs + s->n_draft;
    double fixed =
        has_prefill || card->decode_fixed_ms == 0 ? card->fixed_ms : card->decode_fixed_ms;
    double compute = card->token_ms * s->work;
    return card->overlaps ? fmax(fixed, compute) : fixed + compute;
}

/*
 * A reply never repeats itself, unless `percent_copied` is set. Then it is a random walk over a few
 * tokens, which takes the same step with that probability.
 */
static int32_t next_token(struct sim *sim, const struct sequence *seq)
{
    if (!sim->percent_copied)
        return (int32_t)seq->tokens.n;
    bool copies = (int)random_below(&sim->random, 100) < sim->percent_copied;
    return (seq->tokens.ids[seq->tokens.n - 1] + 1 +
            (copies ? 0 : 1 + (int)random_below(&sim->random, 6))) %
           8;
}

static void step(struct sim *sim)
{
    struct scheduler *s = sim->s;
    s->costs.decode_fixed_work = step_budget_decode_fixed_work(&sim->step_budget);
    scheduler_plan(s, step_budget_work(&sim->step_budget, &sim->s, 1));
    sim->step_ms = card_ms(&sim->card, s);
    double ms = sim->step_ms * (1 + sim->noise * fabsf(random_signed(&sim->random)));
    ms *= sim->outlier_every && s->n_steps % sim->outlier_every == 0 ? 10 : 1;
    sim->now_ms += ms;
    step_budget_observe(&sim->step_budget, s, (int64_t)(ms * 1e6));
    scheduler_advance(s);
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct sequence *seq = s->scheduled[i];
        for (bool more = sequence_n_uncomputed(seq) == 0; more; more = draft_accept(s, seq))
            tokens_add(&seq->tokens, next_token(sim, seq));
    }
}

static void run(struct sim *sim, int n_steps)
{
    while (n_steps-- > 0)
        step(sim);
}

struct outcome {
    double first_token_ms, mean_gap_ms, worst_gap_ms; /* The gaps leave out the noise. */
};

static struct outcome run_prompt(struct sim *sim)
{
    struct sequence *prompt = add(sim, PROMPT);
    struct outcome outcome = {.first_token_ms = -sim->now_ms};
    int n_steps = 0;
    for (; prompt->tokens.n == PROMPT; n_steps++) {
        step(sim);
        outcome.mean_gap_ms += sim->step_ms;
        outcome.worst_gap_ms = fmax(outcome.worst_gap_ms, sim->step_ms);
    }
    scheduler_remove(sim->s, prompt, true);
    outcome.first_token_ms += sim->now_ms;
    outcome.mean_gap_ms /= n_steps;
    return outcome;
}

struct scenario {
    bool is_warm; /* The daemon has already computed long prompts, alone and beside a stream. */
    bool is_shared;
    double noise;
};

static struct outcome time_prompt(struct card card, struct scenario scenario, bool has_stream)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, card);
    sim.noise = scenario.noise;
    sim.step_budget.multi_tenant = scenario.is_shared;
    if (scenario.is_warm)
        run_prompt(&sim);
    struct sequence *stream = add(&sim, 20);
    run(&sim, 50);
    if (scenario.is_warm)
        run_prompt(&sim);
    if (!has_stream)
        scheduler_remove(sim.s, stream, true);
    return run_prompt(&sim);
}

/* Returns how many times later a 4k prompt's first token comes beside one stream than alone. */
static double slowdown(struct card card, struct scenario scenario, struct outcome *beside)
{
    struct outcome alone = time_prompt(card, scenario, false);
    *beside = time_prompt(card, scenario, true);
    double ratio = beside->first_token_ms / alone.first_token_ms;
    if (scenario.noise == 0)
        printf("# %-8s %4.1f + %.3f ms, %s%s: %4.0f ms alone, %5.2fx beside; gaps %4.1f, worst "
               "%4.1f\n",
               card.name, card.fixed_ms, card.token_ms, scenario.is_warm ? "warm" : "cold",
               scenario.is_shared ? ", shared" : "", alone.first_token_ms, ratio,
               beside->mean_gap_ms, beside->worst_gap_ms);
    return ratio;
}

static void check_prompt_beside_a_stream(double fixed_ms, double token_ms)
{
    const struct card cards[] = {
        {"sum", fixed_ms, token_ms, .overlaps = false},
        {"max", fixed_ms, token_ms, .overlaps = true},
        {"graph", fixed_ms, token_ms, .decode_fixed_ms = fixed_ms / 4},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
        for (int bits = 0; bits < 8; bits++) {
            struct scenario scenario = {bits & 1, bits & 2, bits & 4 ? 0.1 : 0};
            struct outcome beside;
            double ratio = slowdown(cards[i], scenario, &beside);
            double limit_ms = scenario.is_shared ? STEP_MULTI_TENANT_MS : STEP_STREAMING_MS;
            assert_true(ratio < 2);
            assert_true(beside.worst_gap_ms < 1.2 * fmin(limit_ms, STEP_ITL_FACTOR * fixed_ms));
        }
    }
}

/* A token's costs are about those of the 8B shape on an H100, an RTX 4090 and a smaller card. */
static void a_4k_prompt_beside_a_stream_takes_under_twice_its_time_alone(void **state)
{
    static const double token_ms[] = {0.03, 0.11, 0.4};
    for (size_t i = 0; i < ARRAY_SIZE(token_ms); i++) {
        check_prompt_beside_a_stream(24, token_ms[i]);
        check_prompt_beside_a_stream(9, token_ms[i]);
    }
}

static void a_fixed_cost_over_every_limit_does_not_starve_prefill(void **state)
{
    struct outcome beside;
    slowdown((struct card){"sum", 60, .token_ms = 0.11}, (struct scenario){true, .is_shared = true},
             &beside);
    assert_true(beside.worst_gap_ms < 80 && beside.first_token_ms < 4000);
}

/* The costs are about those of SmolLM2-135M on two cores, where a stream's gaps are 4 ms. */
static void on_a_cpu_gaps_stay_within_three_times_the_usual(void **state)
{
    const struct card cpu = {"cpu", 3.2, 0.8, .step_tokens = 256};
    struct outcome beside;
    slowdown(cpu, (struct scenario){.is_warm = true}, &beside);
    assert_true(beside.worst_gap_ms < 12.5);

    for (int seed = 0; seed < 20; seed++) {
        CLEANUP(sim_close) struct sim sim;
        sim_open(&sim, cpu);
        sim.random = (uint64_t)seed << 32;
        sim.noise = 0.3;
        run_prompt(&sim);
        add(&sim, 20);
        run(&sim, 50);
        sim.outlier_every = 5 + seed;
        beside = run_prompt(&sim);
        assert_true(beside.mean_gap_ms < 12.1 && beside.worst_gap_ms < 20);
    }
}

/* Another program takes the CPU for a while, which looks just like a large fixed cost. */
static void a_false_fixed_cost_is_soon_forgotten(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, (struct card){"cpu", 3.2, 0.8, .decode_fixed_ms = 3.2, .step_tokens = 256});
    add(&sim, 20);
    run(&sim, 50);
    add(&sim, 2 * PROMPT - 1);
    sim.card.fixed_ms = 30;
    run(&sim, 20);
    assert_true(sim.step_ms > 60);
    sim.card.fixed_ms = 3.2;
    run(&sim, STEP_COST_WINDOW);
    for (int i = 0; i < 100; i++) {
        step(&sim);
        assert_true(sim.s->batch.n_tokens > 4 && sim.step_ms < 13);
    }
}

/* Returns the draft rows in a step, for each stream. */
static double draft_rows(struct card card, int n_streams, double *tokens_per_s)
{
    enum { N_STEPS = 400 };
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, card);
    sim.percent_copied = 80;
    sim.noise = 0.05;
    for (int i = 0; i < n_streams; i++) {
        add(&sim, 8);
        run(&sim, 4);
    }
    run(&sim, 100);
    const struct sequence *seq = &sim.seqs[0];
    double n_drafted = -seq->n_drafted, n_tokens = -(double)seq->tokens.n, ms = -sim.now_ms;
    run(&sim, N_STEPS);
    *tokens_per_s = 1000 * (n_tokens + (double)seq->tokens.n) / (ms + sim.now_ms);
    n_drafted = (n_drafted + seq->n_drafted) / N_STEPS;
    printf("# %-8s %4.1f + %.3f ms, %2d streams: %.2f draft rows, %.1f tokens a second each\n",
           card.name, card.fixed_ms, card.token_ms, n_streams, n_drafted, *tokens_per_s);
    return n_drafted;
}

static void drafts_are_long_where_rows_are_cheap_and_stop_where_they_are_dear(void **state)
{
    const struct card card = {"sum", 24, .token_ms = 0.11}, cpu = {"cpu", 3.2, .token_ms = 0.8},
                      slow = {"no fixed", .token_ms = 4};
    double rate, on_cpu = draft_rows(cpu, 1, &rate);
    assert_true(draft_rows(card, 1, &rate) > 2 * on_cpu);
    assert_true(draft_rows(slow, 1, &rate) < on_cpu / 2);
    assert_true(draft_rows(cpu, 16, &rate) < 0.2);
    assert_true(draft_rows(card, 16, &rate) > 2);
}

/* Times a step on a machine where it takes 24 ms, and 0.1 ms for each unit of work. */
static void observe(struct step_cost *cost, double work, double factor)
{
    step_cost_observe(cost, work, (int64_t)((24 + 0.1 * work) * factor * 1e6));
}

static void assert_near(double value, double expected, double tolerance)
{
    if (!(fabs(value / expected - 1) < tolerance))
        fail_msg("%g is not near %g", value, expected);
}

static void both_terms_are_learnt_through_noise_and_outliers(void **state)
{
    struct step_cost cost = {0};
    uint64_t random = 1;
    for (int i = 0; i < 2000; i++) {
        observe(&cost, 4 << random_below(&random, 10),
                i % 7 ? 1 + 0.05 * random_signed(&random) : 20);
        if (i < STEP_COST_WINDOW)
            continue;
        assert_in_range(cost.fixed_work, 100, 400);
        assert_near(step_cost_work(&cost, 100e6), 760, 0.5);
    }
}

static void steps_of_one_size_keep_the_fixed_term_and_follow_the_load(void **state)
{
    struct step_cost cost = {0};
    uint64_t random = 1;
    for (int i = 0; i < 8; i++)
        observe(&cost, i % 2 ? 20 : 500, 1);
    for (int i = 0; i < 10000; i++)
        observe(&cost, 500 + 5 * random_signed(&random), 1 + 0.05 * random_signed(&random));
    assert_near(cost.fixed_work, 240, 0.1);
    observe(&cost, 10, 30); /* A lone step of another size is no evidence. */
    assert_near(cost.fixed_work, 240, 0.1);
    for (int i = 0; i < 3; i++)
        observe(&cost, 500, 2);
    assert_near(step_cost_work(&cost, 148e6), 500, 0.01);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_terms_are_learnt_through_noise_and_outliers),
        cmocka_unit_test(steps_of_one_size_keep_the_fixed_term_and_follow_the_load),
        cmocka_unit_test(a_4k_prompt_beside_a_stream_takes_under_twice_its_time_alone),
        cmocka_unit_test(a_fixed_cost_over_every_limit_does_not_starve_prefill),
        cmocka_unit_test(on_a_cpu_gaps_stay_within_three_times_the_usual),
        cmocka_unit_test(a_false_fixed_cost_is_soon_forgotten),
        cmocka_unit_test(drafts_are_long_where_rows_are_cheap_and_stop_where_they_are_dear),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
