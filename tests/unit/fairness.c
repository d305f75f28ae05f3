/* Seeded simulations of tenants who share one scheduler. */
#include <math.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "tests/support/fake.h"
#include "tests/support/unit.h"

enum { N_TENANTS = 4, N_SLOTS = 16, STEP_WORK = 64, BACKLOG_MAX = 40 };

/* It keeps `backlog` requests in the scheduler, of up to twice these sizes. */
struct habit {
    int weight, backlog, n_in, n_out;
};

struct request {
    struct sequence seq;
    int size, n_counted;
    bool live;
};

struct tenant {
    struct account account;
    struct habit habit;
    struct request requests[BACKLOG_MAX];
    double n_tokens; /* computed for the first time */
};

struct office {
    uint64_t random;
    struct cache_budget budget;
    struct fake_model model;
    struct tenant tenants[N_TENANTS];
    int64_t n_started;
};

static struct office *office_new(int n_pages, uint64_t seed)
{
    struct office *office = xcalloc(1, sizeof *office);
    office->random = seed << 32;
    office->budget = (struct cache_budget){n_pages, n_pages, 0};
    fake_open(&office->model, &(struct scheduler_config){N_SLOTS, 256, INFINITY, false}, n_pages, 1,
              &office->budget);
    for (int i = 0; i < N_TENANTS; i++)
        office->tenants[i].account = (struct account){.id = i, .weight = 1};
    return office;
}

static void end(struct office *office, struct request *request)
{
    scheduler_remove(&office->model.scheduler, &request->seq, true);
    sequence_destroy(&request->seq);
    request->live = false;
}

static void office_free(struct office *office)
{
    for (int i = 0; i < N_TENANTS * BACKLOG_MAX; i++)
        if (office->tenants[i / BACKLOG_MAX].requests[i % BACKLOG_MAX].live)
            end(office, &office->tenants[i / BACKLOG_MAX].requests[i % BACKLOG_MAX]);
    fake_close(&office->model);
    free(office);
}

DEFINE_CLEANUP(struct office *, office_free)

/* `text` 0 is a new one. */
static void start(struct office *office, struct tenant *tenant, struct request *request, int text,
                  int n_in, int n_out)
{
    *request = (struct request){
        .seq = {.rank = ++office->n_started,
                .account = &tenant->account,
                .chain.tenant = tenant->account.id,
                .shared = true},
        .size = n_in + n_out,
        .live = true,
    };
    for (int i = 0; i < n_in; i++)
        tokens_add(&request->seq.tokens, text ? -text : (int32_t)office->n_started);
    sequence_init(&request->seq, request->size);
    scheduler_add(&office->model.scheduler, &request->seq);
}

static void step(struct office *office)
{
    struct scheduler *s = &office->model.scheduler;
    for (struct tenant *it = office->tenants; it < office->tenants + N_TENANTS; it++) {
        it->account.weight = it->habit.weight ?: 1;
        for (int i = 0; i < it->habit.backlog; i++)
            if (!it->requests[i].live)
                start(office, it, &it->requests[i], 0,
                      1 + (int)random_below(&office->random, 2 * it->habit.n_in),
                      1 + (int)random_below(&office->random, 2 * it->habit.n_out));
    }
    scheduler_plan(s, STEP_WORK);
    scheduler_advance(s);
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct request *request = CONTAINER_OF(s->planned[i], struct request, seq);
        int n_own = request->seq.n_reached - sequence_reused(&request->seq);
        CONTAINER_OF(request->seq.account, struct tenant, account)->n_tokens +=
            n_own - request->n_counted;
        request->n_counted = n_own;
        if (sequence_gap(&request->seq) == 0)
            tokens_add(&request->seq.tokens, 0);
        if ((int)request->seq.tokens.n == request->size)
            end(office, request);
    }
}

/* Returns how far apart the weighted tokens of those with a backlog are, as a share of the least.
 */
static double run(struct office *office, int n_steps)
{
    for (int i = 0; i < N_TENANTS; i++)
        office->tenants[i].n_tokens = 0;
    while (n_steps-- > 0)
        step(office);
    double least = INFINITY, most = 0;
    for (const struct tenant *it = office->tenants; it < office->tenants + N_TENANTS; it++) {
        least = it->habit.backlog ? fmin(least, it->n_tokens / it->account.weight) : least;
        most = fmax(most, it->n_tokens / it->account.weight);
    }
    return most / least - 1;
}

static void check_shares(const struct habit habits[static N_TENANTS])
{
    double worst = 0;
    for (int seed = 0; seed < 6; seed++) {
        CLEANUP(office_freep) struct office *office = office_new(seed % 2 ? 100 : 2000, seed);
        for (int i = 0; i < N_TENANTS; i++)
            office->tenants[i].habit = habits[i];
        worst = fmax(worst, run(office, 5000));
    }
    printf("# at most %.2f%% apart\n", 100 * worst);
    assert_true(worst < 0.05);
}

static void equals_get_the_same_however_much_they_queue(void **state)
{
    check_shares((struct habit[]){{1, 40, 100, 50}, {1, 17, 100, 50}, {0}, {0}});
}

