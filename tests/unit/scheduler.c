/*
 * A seeded simulation of schedulers and caches. Requests arrive, pause and end at random, with
 * sessions, pins, drafts, and a lower tier that is slow and sometimes fails. The invariants are
 * checked at every step, for dense models and for each kind of model that needs snapshots.
 */
#include "common/base/alloc.h"
#include "libkv/cache/pins.h"
#include "libkv/sched/draft.h"
#include "libkv/sched/follow.h"
#include "libkv/sched/rebalance.h"
#include "libkv/sched/snapshot.h"
#include "libkv/sched/step_budget.h"
#include "tests/support/fake.h"
#include "tests/support/unit.h"

enum {
    N_PAGES_DENSE = 24,
    N_PAGES_MAX = 48,
    N_MODELS_MAX = 3,
    N_TENANTS_MAX = 3,
    N_REQUESTS = 120,
    VOCAB_SIZE = 90, /* Prompts have some ids beyond it. */
    PAGE_BYTES = 6,  /* of the first model */
};

struct request {
    struct sequence seq;
    struct fake_model *model;
    int size;
    bool live;
    struct tokens transcript; /* all its tokens, if it ended as a session's turn */
};

struct sim {
    uint64_t random;
    struct cache_layout layout;
    int n_pages;
    size_t pin_bytes;
    struct cache_budget budget;
    struct fake_model models[N_MODELS_MAX];
    struct scheduler *schedulers[N_MODELS_MAX];
    struct request requests[N_REQUESTS];
    int n_models, n_started, n_live, round;
    uint64_t n_hits, n_finished, n_unschedulable, n_drafted, n_accepted, n_cut_drafts, n_follows;
    bool has_sessions;
    struct list pins;
    struct account accounts[N_TENANTS_MAX];
    int n_tenants;
};

static void start_request(struct sim *sim)
{
    uint64_t *random = &sim->random;
    struct request *request = &sim->requests[sim->n_started++];
    /* The request may continue an earlier turn. */
    const struct request *parent = &sim->requests[random_below(random, sim->n_started)];
    const struct tokens *earlier = &parent->transcript;
    struct fake_model *model = request->model =
        earlier->n ? parent->model : &sim->models[random_below(random, sim->n_models)];
    const struct scheduler *s = &model->scheduler;
    int longest = groups_context(&s->config.layout, cache_count(s->cache).pages,
                                 N_PAGES_MAX * PAGE_TOKENS, s->config.max_tokens);
    request->size = random_below(random, 10) ? 2 + (int)random_below(random, longest / 2) : longest;
    request->seq.rank = sim->round + 20 * (int64_t)random_below(random, 3);
    request->seq.rank = request->seq.rank * N_REQUESTS + sim->n_started;
    request->seq.use_cache = random_below(random, 5);
    request->seq.eviction_priority = 2 * (int)random_below(random, 3);
    request->seq.account =
        earlier->n ? parent->seq.account : &sim->accounts[random_below(random, sim->n_tenants)];
    request->seq.sampling = (struct sampling){.repeat_penalty = sim->n_started % 4 ? 2 : 1,
                                              .penalty_window = sim->n_started % 3 * 5};
    request->seq.chain.tenant = request->seq.account->id;
    request->seq.chain.root.bytes[0] = request->seq.use_cache ? 0 : sim->n_started;

    /* Otherwise prompts start with one of a few common texts. */
    int n_prompt = 1 + (int)random_below(random, request->size - 1);
    int text = (int)random_below(random, 3), n_common = (int)random_below(random, 100);
    for (size_t i = 0; i < earlier->n && (int)i < n_prompt; i++)
        tokens_add(&request->seq.tokens, earlier->ids[i]);
    for (int i = (int)request->seq.tokens.n; i < n_prompt; i++)
        tokens_add(&request->seq.tokens, i < n_common ? text : (int32_t)random_below(random, 99));
    if (groups_need_snapshots(&sim->layout)) {
        request->seq.n_system_tokens = text == 0 ? n_common : 0;
        request->seq.n_stable_tokens = n_prompt - (int)random_below(random, MIN(n_prompt, 30));
    }
    sequence_init(&request->seq, request->size);
    scheduler_add(&model->scheduler, &request->seq);
    request->live = true;
    sim->n_live++;
}

