/* Where snapshots are taken, which of them survive, and what requests therefore recompute. */
#include "libkv/sched/snapshot.h"

#include <math.h>

#include "common/base/alloc.h"
#include "tests/support/fake.h"
#include "tests/support/unit.h"

enum { STEP_TOKENS = 256, N_SLOTS = 8 };

/* A state as large as 640 tokens of KV. */
#define LARGE_STATE ((struct cache_layout){1, 1, .windows = {0}, 40})

static struct account accounts[] = {{.id = 0, .weight = 1}, {.id = 1, .weight = 1}};

struct sim {
    struct cache_budget budget;
    struct fake_model model;
    int peak_active; /* pages */
};

/* A prompt is made of runs of one token each, as from TEXT({1, 100}, {2, 30}). */
struct run {
    int32_t token;
    int n;
};

#define TEXT(...) .text = ((const struct run[]){__VA_ARGS__, {0}})

enum { REPLY_TOKEN = 99 };

struct request {
    const struct run *text;
    int n_reply; /* beyond the first token */
    int n_system, n_stable;
    int tenant, n_public;
};

static void sim_open(struct sim *sim, struct cache_layout layout, int n_pages)
{
    *sim = (struct sim){.budget = {n_pages, n_pages, 0}};
    struct scheduler_config config = {N_SLOTS, STEP_TOKENS, INFINITY, .layout = layout};
    fake_open(&sim->model, &config, n_pages, 1, &sim->budget);
}

static void sim_close(struct sim *sim)
{
    fake_close(&sim->model);
}

static void start(struct sim *sim, struct sequence *seq, struct request request)
{
    static int64_t n_started;
    *seq = (struct sequence){
        .rank = n_started++,
        .account = &accounts[request.tenant],
        .chain = {.tenant = request.tenant, .n_public = request.n_public},
        .eviction_priority = EVICTION_PRIORITY_NORMAL,
        .use_cache = true,
        .n_system_tokens = request.n_system,
        .n_stable_tokens = request.n_stable,
    };
    for (const struct run *run = request.text; run->token; run++)
        for (int i = 0; i < run->n; i++)
            tokens_add(&seq->tokens, run->token);
    sequence_init(seq, (int)seq->tokens.n + request.n_reply + 1);
    scheduler_add(&sim->model.scheduler, seq);
}

static void step(struct sim *sim, double work)
{
    struct scheduler *s = &sim->model.scheduler;
    scheduler_plan(s, work);
    sim->peak_active = MAX(sim->peak_active, cache_count(s->cache).active);
    fake_compute(&sim->model);
    scheduler_advance(s);
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct sequence *seq = s->scheduled[i];
        if (sequence_n_uncomputed(seq) == 0)
            tokens_add(&seq->tokens, REPLY_TOKEN);
        if (seq->tokens.n == seq->tokens.capacity)
            scheduler_remove(s, seq, true);
    }
    fake_finish_transfers(&sim->model);
}

static void run(struct sim *sim)
{
    while (scheduler_best_ranked(&sim->model.scheduler))
        step(sim, INFINITY);
}

static int run_request(struct sim *sim, struct request request)
{
    CLEANUP(sequence_destroy) struct sequence seq;
    start(sim, &seq, request);
    run(sim);
    return sequence_n_cached(&seq);
}

/* Runs one request, and gives how many of its tokens were cached. */
#define CACHED(sim, ...) run_request(sim, (struct request){__VA_ARGS__})

/* These tests run for each layout. */
static struct cache_layout layout_of(void **state)
{
    return *(struct cache_layout *)*state;
}

static void a_system_prompt_hits_on_its_second_use(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, layout_of(state), 1000);
    assert_int_equal(CACHED(&sim, TEXT({1, 330}, {2, 200}), .n_system = 330), 0);
    assert_int_equal(CACHED(&sim, TEXT({1, 330}, {3, 200}), .n_system = 330), 320);
    assert_int_equal(CACHED(&sim, TEXT({1, 330}, {3, 200}), .n_system = 330, .tenant = 1), 0);
}

