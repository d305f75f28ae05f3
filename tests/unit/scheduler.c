/*
 * A seeded simulation of schedulers and caches, with requests that come, pause and go at random,
 * sessions and pins, drafts, and a lower tier that is slow and sometimes fails.
 */
#include "common/base/alloc.h"
#include "libkv/engine/pins.h"
#include "libkv/sched/draft.h"
#include "libkv/sched/pace.h"
#include "libkv/sched/share.h"
#include "tests/support/fake.h"
#include "tests/support/unit.h"

enum {
    N_PAGES = 24,
    N_MODELS_MAX = 3,
    N_TENANTS_MAX = 3,
    N_REQUESTS = 120,
    PIN_BYTES = 6 * N_PAGES / 3
};

struct request {
    struct sequence seq;
    struct fake_model *model;
    int size;
    bool live;
    struct tokens ending; /* all of its tokens, once it has ended as a session's turn */
};

struct world {
    uint64_t random;
    struct cache_budget budget;
    struct fake_model models[N_MODELS_MAX];
    struct scheduler *schedulers[N_MODELS_MAX];
    struct request requests[N_REQUESTS];
    int n_models, n_started, n_live, round;
    uint64_t n_hits, n_finished, n_misfits, n_drafted, n_accepted, n_cut_drafts;
    bool has_sessions;
    struct list pins;
    struct account accounts[N_TENANTS_MAX];
    int n_tenants;
};

static void start_request(struct world *world)
{
    uint64_t *random = &world->random;
    struct request *request = &world->requests[world->n_started++];
    /* It may go on from an earlier turn. */
    const struct request *parent = &world->requests[random_below(random, world->n_started)];
    const struct tokens *earlier = &parent->ending;
    struct fake_model *model = request->model =
        earlier->n ? parent->model : &world->models[random_below(random, world->n_models)];
    int longest = cache_count(model->scheduler.cache).pages * PAGE_TOKENS;
    request->size = random_below(random, 10) ? 2 + (int)random_below(random, longest / 2) : longest;
    request->seq.rank = world->round + 20 * (int64_t)random_below(random, 3);
    request->seq.rank = request->seq.rank * N_REQUESTS + world->n_started;
    request->seq.shared = random_below(random, 5);
    request->seq.worth = 2 * (int)random_below(random, 3);
    request->seq.account =
        earlier->n ? parent->seq.account : &world->accounts[random_below(random, world->n_tenants)];
    request->seq.chain.tenant = request->seq.account->id;
    request->seq.chain.root.bytes[0] = request->seq.shared ? 0 : world->n_started;

    /* Otherwise prompts start with one of a few common texts. */
    int n_prompt = 1 + (int)random_below(random, request->size - 1);
    int text = (int)random_below(random, 3), n_common = (int)random_below(random, 100);
    for (size_t i = 0; i < earlier->n && (int)i < n_prompt; i++)
        tokens_add(&request->seq.tokens, earlier->ids[i]);
    for (int i = (int)request->seq.tokens.n; i < n_prompt; i++)
        tokens_add(&request->seq.tokens, i < n_common ? text : (int32_t)random_below(random, 99));
    sequence_init(&request->seq, request->size);
    scheduler_add(&model->scheduler, &request->seq);
    request->live = true;
    world->n_live++;
}

static void hold_pages(struct world *world, struct request *request)
{
    struct scheduler *s = &request->model->scheduler;
    CLEANUP(keys_free) struct keys keys = {0};
    sequence_seal(&request->seq, s->cache, s->hash, &keys);
    for (size_t i = 0; i < keys.n; i++)
        if (cache_find(s->cache, &keys.items[i]) != CACHE_MISS)
            cache_hold(s->cache, cache_find(s->cache, &keys.items[i]), true);
    if (random_below(&world->random, 4) == 0)
        pins_set(&world->pins, request->seq.account, random_below(&world->random, 2), s->cache,
                 &keys, PIN_BYTES);
    for (size_t i = 0; i < request->seq.tokens.n; i++)
        tokens_add(&request->ending, request->seq.tokens.ids[i]);
}

static void end_request(struct world *world, struct request *request)
{
    world->n_hits += sequence_reused(&request->seq) > 0;
    world->n_drafted += request->seq.n_drafted;
    world->n_accepted += request->seq.n_accepted;
    if (world->has_sessions && request->seq.shared && random_below(&world->random, 2))
        hold_pages(world, request);
    scheduler_remove(&request->model->scheduler, &request->seq, true);
    sequence_destroy(&request->seq);
    request->live = false;
    world->n_live--;
}

