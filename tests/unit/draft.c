/* When drafts are made, their length, and who is charged. scheduler.c tests them under load. */
#include "libkv/sched/draft.h"

#include <math.h>

#include "libkv/sched/step_budget.h"
#include "tests/support/fake.h"
#include "tests/support/unit.h"

enum { N_PAGES = 1000, N_SEQS = 8, SIZE = 1500, PERIOD = 37 };

struct sim {
    struct account accounts[2];
    struct cache_budget budget;
    struct fake_model model;
    struct scheduler *s;
    struct step_budget step_budget;
    struct sequence seqs[N_SEQS];
    int n_seqs;
};

/* A text, as the token at each position. */
typedef int32_t text(int position);

static int32_t periodic_text(int position)
{
    return position % PERIOD;
}

static int32_t unique_text(int position)
{
    return position;
}

/* Every 2-gram has occurred before, and predicts nothing about the next token. */
static int32_t random_text(int position)
{
    return (int32_t)(random_at(1, position) % 12);
}

static void sim_open(struct sim *sim, int max_seqs)
{
    *sim = (struct sim){.accounts = {{.id = 0, .weight = 1}, {.id = 1, .weight = 2}},
                        .budget = {N_PAGES, N_PAGES, 0},
                        .s = &sim->model.scheduler};
    fake_open(&sim->model, &(struct scheduler_config){max_seqs, 512, INFINITY, .speculates = true},
              N_PAGES, 1, &sim->budget);
}

static void sim_close(struct sim *sim)
{
    for (int i = 0; i < sim->n_seqs; i++)
        sequence_destroy(&sim->seqs[i]);
    fake_close(&sim->model);
}

static struct sequence *add(struct sim *sim, int tenant, text *prompt, int n_prompt)
{
    struct sequence *seq = &sim->seqs[sim->n_seqs++];
    *seq = (struct sequence){.rank = sim->n_seqs, .account = &sim->accounts[tenant]};
    seq->chain.root.bytes[0] = (uint8_t)sim->n_seqs;
    for (int i = 0; i < n_prompt; i++)
        tokens_add(&seq->tokens, prompt(i));
    sequence_init(seq, SIZE);
    scheduler_add(sim->s, seq);
    return seq;
}

/* Every sequence continues with the text `reply`. A step takes 20 ms, plus 1 ms for each token. */
static void step(struct sim *sim, text *reply, double work)
{
    struct scheduler *s = sim->s;
    scheduler_plan(s, work);
    fake_compute(&sim->model);
    step_budget_observe(&sim->step_budget, s, (20 + s->batch.n_tokens) * INT64_C(1000000));
    scheduler_advance(s);
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct sequence *seq = s->scheduled[i];
        for (bool more = sequence_n_uncomputed(seq) == 0; more; more = draft_accept(s, seq))
            tokens_add(&seq->tokens, reply((int)seq->tokens.n));
    }
}

/* Returns how many tokens were drafted. */
static int run(struct sim *sim, text *reply, double work, int n_steps)
{
    int n = 0;
    for (int i = 0; i < n_steps; i++, n += sim->s->n_draft)
        step(sim, reply, work);
    return n;
}

static void copied_text_is_drafted_a_page_per_step(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, 64);
    struct sequence *seq = add(&sim, 0, periodic_text, PERIOD);
    run(&sim, periodic_text, INFINITY, 20);
    assert_int_equal(run(&sim, periodic_text, INFINITY, 10), 10 * (PAGE_TOKENS - 1));
    assert_int_equal(seq->n_accepted, seq->n_drafted);
    assert_int_equal(seq->tokens.n, PERIOD + 30 + seq->n_accepted);
}

static void drafts_stop_when_they_miss_and_start_again(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, 64);
    struct sequence *seq = add(&sim, 0, random_text, 300);
    run(&sim, random_text, INFINITY, 100);
    assert_true(seq->n_drafted > seq->n_accepted);
    /* One proposal in 12 is right. Drafting every proposal would give 500. */
    assert_in_range(run(&sim, random_text, INFINITY, 500), 0, 100);
    run(&sim, unique_text, INFINITY, 2);
    assert_int_equal(run(&sim, unique_text, INFINITY, 50), 0);
    run(&sim, periodic_text, INFINITY, PERIOD + 30);
    assert_int_equal(run(&sim, periodic_text, INFINITY, 1), PAGE_TOKENS - 1);
}

static void drafts_yield_to_prefill_and_to_a_full_batch(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, N_SEQS);
    add(&sim, 0, periodic_text, 2 * PERIOD);
    assert_true(run(&sim, periodic_text, INFINITY, 10) > 0);
    const struct sequence *prompt = add(&sim, 0, periodic_text, 300);
    while (prompt->n_computed < prompt->n_prompt)
        assert_int_equal(run(&sim, periodic_text, 30, 1), 0);
    assert_true(run(&sim, periodic_text, INFINITY, 10) > 0);
    while (sim.n_seqs < N_SEQS)
        add(&sim, 0, periodic_text, 2 * PERIOD);
    assert_int_equal(run(&sim, periodic_text, INFINITY, 10), 0);
}

static void drafts_keep_the_step_budget_and_do_not_raise_it(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, 64);
    for (int i = 0; i < 2; i++)
        add(&sim, i, periodic_text, 2 * PERIOD);
    run(&sim, periodic_text, INFINITY, 2);
    double budget = step_budget_work(&sim.step_budget, &sim.s, 1);
    int longest = 0;
    for (int i = 0; i < 20; i++) {
        step(&sim, periodic_text, 9.5);
        longest = MAX(longest, sim.s->batch.n_tokens);
    }
    assert_int_equal(longest, 9);
    run(&sim, periodic_text, INFINITY, 20);
    assert_true(sim.s->n_draft > 9);
    assert_true(step_budget_work(&sim.step_budget, &sim.s, 1) == budget);

    /* A high usual latency, as left by a large batch, decays even though every step has drafts. */
    sim.seqs[0].usual_itl_ns = sim.seqs[1].usual_itl_ns = 500000000;
    run(&sim, periodic_text, INFINITY, 40);
    assert_in_range(sim.seqs[0].usual_itl_ns, 22000000, 60000000);
}

static void tenants_share_draft_rows_and_are_charged_once_for_each(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, N_SEQS);
    struct sequence *a = add(&sim, 0, periodic_text, 2 * PERIOD),
                    *b = add(&sim, 1, periodic_text, 2 * PERIOD);
    run(&sim, periodic_text, INFINITY, 30);
    assert_true(a->n_accepted > 50 && a->n_accepted == b->n_accepted);

    /* Tenant `a` has the higher virtual time, so nothing but its own charges can raise that. */
    for (int i = 0; i < 10; i++) {
        double virtual_time = a->queue->virtual_time;
        int n_drafted = a->n_drafted;
        step(&sim, i % 3 ? periodic_text : unique_text, INFINITY);
        assert_true(a->queue->virtual_time - virtual_time == 1 + a->n_drafted - n_drafted);
    }
    assert_true(a->n_drafted > a->n_accepted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copied_text_is_drafted_a_page_per_step),
        cmocka_unit_test(drafts_stop_when_they_miss_and_start_again),
        cmocka_unit_test(drafts_yield_to_prefill_and_to_a_full_batch),
        cmocka_unit_test(drafts_keep_the_step_budget_and_do_not_raise_it),
        cmocka_unit_test(tenants_share_draft_rows_and_are_charged_once_for_each),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