static void hold_pages(struct sim *sim, struct request *request)
{
    struct scheduler *s = &request->model->scheduler;
    CLEANUP(keys_free) struct keys keys = {0};
    sequence_finalize_keys(&request->seq, s->cache, s->hash, &keys);
    snapshot_add_keys(&request->seq, MARKS_WANTED, &keys);
    for (size_t i = 0; i < keys.n; i++)
        if (cache_find(s->cache, &keys.items[i]) != CACHE_MISS)
            cache_hold(s->cache, cache_find(s->cache, &keys.items[i]), true);
    if (random_below(&sim->random, 4) == 0)
        pins_set(&sim->pins, request->seq.account, random_below(&sim->random, 2), s->cache, &keys,
                 sim->pin_bytes);
    for (size_t i = 0; i < request->seq.tokens.n; i++)
        tokens_add(&request->transcript, request->seq.tokens.ids[i]);
}

static void end_request(struct sim *sim, struct request *request)
{
    sim->n_hits += sequence_n_cached(&request->seq) > 0;
    sim->n_drafted += request->seq.n_drafted;
    sim->n_accepted += request->seq.n_accepted;
    if (sim->has_sessions && request->seq.use_cache && random_below(&sim->random, 2))
        hold_pages(sim, request);
    scheduler_remove(&request->model->scheduler, &request->seq, true);
    sequence_destroy(&request->seq);
    request->live = false;
    sim->n_live--;
}

static void inject_events(struct sim *sim)
{
    uint64_t *random = &sim->random;
    while (sim->n_started < N_REQUESTS && random_below(random, 12) == 0)
        start_request(sim);
    for (int i = 0; i < sim->n_models * sim->n_pages; i++) {
        struct fake_model *model = &sim->models[i / sim->n_pages];
        int page = i % sim->n_pages;
        if (page < cache_count(model->scheduler.cache).pages && random_below(random, 3) == 0)
            fake_finish_transfer(model, page, random_below(random, 10));
    }
    if (random_below(random, 200) == 0)
        pins_remove(&sim->pins, &sim->accounts[random_below(random, sim->n_tenants)],
                    random_below(random, 2));
    struct request *request = &sim->requests[random_below(random, N_REQUESTS)];
    if (!request->live)
        return;
    uint32_t roll = random_below(random, 40);
    if (roll == 0)
        end_request(sim, request);
    else if (roll < 10)
        scheduler_remove(&request->model->scheduler, &request->seq, false);
    else
        scheduler_add(&request->model->scheduler, &request->seq);
}

static bool waits_for_state(const struct scheduler *s, const struct sequence *seq)
{
    return seq->groups && seq->groups->n_lacking > 0 && s->waits_for_saves;
}

/* Whether the sequence's next page is being loaded, saved, or computed by another sequence. */
static bool page_is_busy(const struct scheduler *s, const struct sequence *seq)
{
    if (seq->groups)
        return seq->groups->phase != GROUPS_READY || waits_for_state(s, seq);
    const struct page *page = cache_page(s->cache, seq->block_table[seq->n_computed / PAGE_TOKENS]);
    return page->loading || page->write_step == s->n_steps;
}

static void check_plan(const struct scheduler *s)
{
    assert_in_range(s->batch.n_tokens, 0, s->config.max_tokens);
    assert_in_range(s->n_running, 0, s->config.max_seqs);
    /* Every decode is in every step, and so is the best ranked prompt. */
    bool seen_prompt = false;
    list_for_each (struct sequence, seq, &s->running, link) {
        assert_true(seq->n_scheduled > 0 || page_is_busy(s, seq) ||
                    (seen_prompt && sequence_n_uncomputed(seq) > 1));
        seen_prompt |= sequence_n_uncomputed(seq) > 1 && seq->n_scheduled > 0;
        seen_prompt |= sequence_is_following(seq) && follow_leader(s, seq)->n_scheduled > 0;
    }
}