static void disturb(struct world *world)
{
    uint64_t *random = &world->random;
    while (world->n_started < N_REQUESTS && random_below(random, 12) == 0)
        start_request(world);
    for (int i = 0; i < world->n_models * N_PAGES; i++) {
        struct fake_model *model = &world->models[i / N_PAGES];
        if (i % N_PAGES < cache_count(model->scheduler.cache).pages && random_below(random, 3) == 0)
            fake_finish_move(model, i % N_PAGES, random_below(random, 10));
    }
    if (random_below(random, 200) == 0)
        pins_remove(&world->pins, &world->accounts[random_below(random, world->n_tenants)],
                    random_below(random, 2));
    struct request *request = &world->requests[random_below(random, N_REQUESTS)];
    if (!request->live)
        return;
    uint32_t roll = random_below(random, 40);
    if (roll == 0)
        end_request(world, request);
    else if (roll < 10)
        scheduler_remove(&request->model->scheduler, &request->seq, false);
    else
        scheduler_add(&request->model->scheduler, &request->seq);
}

/* Whether its next page is being loaded, or computed by another. */
static bool is_served(const struct scheduler *s, const struct sequence *seq)
{
    const struct page *page = cache_page(s->cache, seq->pages[seq->n_computed / PAGE_TOKENS]);
    return page->loading || page->step == s->n_steps;
}

static void check_plan(const struct scheduler *s)
{
    assert_in_range(s->batch.n_tokens, 0, s->config.max_tokens);
    assert_in_range(s->n_running, 0, s->config.max_seqs);
    /* Every decode is in every step, and so is the best ranked prompt. */
    bool seen_prompt = false;
    list_for_each (struct sequence, seq, &s->running, link) {
        assert_true(seq->n_planned > 0 || is_served(s, seq) ||
                    (seen_prompt && sequence_gap(seq) > 1));
        seen_prompt |= sequence_gap(seq) > 1 && seq->n_planned > 0;
    }
}

/* A draft takes only a place that nobody wants, in a page that nobody else can find. */
static void check_drafts(const struct scheduler *s)
{
    assert_in_range(s->batch.n_outputs, 0, s->config.max_seqs);
    assert_true(s->config.speculates || s->n_draft == 0);
    list_for_each (struct sequence, seq, &s->running, link) {
        assert_int_equal(seq->n_pages, DIV_UP(seq->tokens.n, PAGE_TOKENS));
        assert_true(s->n_draft == 0 || seq->n_planned == sequence_gap(seq) || is_served(s, seq));
        if (seq->n_draft == 0)
            continue;
        const struct page *page = cache_page(s->cache, seq->pages[seq->n_pages - 1]);
        assert_true(page->n_references == 1 && page->n_keyed == 0);
        assert_true((int)seq->tokens.n + seq->n_draft <= seq->n_pages * PAGE_TOKENS);
        assert_true((int)seq->tokens.n + seq->n_draft <
                    CONTAINER_OF(seq, struct request, seq)->size);
    }
}

static void check_pages(const struct world *world)
{
    size_t committed = 0, pinned = 0;
    for (const struct fake_model *model = world->models; model < world->models + world->n_models;
         model++) {
        int references[N_PAGES] = {0};
        for (const struct request *it = world->requests; it < world->requests + N_REQUESTS; it++)
            for (int i = 0; it->live && it->model == model && i < it->seq.n_pages; i++) {
                references[it->seq.pages[i]]++;
                assert_ptr_equal(
                    cache_page(model->scheduler.cache, it->seq.pages[i])->holding->account,
                    it->seq.account);
            }
        const struct cache *cache = model->scheduler.cache;
        for (int i = 0; i < cache_count(cache).pages; i++) {
            references[i] += cache_page(cache, i)->n_pins + (model->moves[i].kind == MOVE_LOAD);
            pinned += cache_page(cache, i)->n_pins ? cache_config(cache)->page_bytes : 0;
        }
        assert_true(cache_is_consistent(model->scheduler.cache, references));
        committed += cache_committed_bytes(model->scheduler.cache);
    }
    assert_int_equal(committed + world->budget.free_bytes, N_PAGES * 6);
    assert_int_equal(pinned, world->budget.pinned_bytes);
    assert_in_range(pinned, 0, PIN_BYTES);
}