static void an_observed_branch_hits_on_its_third_use(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, layout_of(state), 1000);
    assert_int_equal(CACHED(&sim, TEXT({1, 330}, {2, 200})), 0);
    assert_int_equal(CACHED(&sim, TEXT({1, 330}, {3, 200})), 0);
    assert_int_equal(CACHED(&sim, TEXT({1, 330}, {4, 200})), 320);
}

static void a_turn_resumes_wherever_its_history_was_kept(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, layout_of(state), 1000);
    struct request first = {TEXT({1, 300}, {2, 100}), .n_reply = 200, .n_stable = 300};
    assert_int_equal(run_request(&sim, first), 0);
    assert_int_equal(run_request(&sim, first), 384);
    assert_int_equal(CACHED(&sim, TEXT({1, 300}, {2, 100}, {REPLY_TOKEN, 201}, {3, 9})), 592);
    assert_int_equal(CACHED(&sim, TEXT({1, 300}, {4, 50})), 288);
}

static void an_edit_inside_a_long_prompt_resumes_from_a_regular_snapshot(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, layout_of(state), 1000);
    assert_int_equal(CACHED(&sim, TEXT({1, 6000})), 0);
    assert_int_equal(CACHED(&sim, TEXT({1, 5000}, {2, 10})), 4096);
}

/* The pool has no room for the prefix twice. */
static void requests_on_one_cold_prefix_compute_it_once(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, layout_of(state), 200);
    struct sequence seqs[N_SLOTS];
    for (int i = 0; i < N_SLOTS; i++)
        start(&sim, &seqs[i], (struct request){TEXT({1, 1600}, {2 + i, 20})});
    run(&sim);
    assert_int_equal(sim.model.n_computed, 1600 + N_SLOTS * 20);
    for (int i = 0; i < N_SLOTS; i++)
        sequence_destroy(&seqs[i]);
}

static void a_follower_outlives_its_leader_and_blocks_nobody(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, layout_of(state), 1000);
    CLEANUP(sequence_destroy) struct sequence leader;
    CLEANUP(sequence_destroy) struct sequence follower;
    CLEANUP(sequence_destroy) struct sequence other;
    start(&sim, &leader, (struct request){TEXT({1, 1600}, {2, 20})});
    start(&sim, &follower, (struct request){TEXT({1, 1600}, {3, 20})});
    start(&sim, &other, (struct request){TEXT({4, 10})});
    step(&sim, INFINITY);
    assert_true(sequence_is_following(&follower));
    assert_int_equal(other.tokens.n, 11);
    int n_computed = leader.n_computed / PAGE_TOKENS * PAGE_TOKENS;
    scheduler_remove(&sim.model.scheduler, &leader, true);
    run(&sim);
    assert_true(n_computed > 0);
    assert_int_equal(sequence_n_cached(&follower), n_computed);
}

static void a_preemption_loses_few_tokens(void **state)
{
    for (int work = 7; work < STEP_TOKENS; work *= 3) {
        CLEANUP(sim_close) struct sim sim;
        sim_open(&sim, layout_of(state), 1000);
        CLEANUP(sequence_destroy) struct sequence seq;
        start(&sim, &seq, (struct request){TEXT({1, 700}), .n_reply = 50});
        for (int i = 1; seq.state != SEQUENCE_PAUSED; i++) {
            int n_computed = seq.n_computed;
            bool preempts = i % 23 == 0 || (work > 50 && i == 2);
            if (preempts)
                scheduler_preempt(&sim.model.scheduler);
            step(&sim, work);
            int n_lost = n_computed - sim.model.scheduler.batch.seqs[0].position;
            assert_in_range(n_lost, 0, n_computed > 700 ? PAGE_TOKENS - 1 : 64 + PAGE_TOKENS);
        }
        assert_true(sim.model.scheduler.n_preemptions > 0);
    }
}

