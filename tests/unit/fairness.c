/* Seeded simulations of tenants that share one scheduler. */
#include <math.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "tests/support/fake.h"
#include "tests/support/unit.h"

enum { N_TENANTS = 4, N_SLOTS = 16, STEP_WORK = 64, BACKLOG_MAX = 40 };

/* A tenant keeps `backlog` requests in the scheduler, with a mean of `n_in` and `n_out` tokens. */
struct workload {
    int weight, backlog, n_in, n_out;
};

struct request {
    struct sequence seq;
    int size, n_counted;
    bool live;
};

struct tenant {
    struct account account;
    struct workload workload;
    struct request requests[BACKLOG_MAX];
    double n_tokens; /* computed for the first time */
};

struct sim {
    uint64_t random;
    struct cache_budget budget;
    struct fake_model model;
    struct tenant tenants[N_TENANTS];
    int64_t n_started;
};

static struct sim *sim_new(int n_pages, uint64_t seed)
{
    struct sim *sim = xcalloc(1, sizeof *sim);
    sim->random = seed << 32;
    sim->budget = (struct cache_budget){n_pages, n_pages, 0};
    fake_open(&sim->model, &(struct scheduler_config){N_SLOTS, 256, INFINITY, .speculates = false},
              n_pages, 1, &sim->budget);
    for (int i = 0; i < N_TENANTS; i++)
        sim->tenants[i].account = (struct account){.id = i, .weight = 1};
    return sim;
}

static void end(struct sim *sim, struct request *request)
{
    scheduler_remove(&sim->model.scheduler, &request->seq, true);
    sequence_destroy(&request->seq);
    request->live = false;
}

static void sim_free(struct sim *sim)
{
    for (int i = 0; i < N_TENANTS * BACKLOG_MAX; i++)
        if (sim->tenants[i / BACKLOG_MAX].requests[i % BACKLOG_MAX].live)
            end(sim, &sim->tenants[i / BACKLOG_MAX].requests[i % BACKLOG_MAX]);
    fake_close(&sim->model);
    free(sim);
}

DEFINE_CLEANUP(struct sim *, sim_free)

/* Requests with the same nonzero `text` share their prefix. A `text` of 0 is unique. */
static void start(struct sim *sim, struct tenant *tenant, struct request *request, int text,
                  int n_in, int n_out)
{
    *request = (struct request){
        .seq = {.rank = ++sim->n_started,
                .account = &tenant->account,
                .chain.tenant = tenant->account.id,
                .use_cache = true},
        .size = n_in + n_out,
        .live = true,
    };
    for (int i = 0; i < n_in; i++)
        tokens_add(&request->seq.tokens, text ? -text : (int32_t)sim->n_started);
    sequence_init(&request->seq, request->size);
    scheduler_add(&sim->model.scheduler, &request->seq);
}

static void step(struct sim *sim)
{
    struct scheduler *s = &sim->model.scheduler;
    for (struct tenant *it = sim->tenants; it < sim->tenants + N_TENANTS; it++) {
        it->account.weight = it->workload.weight ?: 1;
        for (int i = 0; i < it->workload.backlog; i++)
            if (!it->requests[i].live)
                start(sim, it, &it->requests[i], 0,
                      1 + (int)random_below(&sim->random, 2 * it->workload.n_in),
                      1 + (int)random_below(&sim->random, 2 * it->workload.n_out));
    }
    scheduler_plan(s, STEP_WORK);
    scheduler_advance(s);
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct request *request = CONTAINER_OF(s->scheduled[i], struct request, seq);
        int n_own = request->seq.n_computed_max - sequence_n_cached(&request->seq);
        CONTAINER_OF(request->seq.account, struct tenant, account)->n_tokens +=
            n_own - request->n_counted;
        request->n_counted = n_own;
        if (sequence_n_uncomputed(&request->seq) == 0)
            tokens_add(&request->seq.tokens, 0);
        if ((int)request->seq.tokens.n == request->size)
            end(sim, request);
    }
}

/* Returns the spread of the backlogged tenants' weighted tokens, as a fraction of the lowest. */
static double run(struct sim *sim, int n_steps)
{
    for (int i = 0; i < N_TENANTS; i++)
        sim->tenants[i].n_tokens = 0;
    while (n_steps-- > 0)
        step(sim);
    double least = INFINITY, most = 0;
    for (const struct tenant *it = sim->tenants; it < sim->tenants + N_TENANTS; it++) {
        least = it->workload.backlog ? fmin(least, it->n_tokens / it->account.weight) : least;
        most = fmax(most, it->n_tokens / it->account.weight);
    }
    return most / least - 1;
}

static void check_shares(const struct workload workloads[static N_TENANTS])
{
    double worst = 0;
    for (int seed = 0; seed < 6; seed++) {
        CLEANUP(sim_freep) struct sim *sim = sim_new(seed % 2 ? 100 : 2000, seed);
        for (int i = 0; i < N_TENANTS; i++)
            sim->tenants[i].workload = workloads[i];
        worst = fmax(worst, run(sim, 5000));
    }
    printf("# at most %.2f%% apart\n", 100 * worst);
    assert_true(worst < 0.05);
}

static void equal_weights_get_equal_tokens_whatever_their_backlog(void **state)
{
    check_shares((struct workload[]){{1, 40, 100, 50}, {1, 17, 100, 50}, {0}, {0}});
}