/* A draft uses only spare rows, and writes to a page that no other sequence can find. */
static void check_drafts(const struct scheduler *s)
{
    assert_in_range(s->batch.n_outputs, 0, s->config.max_seqs);
    assert_true(s->config.speculates || s->n_draft == 0);
    list_for_each (struct sequence, seq, &s->running, link) {
        bool has_table =
            groups_have_full_attention(&s->config.layout) && !sequence_is_following(seq);
        if (!waits_for_state(s, seq))
            assert_int_equal(seq->n_pages, has_table ? DIV_UP(seq->tokens.n, PAGE_TOKENS) : 0);
        assert_true(s->n_draft == 0 || seq->n_scheduled == sequence_n_uncomputed(seq) ||
                    page_is_busy(s, seq));
        if (seq->n_draft == 0)
            continue;
        int last = ((int)seq->tokens.n - 1) / PAGE_TOKENS;
        const int32_t *table = seq->groups ? seq->groups->tables[0] : seq->block_table;
        const struct page *page = cache_page(s->cache, table[last]);
        assert_true(page->n_references == 1 && page->n_key_tokens == 0);
        assert_true((int)seq->tokens.n + seq->n_draft <= (last + 1) * PAGE_TOKENS);
        assert_true((int)seq->tokens.n + seq->n_draft <
                    CONTAINER_OF(seq, struct request, seq)->size);
    }
}

/* The counts that were kept through drafts and preemptions equal a count from scratch. */
static void check_counts(const struct batch_output *output)
{
    int expected[VOCAB_SIZE], got[VOCAB_SIZE], window = output->sampling.penalty_window, n;
    for (int i = 0; i < VOCAB_SIZE; i++)
        expected[i] = got[i] = TOKEN_COUNT_GONE;
    for (int i = window ? MAX(output->n_history - window, 0) : 0; i < output->n_history; i++)
        if (output->history[i] < VOCAB_SIZE)
            expected[output->history[i]] =
                MAX(expected[output->history[i]], 0) + (window || i >= output->n_prompt);
    struct token_count scratch[VOCAB_SIZE];
    const struct token_count *counts = token_counts_read(output, scratch, &n);
    for (int i = 0; i < n; i++)
        got[counts[i].token] = counts[i].n_counted;
    assert_memory_equal(got, expected, sizeof got);
}

/* Counts a sequence's references, which are all to its tenant's pages, and within its bound. */
static void count_references(const struct scheduler *s, const struct sequence *seq, int *references)
{
    const struct cache_layout *layout = &s->config.layout;
    int n_ids = 2 * layout->n_state_pages + layout->n_draft_pages +
                (layout->n_groups - groups_have_full_attention(layout)) *
                    (int)DIV_UP(seq->tokens.capacity, PAGE_TOKENS);
    int n = 0;
    for (int i = 0; i < seq->n_pages + n_ids; i++) {
        int32_t page = i < seq->n_pages ? seq->block_table[i] : seq->groups->ids[i - seq->n_pages];
        if (page == CACHE_MISS)
            continue;
        references[page]++;
        n++;
        assert_ptr_equal(cache_page(s->cache, page)->tenant->account, seq->account);
    }
    assert_true(n <= groups_sequence_pages(layout, 0, (int)seq->tokens.n, s->config.max_tokens));
}