/* Tenants share the snapshot at a published prefix's end, but not their own snapshots inside it. */
static void only_the_publishers_snapshots_are_shared(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, layout_of(state), 1000);
    assert_int_equal(CACHED(&sim, TEXT({1, 650}), .n_public = CHAIN_PUBLIC), 0);
    assert_int_equal(CACHED(&sim, TEXT({1, 650}, {2, 30}), .tenant = 1, .n_public = 40), 640);
    struct request inside = {TEXT({1, 330}, {2, 30}), .n_system = 330, .n_public = 20};
    assert_int_equal(run_request(&sim, inside), 0);
    inside.tenant = 1;
    assert_int_equal(run_request(&sim, inside), 0);
    assert_int_equal(CACHED(&sim, TEXT({1, 330}, {3, 30}), .tenant = 1, .n_public = 20), 320);
}

/* 40 turns leave 80 snapshots of 40 pages, in a pool of 1000 pages. */
static void superseded_snapshots_displace_nothing_and_are_not_saved(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, LARGE_STATE, 1000);
    sim.model.has_tier = true;
    CACHED(&sim, TEXT({7, 200}));
    struct run text[2 * 40 + 1] = {0};
    for (int turn = 0; turn < 40; turn++) {
        text[2 * turn] = (struct run){1, 23};
        assert_int_equal(CACHED(&sim, .text = text, .n_reply = 24),
                         MAX(turn * 48 - PAGE_TOKENS, 0));
        text[2 * turn + 1] = (struct run){REPLY_TOKEN, 25};
    }
    assert_int_equal(sim.model.n_records, 0);
    assert_int_equal(CACHED(&sim, TEXT({7, 200})), 192);
}

/* The pool has no room for a snapshot beside the sequence's two states. */
static void a_snapshot_is_saved_before_its_pages_become_the_next_state(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, LARGE_STATE, 100);
    sim.model.has_tier = true;
    CACHED(&sim, TEXT({1, 100}, {2, 100}), .n_system = 100, .n_reply = 40);
    assert_int_equal(CACHED(&sim, TEXT({1, 100}, {3, 50}), .n_system = 100), 96);
    assert_int_equal(CACHED(&sim, TEXT({1, 100}, {2, 100}), .n_system = 100), 192);
}

static void eviction_goes_by_work_saved_for_each_page_and_by_age(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, LARGE_STATE, 400);
    CACHED(&sim, TEXT({1, 1601}));
    for (int i = 0; i < 12; i++)
        CACHED(&sim, TEXT({10 + i, 33}));
    assert_int_equal(CACHED(&sim, TEXT({10, 33})), 0);
    assert_int_equal(CACHED(&sim, TEXT({21, 33})), 32);
    assert_int_equal(CACHED(&sim, TEXT({1, 1601})), 1600);
    for (int i = 0; i < 200; i++)
        CACHED(&sim, TEXT({100 + i, 33}));
    assert_int_equal(CACHED(&sim, TEXT({1, 1601})), 0);
}

/* Each shape's pages are those of one global layer in five, six or two, or of every layer. */
static void a_window_keeps_little_more_than_it_needs(void **state)
{
    enum { N_TOKENS = 32768, N_PAGES = N_TOKENS / PAGE_TOKENS };
    const struct cache_layout layouts[] = {
        {1, 5, .windows = {0, 512, 512, 512, 512}},
        {1, 6, .windows = {0, 1024, 1024, 1024, 1024, 1024}},
        {1, 2, .windows = {0, 128}},
        {1, 1, .windows = {4096}},
    };
    for (const struct cache_layout *it = layouts; it < layouts + ARRAY_SIZE(layouts); it++) {
        int n_needed = groups_snapshot_pages(it, N_PAGES) + (it->windows[0] ? 0 : N_PAGES);
        for (int max_tokens = STEP_TOKENS; max_tokens <= 4096; max_tokens *= 16)
            assert_true(groups_sequence_pages(it, 0, N_TOKENS, max_tokens) <= 1.13 * n_needed);
    }

    /* A long prompt runs in a pool of exactly the size that groups_context asks for. */
    int n_pages = groups_sequence_pages(&FAKE_WINDOWED, 0, 4000, STEP_TOKENS);
    assert_int_equal(groups_context(&FAKE_WINDOWED, n_pages, 9000, STEP_TOKENS), 4000);
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, FAKE_WINDOWED, n_pages);
    CACHED(&sim, TEXT({1, 3900}), .n_reply = 99);
    assert_int_equal(sim.model.n_computed, 3999);
    assert_in_range(sim.peak_active, 250, 250 + 2 * (STEP_TOKENS / PAGE_TOKENS + 2));
}