/*
 * Nobody runs ahead of a better ranked request of the same model, and the best ranked of all is in
 * every step of its model, unless pages are moving. As only so many can ever rank before a request,
 * each gets its turn.
 */
static void check_nobody_starves(const struct world *world, const struct fake_model *model)
{
    const struct request *best = NULL;
    int64_t worst_running = INT64_MIN, best_waiting = INT64_MAX;
    for (const struct request *it = world->requests; it < world->requests + N_REQUESTS; it++) {
        if (!it->live || it->seq.state == SEQUENCE_PAUSED)
            continue;
        if (!best || it->seq.rank < best->seq.rank)
            best = it;
        if (it->model == model && it->seq.state == SEQUENCE_RUNNING)
            worst_running = MAX(worst_running, it->seq.rank);
        else if (it->model == model)
            best_waiting = MIN(best_waiting, it->seq.rank);
    }
    assert_true(worst_running < best_waiting || model->scheduler.stalled);
    bool moving = false;
    for (int i = 0; i < world->n_models; i++)
        moving |= fake_is_moving(&world->models[i]);
    assert_true(!best || best->model != model || best->seq.n_planned > 0 || moving);
}

/* Replies mostly repeat themselves, and may stop at any token. */
static void reply(struct world *world, struct request *request)
{
    struct sequence *seq = &request->seq;
    do {
        bool repeats = seq->tokens.n >= 3 && random_below(&world->random, 8);
        tokens_add(&seq->tokens, repeats ? seq->tokens.ids[seq->tokens.n - 3]
                                         : (int32_t)random_below(&world->random, 3));
        if ((int)seq->tokens.n == request->size || random_below(&world->random, 200) == 0) {
            world->n_cut_drafts += seq->n_draft > 0;
            world->n_finished++;
            end_request(world, request);
            return;
        }
    } while (draft_confirm(&request->model->scheduler, seq));
    assert_int_equal(sequence_gap(seq), 1);
}

static void step(struct world *world, struct fake_model *model)
{
    struct scheduler *s = &model->scheduler;
    share_memory(s, world->schedulers, world->n_models);
    scheduler_plan(s, random_below(&world->random, 60));
    if (world->n_tenants == 1)
        check_plan(s);
    check_drafts(s);
    struct sequence *misfit = scheduler_misfit(s);
    if (misfit) {
        assert_true(world->budget.pinned_bytes > 0);
        end_request(world, CONTAINER_OF(misfit, struct request, seq));
        world->n_misfits++;
    } else if (world->n_tenants == 1) {
        check_nobody_starves(world, model);
    }
    check_pages(world);
    fake_compute(model);
    pace_observe(&(struct pace){0}, s, 1);
    scheduler_advance(s);
    for (int i = 0; i < s->batch.n_seqs; i++)
        if (sequence_gap(s->planned[i]) == 0)
            reply(world, CONTAINER_OF(s->planned[i], struct request, seq));
    check_pages(world);
}

static void open_world(struct world *world, int n_models)
{
    world->budget = (struct cache_budget){N_PAGES * 6, N_PAGES * 6, 0};
    list_init(&world->pins);
    for (int i = 0; i < world->n_tenants; i++)
        world->accounts[i] = (struct account){.id = i, .weight = 1 + i / 2, .pin_limit = PIN_BYTES};
    for (; world->n_models < n_models; world->n_models++) {
        struct fake_model *model = &world->models[world->n_models];
        size_t page_bytes = 6 + 2 * world->n_models;
        int max_seqs = 1 + (int)random_below(&world->random, 8);
        struct scheduler_config config = {max_seqs,
                                          max_seqs + (int)random_below(&world->random, 50), 100,
                                          random_below(&world->random, 4) > 0};
        fake_open(model, &config, (int)(world->budget.free_bytes / page_bytes), page_bytes,
                  &world->budget);
        model->has_tier = world->has_sessions;
        model->scheduler.costs =
            (struct scheduler_costs){.swap = 30, .target = 40 * random_below(&world->random, 2)};
        world->schedulers[world->n_models] = &model->scheduler;
    }
}