static void equal_weights_get_equal_tokens_whatever_their_request_sizes(void **state)
{
    check_shares(
        (struct workload[]){{1, 40, 300, 2}, {1, 20, 4, 100}, {1, 20, 60, 60}, {1, 30, 10, 10}});
}

static void weights_divide_the_tokens(void **state)
{
    check_shares((struct workload[]){{1, 40, 100, 50}, {3, 20, 100, 50}, {2, 20, 20, 80}, {0}});
}

static void an_idle_or_light_tenant_earns_no_credit(void **state)
{
    for (int is_light = 0; is_light < 2; is_light++) {
        CLEANUP(sim_freep) struct sim *sim = sim_new(2000, 1);
        struct tenant *late = &sim->tenants[1];
        sim->tenants[0].workload = (struct workload){1, 40, 30, 30};
        if (is_light)
            start(sim, late, &late->requests[BACKLOG_MAX - 1], 0, 1, 9000);
        run(sim, 5000);
        late->workload = (struct workload){1, 30, 30, 30};
        assert_true(run(sim, 1000) < 0.05);
    }
}

static void spare_capacity_is_used(void **state)
{
    CLEANUP(sim_freep) struct sim *sim = sim_new(2000, 1);
    sim->tenants[0].workload = (struct workload){1, 40, 100, 50};
    sim->tenants[1].workload = (struct workload){100, 1, 4, 100};
    for (int i = 0; i < 2000; i++) {
        step(sim);
        assert_int_equal(sim->model.scheduler.batch.n_seqs > 0, true);
        assert_in_range(sim->model.scheduler.n_running, N_SLOTS - 3, N_SLOTS);
    }
    assert_true(sim->tenants[0].n_tokens > 10 * sim->tenants[1].n_tokens);
}

/* Runs one request of tenant 1, and returns the steps until its first token. */
static int run_request(struct sim *sim, int text, int n_in, int *n_reused)
{
    struct tenant *light = &sim->tenants[1];
    start(sim, light, light->requests, text, n_in, 1);
    int n = 0;
    for (; light->requests->live; n++)
        step(sim);
    *n_reused = sequence_n_cached(&light->requests->seq);
    return n;
}

static void a_flooding_tenant_neither_delays_nor_evicts_another(void **state)
{
    for (int n_pages = 100; n_pages <= 2000; n_pages *= 20) {
        CLEANUP(sim_freep) struct sim *sim = sim_new(n_pages, 1);
        int n_reused;
        run_request(sim, 1, 401, &n_reused);
        sim->tenants[0].workload = (struct workload){1, 40, 128, 64};
        for (int i = 0; i < 20; i++) {
            run(sim, 300);
            assert_in_range(run_request(sim, 2, 12, &n_reused), 1, 2);
        }
        run_request(sim, 1, 401, &n_reused);
        assert_int_equal(n_reused, 400);
    }
}

static void recomputing_after_a_pause_is_charged(void **state)
{
    CLEANUP(sim_freep) struct sim *sim = sim_new(2000, 1);
    struct scheduler *s = &sim->model.scheduler;
    struct tenant *pausing = &sim->tenants[0], *light = &sim->tenants[1];
    start(sim, pausing, pausing->requests, 0, 9000, 1);
    run(sim, 10);
    start(sim, light, light->requests, 0, 20 * STEP_WORK, 1);
    for (int i = 0; i < 45; i++) {
        scheduler_remove(s, &pausing->requests->seq, false);
        cache_clear(s->cache, pausing->requests->seq.tenant, true);
        scheduler_add(s, &pausing->requests->seq);
        step(sim);
    }
    assert_false(light->requests->live);
}

static void a_request_that_does_not_fit_blocks_no_other_tenant(void **state)
{
    CLEANUP(sim_freep) struct sim *sim = sim_new(200, 1);
    struct tenant *other = &sim->tenants[0];
    start(sim, other, &other->requests[0], 0, 800, 2000);
    start(sim, other, &other->requests[1], 0, 3000, 1);
    run(sim, 20);
    int n_reused;
    run_request(sim, 1, 1000, &n_reused);
    assert_int_equal(run_request(sim, 2, 8, &n_reused), 1);
}

static void a_request_for_the_whole_pool_preempts_endless_streams(void **state)
{
    CLEANUP(sim_freep) struct sim *sim = sim_new(200, 1);
    struct tenant *other = &sim->tenants[0];
    for (int i = 0; i < 2; i++)
        start(sim, other, &other->requests[i], 0, 20, 3000);
    run(sim, 10);
    int n_reused;
    run_request(sim, 1, 199 * PAGE_TOKENS, &n_reused);
    assert_in_range(other->n_tokens, 199 * PAGE_TOKENS - 600, 199 * PAGE_TOKENS + 600);
    assert_true(other->requests[0].live && other->requests[1].live);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_weights_get_equal_tokens_whatever_their_backlog),
        cmocka_unit_test(equal_weights_get_equal_tokens_whatever_their_request_sizes),
        cmocka_unit_test(weights_divide_the_tokens),
        cmocka_unit_test(an_idle_or_light_tenant_earns_no_credit),
        cmocka_unit_test(spare_capacity_is_used),
        cmocka_unit_test(a_flooding_tenant_neither_delays_nor_evicts_another),
        cmocka_unit_test(recomputing_after_a_pause_is_charged),
        cmocka_unit_test(a_request_that_does_not_fit_blocks_no_other_tenant),
        cmocka_unit_test(a_request_for_the_whole_pool_preempts_endless_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
