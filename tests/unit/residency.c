/* Model residency, against a simulated clock. */
#include "libkv/sched/residency.h"

#include "common/base/clock.h"
#include "common/base/macros.h"
#include "tests/support/unit.h"

enum { N_MODELS = 12, TICK_MS = 10 };
static const int64_t SECOND = NS_PER_S;

/* There is room for one model. */
struct sim {
    struct residency models[N_MODELS], *all[N_MODELS];
    int64_t now_ns, load_ns;
    int64_t service_ns[N_MODELS], wait_start_ns[N_MODELS], longest_wait_ns[N_MODELS];
    int n_loads;
};

static void sim_init(struct sim *sim, int64_t load_ms)
{
    *sim = (struct sim){.load_ns = load_ms * NS_PER_MS};
    for (int i = 0; i < N_MODELS; i++)
        sim->all[i] = &sim->models[i];
    sim->models[0].is_resident = true;
}

static void tick(struct sim *sim)
{
    int64_t elapsed_ns = TICK_MS * NS_PER_MS;
    sim->now_ns += elapsed_ns;
    for (int i = 0; i < N_MODELS; i++) {
        bool runs = sim->models[i].is_resident && sim->models[i].weight > 0;
        sim->service_ns[i] += runs ? elapsed_ns : 0;
        if (!residency_is_waiting(&sim->models[i]))
            sim->wait_start_ns[i] = sim->now_ns;
        sim->longest_wait_ns[i] = MAX(sim->longest_wait_ns[i], sim->now_ns - sim->wait_start_ns[i]);
    }
    residency_charge(sim->all, N_MODELS, elapsed_ns);
    struct residency *next = residency_next(sim->all, N_MODELS);
    struct residency *victim =
        next ? residency_victim(sim->all, N_MODELS, next, sim->now_ns) : NULL;
    if (!victim)
        return;
    victim->is_resident = false;
    next->is_resident = true;
    next->load_ns = sim->load_ns;
    next->used_ns = next->resident_ns = sim->now_ns += sim->load_ns;
    sim->n_loads++;
    residency_charge(sim->all, N_MODELS, sim->load_ns);
}

static void run(struct sim *sim, int seconds)
{
    for (int64_t end_ns = sim->now_ns + seconds * SECOND; sim->now_ns < end_ns;)
        tick(sim);
}

static void time_in_memory_follows_the_weights(void **state)
{
    for (int weight = 1; weight <= 9; weight += 2) {
        struct sim sim;
        sim_init(&sim, 0);
        sim.models[0].weight = weight;
        sim.models[1].weight = 1;
        run(&sim, 600);
        assert_float_equal((float)sim.service_ns[0] / (float)sim.service_ns[1], weight,
                           0.05 * weight);
        assert_true(sim.longest_wait_ns[0] < 2 * SECOND);
        assert_true(sim.longest_wait_ns[1] < (weight + 1) * SECOND);
    }
}

static void asking_for_many_models_earns_no_more_time(void **state)
{
    struct sim sim;
    sim_init(&sim, 0);
    sim.models[0].weight = 1;
    for (int i = 1; i < N_MODELS; i++)
        sim.models[i].weight = 1.0 / (N_MODELS - 1);
    run(&sim, 1000);
    assert_in_range(sim.service_ns[0] / SECOND, 480, 520);
    for (int i = 1; i < N_MODELS; i++)
        assert_in_range(sim.service_ns[i] / SECOND, 40, 50);
}

static void loading_takes_at_most_a_third_of_the_time(void **state)
{
    struct sim sim;
    sim_init(&sim, 5000);
    sim.models[0].weight = sim.models[1].weight = 1;
    run(&sim, 1500);
    assert_in_range(sim.n_loads, 90, 101);
}

static void a_model_that_was_alone_or_idle_has_no_debt_and_no_credit(void **state)
{
    struct sim sim;
    sim_init(&sim, 0);
    sim.models[0].weight = sim.models[1].weight = 1;
    run(&sim, 300);
    sim.models[1].weight = 0;
    run(&sim, 300);
    sim.models[1].weight = sim.models[2].weight = 1;
    run(&sim, 30);
    for (int i = 0; i < 3; i++)
        assert_true(sim.longest_wait_ns[i] < 4 * SECOND);
}

static void a_tenant_who_retries_gets_no_more_than_a_share(void **state)
{
    struct sim sim;
    sim_init(&sim, 0);
    sim.models[0].weight = 3;
    for (int64_t given_up_ns = 0; sim.now_ns < 600 * SECOND; tick(&sim)) {
        bool gives_up = sim.service_ns[1] - given_up_ns >= 900 * NS_PER_MS;
        given_up_ns = gives_up ? sim.service_ns[1] : given_up_ns;
        sim.models[1].weight = !gives_up;
    }
    assert_in_range(sim.service_ns[1] / SECOND, 130, 160);
}

static void a_turn_starts_once_the_pages_are_back(void **state)
{
    struct sim sim;
    sim_init(&sim, 0);
    sim.models[0].weight = sim.models[1].weight = 1;
    sim.models[0].is_restoring = true;
    run(&sim, 100);
    sim.models[0].is_restoring = false;
    sim.models[0].restore_ns = sim.now_ns;
    run(&sim, 199);
    assert_int_equal(sim.n_loads, 0);
    run(&sim, 2);
    assert_int_equal(sim.n_loads, 1);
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