static void and_whatever_the_shape_of_their_requests(void **state)
{
    check_shares(
        (struct habit[]){{1, 40, 300, 2}, {1, 20, 4, 100}, {1, 20, 60, 60}, {1, 30, 10, 10}});
}

static void weights_divide_the_tokens(void **state)
{
    check_shares((struct habit[]){{1, 40, 100, 50}, {3, 20, 100, 50}, {2, 20, 20, 80}, {0}});
}

static void neither_idling_nor_dawdling_banks_credit(void **state)
{
    for (int dawdles = 0; dawdles < 2; dawdles++) {
        CLEANUP(office_freep) struct office *office = office_new(2000, 1);
        struct tenant *late = &office->tenants[1];
        office->tenants[0].habit = (struct habit){1, 40, 30, 30};
        if (dawdles)
            start(office, late, &late->requests[BACKLOG_MAX - 1], 0, 1, 9000);
        run(office, 5000);
        late->habit = (struct habit){1, 30, 30, 30};
        assert_true(run(office, 1000) < 0.05);
    }
}

static void spare_capacity_is_used(void **state)
{
    CLEANUP(office_freep) struct office *office = office_new(2000, 1);
    office->tenants[0].habit = (struct habit){1, 40, 100, 50};
    office->tenants[1].habit = (struct habit){100, 1, 4, 100};
    for (int i = 0; i < 2000; i++) {
        step(office);
        assert_int_equal(office->model.scheduler.batch.n_seqs > 0, true);
        assert_in_range(office->model.scheduler.n_running, N_SLOTS - 3, N_SLOTS);
    }
    assert_true(office->tenants[0].n_tokens > 10 * office->tenants[1].n_tokens);
}

/* Returns the steps up to its first token. */
static int ask(struct office *office, int text, int n_in, int *n_reused)
{
    struct tenant *guest = &office->tenants[1];
    start(office, guest, guest->requests, text, n_in, 1);
    int n = 0;
    for (; guest->requests->live; n++)
        step(office);
    *n_reused = sequence_reused(&guest->requests->seq);
    return n;
}

static void a_flood_delays_nobody_and_evicts_only_its_own(void **state)
{
    for (int n_pages = 100; n_pages <= 2000; n_pages *= 20) {
        CLEANUP(office_freep) struct office *office = office_new(n_pages, 1);
        int n_reused;
        ask(office, 1, 401, &n_reused);
        office->tenants[0].habit = (struct habit){1, 40, 128, 64};
        for (int i = 0; i < 20; i++) {
            run(office, 300);
            assert_in_range(ask(office, 2, 12, &n_reused), 1, 2);
        }
        ask(office, 1, 401, &n_reused);
        assert_int_equal(n_reused, 400);
    }
}

static void pausing_makes_no_work_free(void **state)
{
    CLEANUP(office_freep) struct office *office = office_new(2000, 1);
    struct scheduler *s = &office->model.scheduler;
    struct tenant *sly = &office->tenants[0], *guest = &office->tenants[1];
    start(office, sly, sly->requests, 0, 9000, 1);
    run(office, 10);
    start(office, guest, guest->requests, 0, 20 * STEP_WORK, 1);
    for (int i = 0; i < 45; i++) {
        scheduler_remove(s, &sly->requests->seq, false);
        cache_clear(s->cache, sly->requests->seq.holding, true);
        scheduler_add(s, &sly->requests->seq);
        step(office);
    }
    assert_false(guest->requests->live);
}

static void a_request_that_does_not_fit_blocks_no_guest(void **state)
{
    CLEANUP(office_freep) struct office *office = office_new(200, 1);
    struct tenant *other = &office->tenants[0];
    start(office, other, &other->requests[0], 0, 800, 2000);
    start(office, other, &other->requests[1], 0, 3000, 1);
    run(office, 20);
    int n_reused;
    ask(office, 1, 1000, &n_reused);
    assert_int_equal(ask(office, 2, 8, &n_reused), 1);
}

static void one_that_needs_the_whole_pool_gets_it_from_endless_streams(void **state)
{
    CLEANUP(office_freep) struct office *office = office_new(200, 1);
    struct tenant *other = &office->tenants[0];
    for (int i = 0; i < 2; i++)
        start(office, other, &other->requests[i], 0, 20, 3000);
    run(office, 10);
    int n_reused;
    ask(office, 1, 199 * PAGE_TOKENS, &n_reused);
    assert_in_range(other->n_tokens, 199 * PAGE_TOKENS - 600, 199 * PAGE_TOKENS + 600);
    assert_true(other->requests[0].live && other->requests[1].live);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equals_get_the_same_however_much_they_queue),
        cmocka_unit_test(and_whatever_the_shape_of_their_requests),
        cmocka_unit_test(weights_divide_the_tokens),
        cmocka_unit_test(neither_idling_nor_dawdling_banks_credit),
        cmocka_unit_test(spare_capacity_is_used),
        cmocka_unit_test(a_flood_delays_nobody_and_evicts_only_its_own),
        cmocka_unit_test(pausing_makes_no_work_free),
        cmocka_unit_test(a_request_that_does_not_fit_blocks_no_guest),
        cmocka_unit_test(one_that_needs_the_whole_pool_gets_it_from_endless_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
