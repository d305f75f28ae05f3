/* Model residency, against a simulated clock. */
#include "libkv/sched/residency.h"

#include "common/base/clock.h"
#include "common/base/macros.h"
#include "tests/support/unit.h"

enum { N = 12, TICK_MS = 10 };
static const int64_t SECOND = NS_PER_S;

/* There is room for one model. */
struct sim {
    struct residency models[N], *all[N];
    int64_t now_ns, load_ns;
    int64_t service_ns[N], last_served_ns[N], longest_wait_ns[N];
    int n_loads;
};

static void set_up(struct sim *m, int64_t load_ms)
{
    *m = (struct sim){.load_ns = load_ms * NS_PER_MS};
    for (int i = 0; i < N; i++)
        m->all[i] = &m->models[i];
    m->models[0].is_resident = true;
}

static void tick(struct sim *m)
{
    int64_t elapsed_ns = TICK_MS * NS_PER_MS;
    m->now_ns += elapsed_ns;
    for (int i = 0; i < N; i++) {
        bool runs = m->models[i].is_resident && m->models[i].weight > 0;
        m->service_ns[i] += runs ? elapsed_ns : 0;
        if (!residency_is_waiting(&m->models[i]))
            m->last_served_ns[i] = m->now_ns;
        m->longest_wait_ns[i] = MAX(m->longest_wait_ns[i], m->now_ns - m->last_served_ns[i]);
    }
    residency_charge(m->all, N, elapsed_ns);
    struct residency *next = residency_next(m->all, N);
    struct residency *victim = next ? residency_victim(m->all, N, next, m->now_ns) : NULL;
    if (!victim)
        return;
    victim->is_resident = false;
    next->is_resident = true;
    next->load_ns = m->load_ns;
    next->used_ns = next->resident_ns = m->now_ns += m->load_ns;
    m->n_loads++;
    residency_charge(m->all, N, m->load_ns);
}

static void run(struct sim *m, int seconds)
{
    for (int64_t end_ns = m->now_ns + seconds * SECOND; m->now_ns < end_ns;)
        tick(m);
}

static void time_in_memory_follows_the_weights(void **state)
{
    for (int weight = 1; weight <= 9; weight += 2) {
        struct sim m;
        set_up(&m, 0);
        m.models[0].weight = weight;
        m.models[1].weight = 1;
        run(&m, 600);
        assert_float_equal((float)m.service_ns[0] / (float)m.service_ns[1], weight, 0.05 * weight);
        assert_true(m.longest_wait_ns[0] < 2 * SECOND);
        assert_true(m.longest_wait_ns[1] < (weight + 1) * SECOND);
    }
}

static void asking_for_many_models_earns_no_more_time(void **state)
{
    struct sim m;
    set_up(&m, 0);
    m.models[0].weight = 1;
    for (int i = 1; i < N; i++)
        m.models[i].weight = 1.0 / (N - 1);
    run(&m, 1000);
    assert_in_range(m.service_ns[0] / SECOND, 480, 520);
    for (int i = 1; i < N; i++)
        assert_in_range(m.service_ns[i] / SECOND, 40, 50);
}

static void loading_takes_at_most_a_third_of_the_time(void **state)
{
    struct sim m;
    set_up(&m, 5000);
    m.models[0].weight = m.models[1].weight = 1;
    run(&m, 1500);
    assert_in_range(m.n_loads, 90, 101);
}

static void a_model_that_was_alone_or_idle_has_no_debt_and_no_credit(void **state)
{
    struct sim m;
    set_up(&m, 0);
    m.models[0].weight = m.models[1].weight = 1;
    run(&m, 300);
    m.models[1].weight = 0;
    run(&m, 300);
    m.models[1].weight = m.models[2].weight = 1;
    run(&m, 30);
    for (int i = 0; i < 3; i++)
        assert_true(m.longest_wait_ns[i] < 4 * SECOND);
}

static void a_tenant_who_retries_gets_no_more_than_a_share(void **state)
{
    struct sim m;
    set_up(&m, 0);
    m.models[0].weight = 3;
    for (int64_t given_up_ns = 0; m.now_ns < 600 * SECOND; tick(&m)) {
        bool gives_up = m.service_ns[1] - given_up_ns >= 900 * NS_PER_MS;
        given_up_ns = gives_up ? m.service_ns[1] : given_up_ns;
        m.models[1].weight = !gives_up;
    }
    assert_in_range(m.service_ns[1] / SECOND, 130, 160);
}

static void a_turn_starts_once_the_pages_are_back(void **state)
{
    struct sim m;
    set_up(&m, 0);
    m.models[0].weight = m.models[1].weight = 1;
    m.models[0].is_restoring = true;
    run(&m, 100);
    m.models[0].is_restoring = false;
    m.models[0].restore_ns = m.now_ns;
    run(&m, 199);
    assert_int_equal(m.n_loads, 0);
    run(&m, 2);
    assert_int_equal(m.n_loads, 1);
}

static void an_idle_model_is_evicted_first_after_a_short_wait(void **state)
{
    struct residency busy = {1, true, .virtual_ns = 1e12}, waiting = {.weight = 1};
    struct residency idle = {0, true, .resident_ns = 100 * SECOND, .load_ns = 9 * SECOND,
                             .used_ns = 101 * SECOND};
    struct residency *all[] = {&busy, &idle, &waiting};
    assert_null(residency_victim(all, 3, &waiting, idle.used_ns + 100 * NS_PER_MS));
    assert_ptr_equal(residency_victim(all, 3, &waiting, idle.used_ns + 200 * NS_PER_MS), &idle);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(time_in_memory_follows_the_weights),
        cmocka_unit_test(asking_for_many_models_earns_no_more_time),
        cmocka_unit_test(loading_takes_at_most_a_third_of_the_time),
        cmocka_unit_test(a_model_that_was_alone_or_idle_has_no_debt_and_no_credit),
        cmocka_unit_test(a_tenant_who_retries_gets_no_more_than_a_share),
        cmocka_unit_test(a_turn_starts_once_the_pages_are_back),
        cmocka_unit_test(an_idle_model_is_evicted_first_after_a_short_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
