/*
 * A seeded simulation of schedulers and caches, with requests that come, pause and go at random.
 *
 * Its back end stores in each slot of a page a hash of the tokens up to there, and checks every
 * slot that attention would read. So a wrong page, or one that was evicted or shared wrongly, shows
 * at once.
 */
#include <string.h>

#include "base/alloc.h"
#include "sched/pace.h"
#include "sched/share.h"
#include "tests/support/unit.h"

enum { N_PAGES = 24, N_MODELS_MAX = 3, N_REQUESTS = 120 };

struct model {
    struct scheduler scheduler;
    uint64_t slots[N_PAGES][PAGE_TOKENS];
    size_t page_bytes;
    int n_pages;
};

struct request {
    struct sequence seq;
    struct model *model;
    int size;
    bool live;
};

struct world {
    uint64_t random;
    struct cache_budget budget;
    struct model models[N_MODELS_MAX];
    struct scheduler *schedulers[N_MODELS_MAX];
    struct request requests[N_REQUESTS];
    int n_models, n_started, n_live, round;
    uint64_t n_hits, n_finished;
};

static void wipe_page(void *context, int page)
{
    struct model *model = context;
    memset(model->slots[page], 0, sizeof model->slots[page]);
}

static void start_request(struct world *world)
{
    uint64_t *random = &world->random;
    struct request *request = &world->requests[world->n_started++];
    struct model *model = request->model = &world->models[random_below(random, world->n_models)];
    int longest = model->n_pages * PAGE_TOKENS;
    request->size = random_below(random, 10) ? 2 + (int)random_below(random, longest / 2) : longest;
    request->seq.rank = world->round + 20 * (int64_t)random_below(random, 3);
    request->seq.rank = request->seq.rank * N_REQUESTS + world->n_started;
    request->seq.shared = random_below(random, 5);
    request->seq.root.bytes[0] = request->seq.shared ? 0 : world->n_started;

    /* Prompts start with one of a few common texts. */
    int n_prompt = 1 + (int)random_below(random, request->size - 1);
    int text = (int)random_below(random, 3), n_common = (int)random_below(random, 100);
    for (int i = 0; i < n_prompt; i++)
        tokens_add(&request->seq.tokens, i < n_common ? text : (int32_t)random_below(random, 99));
    sequence_init(&request->seq, request->size);
    scheduler_add(&model->scheduler, &request->seq);
    request->live = true;
    world->n_live++;
}

static void end_request(struct world *world, struct request *request)
{
    world->n_hits += request->seq.n_cached > 0;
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

static void compute(struct model *model)
{
    const struct scheduler *s = &model->scheduler;
    int row = 0, n_outputs = 0;
    for (int i = 0; i < s->batch.n_seqs; i++) {
        const struct batch_seq *run = &s->batch.seqs[i];
        const struct sequence *seq = s->planned[i];
        assert_int_equal(run->first_row, row);
        uint64_t hash = 1;
        for (int t = 0; t < run->position + run->n_rows; t++) {
            hash = random_at(hash, t < run->position ? seq->tokens.ids[t] : s->batch.tokens[row++]);
            uint64_t *slot = &model->slots[run->pages[t / PAGE_TOKENS]][t % PAGE_TOKENS];
            if (t >= run->position)
                *slot = hash;
            else if (*slot != hash)
                fail_msg("position %d holds another sequence's keys", t);
        }
        if (run->position + run->n_rows == (int)seq->tokens.n)
            assert_int_equal(s->batch.outputs[n_outputs++].row, row - 1);
    }
    assert_int_equal(row, s->batch.n_tokens);
    assert_int_equal(n_outputs, s->batch.n_outputs);
}

static void check_plan(const struct scheduler *s)
{
    assert_in_range(s->batch.n_tokens, s->n_running > 0, s->config.max_tokens);
    assert_in_range(s->n_running, 0, s->config.max_seqs);
    /* Every decode is in every step, and so is the best ranked prompt. */
    bool seen_prompt = false;
    list_for_each (struct sequence, seq, &s->running, link) {
        assert_true(seq->n_planned > 0 || (seen_prompt && sequence_gap(seq) > 1));
        seen_prompt |= sequence_gap(seq) > 1;
    }
}

static void check_pages(const struct world *world)
{
    size_t committed = 0;
    for (const struct model *model = world->models; model < world->models + world->n_models;
         model++) {
        int references[N_PAGES] = {0};
        for (const struct request *it = world->requests; it < world->requests + N_REQUESTS; it++)
            for (int i = 0; it->live && it->model == model && i < it->seq.n_pages; i++)
                references[it->seq.pages[i]]++;
        assert_true(cache_is_consistent(model->scheduler.cache, references));
        committed += cache_committed_bytes(model->scheduler.cache);
    }
    assert_int_equal(committed + world->budget.free_bytes, N_PAGES * 6);
}

/*
 * Nobody runs ahead of a better ranked request of the same model, and the best ranked of all is in
 * every step of its model. As only so many can ever rank before a request, each gets its turn.
 */
static void check_nobody_starves(const struct world *world, const struct model *model)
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
    assert_true(worst_running < best_waiting);
    assert_true(!best || best->model != model || best->seq.n_planned > 0);
}