/* A page that is still loading has its key, so a recomputed copy of that page could not take it. */
static void after_a_failed_load_a_sequence_waits_for_its_other_loads(void **state)
{
    CLEANUP(sim_close) struct sim sim;
    sim_open(&sim, FAKE_WINDOWED, groups_sequence_pages(&FAKE_WINDOWED, 0, 1000, STEP_TOKENS));
    sim.model.has_tier = true;
    CACHED(&sim, TEXT({1, 161}));
    CACHED(&sim, TEXT({2, 990}));

    CLEANUP(sequence_destroy) struct sequence seq;
    start(&sim, &seq, (struct request){TEXT({1, 161})});
    for (;;) {
        scheduler_plan(&sim.model.scheduler, INFINITY);
        if (seq.state == SEQUENCE_RUNNING)
            break;
        fake_finish_transfers(&sim.model);
    }
    assert_int_equal(seq.groups->phase, GROUPS_LOADING);
    assert_true(cache_page(sim.model.scheduler.cache, seq.block_table[5])->loading);
    fake_finish_transfer(&sim.model, seq.block_table[5], false);
    scheduler_plan(&sim.model.scheduler, INFINITY);
    assert_int_equal(seq.groups->phase, GROUPS_LOADING);

    for (int page = 0; page < cache_count(sim.model.scheduler.cache).pages; page++)
        fake_finish_transfer(&sim.model, page, false);
    run(&sim);
    assert_int_equal(sequence_n_cached(&seq), 0);
    assert_int_equal(CACHED(&sim, TEXT({1, 161})), 160);
}

int main(void)
{
    struct cache_layout layouts[] = {FAKE_HYBRID, FAKE_WINDOWED, FAKE_WINDOW_ONLY, FAKE_MIXED};
#define FOR_EACH_LAYOUT(test)                                                                   \
    cmocka_unit_test_prestate(test, &layouts[0]), cmocka_unit_test_prestate(test, &layouts[1]), \
        cmocka_unit_test_prestate(test, &layouts[2]), cmocka_unit_test_prestate(test, &layouts[3])
    const struct CMUnitTest tests[] = {
        FOR_EACH_LAYOUT(a_system_prompt_hits_on_its_second_use),
        cmocka_unit_test_prestate(an_observed_branch_hits_on_its_third_use, &layouts[0]),
        cmocka_unit_test_prestate(an_observed_branch_hits_on_its_third_use, &layouts[1]),
        FOR_EACH_LAYOUT(a_turn_resumes_wherever_its_history_was_kept),
        FOR_EACH_LAYOUT(an_edit_inside_a_long_prompt_resumes_from_a_regular_snapshot),
        FOR_EACH_LAYOUT(requests_on_one_cold_prefix_compute_it_once),
        FOR_EACH_LAYOUT(a_follower_outlives_its_leader_and_blocks_nobody),
        FOR_EACH_LAYOUT(a_preemption_loses_few_tokens),
        FOR_EACH_LAYOUT(only_the_publishers_snapshots_are_shared),
        cmocka_unit_test(superseded_snapshots_displace_nothing_and_are_not_saved),
        cmocka_unit_test(a_snapshot_is_saved_before_its_pages_become_the_next_state),
        cmocka_unit_test(eviction_goes_by_work_saved_for_each_page_and_by_age),
        cmocka_unit_test(a_window_keeps_little_more_than_it_needs),
        cmocka_unit_test(after_a_failed_load_a_sequence_waits_for_its_other_loads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