static void simulate(int n_models, int n_tenants, bool has_sessions)
{
    uint64_t n_preemptions = 0, n_hits = 0, n_finished = 0, n_misfits = 0, n_loads = 0,
             n_copies = 0, n_drafted = 0, n_accepted = 0, n_cut_drafts = 0;
    for (uint64_t seed = 0; seed < 12; seed++) {
        CLEANUP(freep) struct world *world = xcalloc(1, sizeof *world);
        world->random = seed << 32;
        world->has_sessions = has_sessions;
        world->n_tenants = n_tenants;
        open_world(world, n_models);
        for (world->round = 1; world->n_started < N_REQUESTS || world->n_live; world->round++) {
            assert_true(world->round < 100000);
            disturb(world);
            for (int i = 0; i < n_models; i++)
                step(world, &world->models[i]);
        }
        for (struct fake_model *model = world->models; model < world->models + n_models; model++) {
            const struct scheduler *s = &model->scheduler;
            fake_finish_moves(model);
            pins_remove_from(&world->pins, s->cache);
            assert_int_equal(cache_count(s->cache).active + s->n_running + s->n_waiting, 0);
            n_preemptions += s->n_preemptions;
            n_loads += model->n_loads;
            n_copies += model->n_copies;
            fake_close(model);
        }
        for (int i = 0; i < N_REQUESTS; i++)
            tokens_free(&world->requests[i].ending);
        n_hits += world->n_hits;
        n_finished += world->n_finished;
        n_misfits += world->n_misfits;
        n_drafted += world->n_drafted;
        n_accepted += world->n_accepted;
        n_cut_drafts += world->n_cut_drafts;
    }
    /* Or else the simulation has stopped reaching what it is for. */
    assert_true(n_preemptions > 100 && n_hits > 50 && n_finished > 500);
    assert_true(n_accepted > 1000 && n_drafted > n_accepted + 1000 && n_cut_drafts > 5);
    assert_true(!has_sessions || (n_loads > 500 && n_copies > 0 && n_misfits > 10));
}

static void pages_add_up_and_nobody_starves(void **state)
{
    simulate(1, 1, false);
}

static void nor_when_models_share_a_budget(void **state)
{
    simulate(N_MODELS_MAX, 1, false);
}

static void nor_with_sessions_pins_and_a_lower_tier(void **state)
{
    simulate(1, 1, true);
    simulate(N_MODELS_MAX, 1, true);
}

/* Rank then holds only within a tenant; unit/fairness.c has the rest. All must still finish. */
static void nor_among_tenants_who_share_no_page(void **state)
{
    simulate(1, N_TENANTS_MAX, true);
    simulate(N_MODELS_MAX, N_TENANTS_MAX, true);
}

/* With a clock on which a token costs 1 ms, and 1 ms more for each 1000 before it. */
static void steps_beside_a_stream_keep_to_the_pace(void **state)
{
    struct account account = {.weight = 1};
    struct cache_budget budget = {1000, 1000, 0};
    CLEANUP(fake_close) struct fake_model model;
    fake_open(&model, &(struct scheduler_config){4, 512, 1000, true}, 1000, 1, &budget);
    struct scheduler *s = &model.scheduler;
    struct sequence seqs[2] = {{.rank = 0, .account = &account}, {.rank = 1, .account = &account}},
                    *stream = &seqs[0], *prompt = &seqs[1];
    for (int i = 0; i < 2; i++) {
        while (seqs[i].tokens.n < (i ? 6000 : 1))
            tokens_add(&seqs[i].tokens, i);
        sequence_init(&seqs[i], 6000);
        scheduler_add(s, &seqs[i]);
    }
    struct pace pace = {0};
    for (int n_steps = 0; sequence_gap(prompt) > 100; n_steps++) {
        scheduler_plan(s, pace_budget(&pace, (struct scheduler *[]){s}, 1));
        double ms = 0;
        for (int i = 0; i < s->batch.n_seqs; i++)
            for (int t = 0; t < s->batch.seqs[i].n_rows; t++)
                ms += 1 + (s->batch.seqs[i].position + t) / 1000.0;
        if (prompt->n_planned != 4) /* the least that a prompt gets */
            assert_in_range(ms, n_steps ? PACE_STREAMING_MS - 10 : 1, PACE_STREAMING_MS);
        pace_observe(&pace, s, (int64_t)(ms * 1e6));
        scheduler_advance(s);
        assert_int_equal(sequence_gap(stream), 0);
        tokens_add(&stream->tokens, 0);
    }
    sequence_destroy(stream);
    sequence_destroy(prompt);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_add_up_and_nobody_starves),
        cmocka_unit_test(nor_when_models_share_a_budget),
        cmocka_unit_test(nor_with_sessions_pins_and_a_lower_tier),
        cmocka_unit_test(nor_among_tenants_who_share_no_page),
        cmocka_unit_test(steps_beside_a_stream_keep_to_the_pace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