static void step(struct world *world, struct model *model)
{
    struct scheduler *s = &model->scheduler;
    share_memory(s, world->schedulers, world->n_models);
    scheduler_plan(s, random_below(&world->random, 60));
    check_plan(s);
    check_nobody_starves(world, model);
    check_pages(world);
    compute(model);
    scheduler_advance(s);
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct request *request = CONTAINER_OF(s->planned[i], struct request, seq);
        if (sequence_gap(&request->seq) == 0)
            tokens_add(&request->seq.tokens, (int32_t)random_below(&world->random, 3));
        if ((int)request->seq.tokens.n == request->size) {
            end_request(world, request);
            world->n_finished++;
        }
    }
    check_pages(world);
}

static void simulate(int n_models)
{
    uint64_t n_preemptions = 0, n_hits = 0, n_finished = 0;
    for (uint64_t seed = 0; seed < 12; seed++) {
        CLEANUP(freep) struct world *world = xcalloc(1, sizeof *world);
        world->random = seed << 32;
        world->budget.free_bytes = N_PAGES * 6;
        for (; world->n_models < n_models; world->n_models++) {
            struct model *model = &world->models[world->n_models];
            model->page_bytes = 6 + 2 * world->n_models;
            model->n_pages = (int)(world->budget.free_bytes / model->page_bytes);
            int max_seqs = 1 + (int)random_below(&world->random, 8);
            struct scheduler_config config = {
                max_seqs, max_seqs + (int)random_below(&world->random, 50), 100};
            scheduler_init(&model->scheduler, &config,
                           cache_new(&(struct cache_config){model->n_pages, model->page_bytes,
                                                            &world->budget, wipe_page, model}));
            world->schedulers[world->n_models] = &model->scheduler;
        }
        for (world->round = 1; world->n_started < N_REQUESTS || world->n_live; world->round++) {
            disturb(world);
            for (int i = 0; i < n_models; i++)
                step(world, &world->models[i]);
        }
        for (int i = 0; i < n_models; i++) {
            struct scheduler *s = world->schedulers[i];
            assert_int_equal(cache_count(s->cache).active + s->n_running + s->n_waiting, 0);
            n_preemptions += s->n_preemptions;
            cache_free(s->cache);
            scheduler_destroy(s);
        }
        n_hits += world->n_hits;
        n_finished += world->n_finished;
    }
    /* Or else the simulation has stopped reaching what it is for. */
    assert_true(n_preemptions > 100 && n_hits > 50 && n_finished > 500);
}

static void pages_add_up_and_nobody_starves(void **state)
{
    simulate(1);
}

static void nor_when_models_share_a_budget(void **state)
{
    simulate(N_MODELS_MAX);
}

/* With a clock on which a token costs 1 ms, and 1 ms more for each 1000 before it. */
static void steps_beside_a_stream_keep_to_the_pace(void **state)
{
    struct cache_budget budget = {1000};
    struct cache *cache = cache_new(&(struct cache_config){1000, 1, .budget = &budget});
    struct scheduler s;
    scheduler_init(&s, &(struct scheduler_config){4, 512, 1000}, cache);
    struct sequence seqs[2] = {{.rank = 0}, {.rank = 1}}, *stream = &seqs[0], *prompt = &seqs[1];
    for (int i = 0; i < 2; i++) {
        while (seqs[i].tokens.n < (i ? 6000 : 1))
            tokens_add(&seqs[i].tokens, i);
        sequence_init(&seqs[i], 6000);
        scheduler_add(&s, &seqs[i]);
    }
    struct pace pace = {0};
    for (int n_steps = 0; sequence_gap(prompt) > 100; n_steps++) {
        scheduler_plan(&s, pace_budget(&pace, (struct scheduler *[]){&s}, 1));
        double ms = 0;
        for (int i = 0; i < s.batch.n_seqs; i++)
            for (int t = 0; t < s.batch.seqs[i].n_rows; t++)
                ms += 1 + (s.batch.seqs[i].position + t) / 1000.0;
        if (prompt->n_planned != PAGE_TOKENS) /* the least that a prompt gets */
            assert_in_range(ms, n_steps ? PACE_STREAMING_MS - 10 : 1, PACE_STREAMING_MS);
        pace_observe(&pace, &s, (int64_t)(ms * 1e6));
        scheduler_advance(&s);
        assert_int_equal(sequence_gap(stream), 0);
        tokens_add(&stream->tokens, 0);
    }
    sequence_destroy(stream);
    sequence_destroy(prompt);
    scheduler_destroy(&s);
    cache_free(cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_add_up_and_nobody_starves),
        cmocka_unit_test(nor_when_models_share_a_budget),
        cmocka_unit_test(steps_beside_a_stream_keep_to_the_pace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