static void check_pages(const struct sim *sim)
{
    size_t committed = 0, pinned = 0;
    for (const struct fake_model *model = sim->models; model < sim->models + sim->n_models;
         model++) {
        int references[N_PAGES_MAX] = {0};
        for (const struct request *it = sim->requests; it < sim->requests + N_REQUESTS; it++)
            if (it->live && it->model == model)
                count_references(&model->scheduler, &it->seq, references);
        const struct cache *cache = model->scheduler.cache;
        for (int i = 0; i < cache_count(cache).pages; i++) {
            references[i] +=
                cache_page(cache, i)->n_pins + (model->transfers[i].kind == TRANSFER_LOAD);
            pinned += cache_page(cache, i)->n_pins ? cache_config(cache)->page_bytes : 0;
        }
        assert_true(cache_is_consistent(model->scheduler.cache, references));
        committed += cache_committed_bytes(model->scheduler.cache);
    }
    assert_int_equal(committed + sim->budget.free_bytes, sim->n_pages * PAGE_BYTES);
    assert_int_equal(pinned, sim->budget.pinned_bytes);
    assert_in_range(pinned, 0, sim->pin_bytes);
}

/*
 * No request runs while a better ranked request of the same model waits. The best ranked request of
 * all is in every step of its model, unless pages are being transferred. Only finitely many
 * requests can rank before any request, so none starves.
 */
static void check_nobody_starves(const struct sim *sim, const struct fake_model *model)
{
    const struct request *best = NULL;
    int64_t worst_running = INT64_MIN, best_waiting = INT64_MAX;
    for (const struct request *it = sim->requests; it < sim->requests + N_REQUESTS; it++) {
        if (!it->live || it->seq.state == SEQUENCE_PAUSED)
            continue;
        if (!best || it->seq.rank < best->seq.rank)
            best = it;
        if (it->model == model && it->seq.state == SEQUENCE_RUNNING)
            worst_running = MAX(worst_running, it->seq.rank);
        else if (it->model == model)
            best_waiting = MIN(best_waiting, it->seq.rank);
    }
    assert_true(worst_running < best_waiting || model->scheduler.waits_for_saves);
    bool has_transfers = false;
    for (int i = 0; i < sim->n_models; i++)
        has_transfers |= fake_has_transfers(&sim->models[i]);
    assert_true(has_transfers || !model->scheduler.waits_for_saves);
    assert_true(!best || best->model != model || best->seq.n_scheduled > 0 || has_transfers ||
                (sequence_is_following(&best->seq) && model->scheduler.batch.n_tokens > 0));
}

/* Replies mostly repeat themselves, and may stop at any token. */
static void reply(struct sim *sim, struct request *request)
{
    struct sequence *seq = &request->seq;
    do {
        bool repeats = seq->tokens.n >= 3 && random_below(&sim->random, 8);
        tokens_add(&seq->tokens, repeats ? seq->tokens.ids[seq->tokens.n - 3]
                                         : (int32_t)random_below(&sim->random, 3));
        if ((int)seq->tokens.n == request->size || random_below(&sim->random, 200) == 0) {
            sim->n_cut_drafts += seq->n_draft > 0;
            sim->n_finished++;
            end_request(sim, request);
            return;
        }
    } while (draft_accept(&request->model->scheduler, seq));
    assert_int_equal(sequence_n_uncomputed(seq), 1);
}

static void step(struct sim *sim, struct fake_model *model)
{
    struct scheduler *s = &model->scheduler;
    rebalance_memory(s, sim->schedulers, sim->n_models);
    scheduler_plan(s, random_below(&sim->random, 60));
    if (sim->n_tenants == 1)
        check_plan(s);
    check_drafts(s);
    list_for_each (struct sequence, seq, &s->running, link)
        sim->n_follows += sequence_is_following(seq);
    for (int i = 0; i < s->batch.n_outputs; i++)
        if (sampling_has_penalties(&s->batch.outputs[i].sampling))
            check_counts(&s->batch.outputs[i]);
    struct sequence *unschedulable = scheduler_unschedulable(s);
    if (unschedulable) {
        assert_true(sim->budget.pinned_bytes > 0);
        end_request(sim, CONTAINER_OF(unschedulable, struct request, seq));
        sim->n_unschedulable++;
    } else if (sim->n_tenants == 1) {
        check_nobody_starves(sim, model);
    }
    check_pages(sim);
    fake_compute(model);
    step_budget_observe(&(struct step_budget){0}, s, 1);
    scheduler_advance(s);
    for (int i = 0; i < s->batch.n_seqs; i++)
        if (sequence_n_uncomputed(s->scheduled[i]) == 0)
            reply(sim, CONTAINER_OF(s->scheduled[i], struct request, seq));
    check_pages(sim);
}

