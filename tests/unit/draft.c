/* When drafts are made, how long they are, and who pays. unit/scheduler.c has them in a crowd. */
#include "libkv/sched/draft.h"

#include <math.h>

#include "libkv/sched/pace.h"
#include "tests/support/fake.h"
#include "tests/support/unit.h"

enum { N_PAGES = 1000, N_SEQS = 8, SIZE = 1500, PERIOD = 37 };

struct stage {
    struct account accounts[2];
    struct cache_budget budget;
    struct fake_model model;
    struct scheduler *s;
    struct pace pace;
    struct sequence seqs[N_SEQS];
    int n_seqs;
};

/* A text, as the token at each position. */
typedef int32_t text(int position);

static int32_t refrain(int position)
{
    return position % PERIOD;
}

static int32_t novelty(int position)
{
    return position;
}

/* Every pair of tokens has been seen before, and says nothing about the next. */
static int32_t babble(int position)
{
    return (int32_t)(random_at(1, position) % 12);
}

static void open_stage(struct stage *stage, int max_seqs)
{
    *stage = (struct stage){.accounts = {{.id = 0, .weight = 1}, {.id = 1, .weight = 2}},
                            .budget = {N_PAGES, N_PAGES, 0},
                            .s = &stage->model.scheduler};
    fake_open(&stage->model, &(struct scheduler_config){max_seqs, 512, INFINITY, true}, N_PAGES, 1,
              &stage->budget);
}

static void close_stage(struct stage *stage)
{
    for (int i = 0; i < stage->n_seqs; i++)
        sequence_destroy(&stage->seqs[i]);
    fake_close(&stage->model);
}

static struct sequence *add(struct stage *stage, int tenant, text *prompt, int n_prompt)
{
    struct sequence *seq = &stage->seqs[stage->n_seqs++];
    *seq = (struct sequence){.rank = stage->n_seqs, .account = &stage->accounts[tenant]};
    seq->chain.root.bytes[0] = (uint8_t)stage->n_seqs;
    for (int i = 0; i < n_prompt; i++)
        tokens_add(&seq->tokens, prompt(i));
    sequence_init(seq, SIZE);
    scheduler_add(stage->s, seq);
    return seq;
}

/* All go on with one text. A step takes 20 ms, and 1 ms for each token. */
static void step(struct stage *stage, text *reply, double work)
{
    struct scheduler *s = stage->s;
    scheduler_plan(s, work);
    fake_compute(&stage->model);
    pace_observe(&stage->pace, s, (20 + s->batch.n_tokens) * INT64_C(1000000));
    scheduler_advance(s);
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct sequence *seq = s->planned[i];
        for (bool more = sequence_gap(seq) == 0; more; more = draft_confirm(s, seq))
            tokens_add(&seq->tokens, reply((int)seq->tokens.n));
    }
}

/* Returns the rows that were drafted on the way. */
static int run(struct stage *stage, text *reply, double work, int n_steps)
{
    int n = 0;
    for (int i = 0; i < n_steps; i++, n += stage->s->n_draft)
        step(stage, reply, work);
    return n;
}

static void a_copy_goes_a_page_at_a_step(void **state)
{
    CLEANUP(close_stage) struct stage stage;
    open_stage(&stage, 64);
    struct sequence *seq = add(&stage, 0, refrain, PERIOD);
    run(&stage, refrain, INFINITY, 20);
    assert_int_equal(run(&stage, refrain, INFINITY, 10), 10 * (PAGE_TOKENS - 1));
    assert_int_equal(seq->n_accepted, seq->n_drafted);
    assert_int_equal(seq->tokens.n, PERIOD + 30 + seq->n_accepted);
}

static void drafts_stop_when_they_miss_and_start_again(void **state)
{
    CLEANUP(close_stage) struct stage stage;
    open_stage(&stage, 64);
    struct sequence *seq = add(&stage, 0, babble, 300);
    run(&stage, babble, INFINITY, 100);
    assert_true(seq->n_drafted > seq->n_accepted);
    /* One guess in 12 is right. Drafting each would make 500. */
    assert_in_range(run(&stage, babble, INFINITY, 500), 0, 100);
    run(&stage, novelty, INFINITY, 2);
    assert_int_equal(run(&stage, novelty, INFINITY, 50), 0);
    run(&stage, refrain, INFINITY, PERIOD + 30);
    assert_int_equal(run(&stage, refrain, INFINITY, 1), PAGE_TOKENS - 1);
}

static void drafts_give_way_to_prompts_and_to_a_full_batch(void **state)
{
    CLEANUP(close_stage) struct stage stage;
    open_stage(&stage, N_SEQS);
    add(&stage, 0, refrain, 2 * PERIOD);
    assert_true(run(&stage, refrain, INFINITY, 10) > 0);
    const struct sequence *prompt = add(&stage, 0, refrain, 300);
    while (prompt->n_computed < prompt->n_prompt)
        assert_int_equal(run(&stage, refrain, 30, 1), 0);
    assert_true(run(&stage, refrain, INFINITY, 10) > 0);
    while (stage.n_seqs < N_SEQS)
        add(&stage, 0, refrain, 2 * PERIOD);
    assert_int_equal(run(&stage, refrain, INFINITY, 10), 0);
}

static void drafts_keep_to_the_pace_and_do_not_set_it(void **state)
{
    CLEANUP(close_stage) struct stage stage;
    open_stage(&stage, 64);
    for (int i = 0; i < 2; i++)
        add(&stage, i, refrain, 2 * PERIOD);
    run(&stage, refrain, INFINITY, 2);
    double budget = pace_budget(&stage.pace, &stage.s, 1);
    int longest = 0;
    for (int i = 0; i < 20; i++) {
        step(&stage, refrain, 9.5);
        longest = MAX(longest, stage.s->batch.n_tokens);
    }
    assert_int_equal(longest, 9);
    run(&stage, refrain, INFINITY, 20);
    assert_true(stage.s->n_draft > 9);
    assert_true(pace_budget(&stage.pace, &stage.s, 1) == budget);

    /* Streams that got used to a crowd's gaps forget them, though every step has a draft. */
    stage.seqs[0].usual_gap_ns = stage.seqs[1].usual_gap_ns = 500000000;
    run(&stage, refrain, INFINITY, 40);
    assert_in_range(stage.seqs[0].usual_gap_ns, 22000000, 60000000);
}

static void tenants_take_turns_and_pay_for_every_row_once(void **state)
{
    CLEANUP(close_stage) struct stage stage;
    open_stage(&stage, N_SEQS);
    struct sequence *a = add(&stage, 0, refrain, 2 * PERIOD),
                    *b = add(&stage, 1, refrain, 2 * PERIOD);
    run(&stage, refrain, INFINITY, 30);
    assert_true(a->n_accepted > 50 && a->n_accepted == b->n_accepted);

    /* The first tenant, who weighs least, is the one that others are levelled with. */
    for (int i = 0; i < 10; i++) {
        double served = a->lane->served;
        int n_drafted = a->n_drafted;
        step(&stage, i % 3 ? refrain : novelty, INFINITY);
        assert_true(a->lane->served - served == 1 + a->n_drafted - n_drafted);
    }
    assert_true(a->n_drafted > a->n_accepted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_goes_a_page_at_a_step),
        cmocka_unit_test(drafts_stop_when_they_miss_and_start_again),
        cmocka_unit_test(drafts_give_way_to_prompts_and_to_a_full_batch),
        cmocka_unit_test(drafts_keep_to_the_pace_and_do_not_set_it),
        cmocka_unit_test(tenants_take_turns_and_pay_for_every_row_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