static void sim_open(struct sim *sim, int n_models)
{
    sim->n_pages = groups_need_snapshots(&sim->layout) ? N_PAGES_MAX : N_PAGES_DENSE;
    size_t bytes = (size_t)sim->n_pages * PAGE_BYTES;
    sim->budget = (struct cache_budget){bytes, bytes, 0};
    sim->pin_bytes = bytes / 3;
    list_init(&sim->pins);
    for (int i = 0; i < sim->n_tenants; i++)
        sim->accounts[i] =
            (struct account){.id = i, .weight = 1 + i / 2, .pin_limit = sim->pin_bytes};
    for (; sim->n_models < n_models; sim->n_models++) {
        struct fake_model *model = &sim->models[sim->n_models];
        size_t page_bytes = PAGE_BYTES + 2 * sim->n_models;
        int max_seqs = 1 + (int)random_below(&sim->random, 8);
        struct scheduler_config config = {
            max_seqs,   max_seqs + (int)random_below(&sim->random, 50),
            100,        random_below(&sim->random, 4) > 0,
            VOCAB_SIZE, sim->layout};
        fake_open(model, &config, (int)(sim->budget.free_bytes / page_bytes), page_bytes,
                  &sim->budget);
        model->has_tier = sim->has_sessions;
        model->scheduler.costs = (struct scheduler_costs){
            .swap_work = 30, .ttft_target_work = 40 * random_below(&sim->random, 2)};
        sim->schedulers[sim->n_models] = &model->scheduler;
    }
}

static void simulate(struct cache_layout layout, int n_models, int n_tenants, bool has_sessions)
{
    bool is_dense = !groups_need_snapshots(&layout);
    uint64_t n_preemptions = 0, n_hits = 0, n_finished = 0, n_unschedulable = 0, n_loads = 0,
             n_copies = 0, n_drafted = 0, n_accepted = 0, n_cut_drafts = 0, n_follows = 0;
    for (uint64_t seed = 0; seed < (is_dense ? 12 : 6); seed++) {
        CLEANUP(freep) struct sim *sim = xcalloc(1, sizeof *sim);
        sim->random = seed << 32;
        sim->layout = layout;
        sim->has_sessions = has_sessions;
        sim->n_tenants = n_tenants;
        sim_open(sim, n_models);
        for (sim->round = 1; sim->n_started < N_REQUESTS || sim->n_live; sim->round++) {
            assert_true(sim->round < 100000);
            inject_events(sim);
            for (int i = 0; i < n_models; i++)
                step(sim, &sim->models[i]);
        }
        for (struct fake_model *model = sim->models; model < sim->models + n_models; model++) {
            const struct scheduler *s = &model->scheduler;
            fake_finish_transfers(model);
            pins_remove_from(&sim->pins, s->cache);
            assert_int_equal(cache_count(s->cache).active + s->n_running + s->n_waiting, 0);
            n_preemptions += s->n_preemptions;
            n_loads += model->n_loads;
            n_copies += model->n_copies;
            fake_close(model);
        }
        for (int i = 0; i < N_REQUESTS; i++)
            tokens_free(&sim->requests[i].transcript);
        n_hits += sim->n_hits;
        n_finished += sim->n_finished;
        n_unschedulable += sim->n_unschedulable;
        n_drafted += sim->n_drafted;
        n_accepted += sim->n_accepted;
        n_cut_drafts += sim->n_cut_drafts;
        n_follows += sim->n_follows;
    }
    /* Check that the simulation still reaches the cases that it is meant to test. */
    assert_true(n_preemptions > 100 && n_accepted > 1000 && n_drafted > n_accepted + 200);
    if (is_dense) {
        assert_true(n_hits > 50 && n_finished > 500);
        assert_true(n_drafted > n_accepted + 1000 && n_cut_drafts > 5);
        assert_true(!has_sessions || (n_loads > 500 && n_copies > 0 && n_unschedulable > 10));
    } else {
        assert_true(n_finished > 250 && n_follows > 10 && n_copies == 0);
        assert_true(n_models > 1 || (n_hits > 50 && n_loads > 500));
    }
}

static const struct cache_layout dense;

static void invariants_hold_for_one_model(void **state)
{
    simulate(dense, 1, 1, false);
}

static void invariants_hold_when_models_share_a_budget(void **state)
{
    simulate(dense, N_MODELS_MAX, 1, false);
}

static void invariants_hold_with_sessions_pins_and_a_lower_tier(void **state)
{
    simulate(dense, 1, 1, true);
    simulate(dense, N_MODELS_MAX, 1, true);
}

/* Rank orders only a tenant's own requests, but all must finish. fairness.c tests the shares. */
static void invariants_hold_for_several_tenants(void **state)
{
    simulate(dense, 1, N_TENANTS_MAX, true);
    simulate(dense, N_MODELS_MAX, N_TENANTS_MAX, true);
}

static void invariants_hold_with_snapshots(void **state)
{
    const struct cache_layout layouts[] = {FAKE_HYBRID, FAKE_WINDOWED, FAKE_WINDOW_ONLY,
                                           FAKE_MIXED};
    for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
        simulate(layouts[i], 1, i % 2 ? N_TENANTS_MAX : 1, true);
        simulate(layouts[i], N_MODELS_MAX, i % 2 ? 1 : N_TENANTS_MAX, i < 2);
    }
}

/* On the simulated clock a token takes 1 ms, plus 1 ms for each 1000 tokens before it. */
static void chunked_prefill_beside_a_stream_keeps_the_step_budget(void **state)
{
    struct account account = {.weight = 1};
    struct cache_budget budget = {1000, 1000, 0};
    CLEANUP(fake_close) struct fake_model model;
    fake_open(&model, &(struct scheduler_config){4, 512, 1000, .speculates = true}, 1000, 1,
              &budget);
    struct scheduler *s = &model.scheduler;
    struct sequence seqs[2] = {{.rank = 0, .account = &account}, {.rank = 1, .account = &account}},
                    *stream = &seqs[0], *prompt = &seqs[1];
    for (int i = 0; i < 2; i++) {
        while (seqs[i].tokens.n < (i ? 6000 : 1))
            tokens_add(&seqs[i].tokens, i);
        sequence_init(&seqs[i], 6000);
        scheduler_add(s, &seqs[i]);
    }
    struct step_budget step_budget = {0};
    for (int n_steps = 0; sequence_n_uncomputed(prompt) > 100; n_steps++) {
        scheduler_plan(s, step_budget_work(&step_budget, (struct scheduler *[]){s}, 1));
        double ms = 0;
        for (int i = 0; i < s->batch.n_seqs; i++)
            for (int t = 0; t < s->batch.seqs[i].n_rows; t++)
                ms += 1 + (s->batch.seqs[i].position + t) / 1000.0;
        if (prompt->n_scheduled != 4) /* PREFILL_TOKENS_MIN, which may exceed the budget */
            assert_in_range(ms, n_steps ? STEP_STREAMING_MS - 10 : 1, STEP_STREAMING_MS);
        step_budget_observe(&step_budget, s, (int64_t)(ms * 1e6));
        scheduler_advance(s);
        assert_int_equal(sequence_n_uncomputed(stream), 0);
        tokens_add(&stream->tokens, 0);
    }
    sequence_destroy(stream);
    sequence_destroy(prompt);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(invariants_hold_for_one_model),
        cmocka_unit_test(invariants_hold_when_models_share_a_budget),
        cmocka_unit_test(invariants_hold_with_sessions_pins_and_a_lower_tier),
        cmocka_unit_test(invariants_hold_for_several_tenants),
        cmocka_unit_test(invariants_hold_with_snapshots),
        cmocka_unit_test(chunked_prefill_beside_a_stream_keeps_the_step_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
