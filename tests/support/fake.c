#include "tests/support/fake.h"

#include "common/base/alloc.h"
#include "tests/support/unit.h"

static const struct fake_record *find_record(const struct fake_model *model,
                                             const struct page_key *key)
{
    for (size_t i = 0; i < model->n_records; i++)
        if (key_equal(&model->records[i].key, key))
            return &model->records[i];
    return NULL;
}

static void release_memory(void *context, int32_t page)
{
    ((struct fake_model *)context)->pages[page] = (struct slots){0};
}

static void copy(void *context, int32_t from, int32_t to)
{
    struct fake_model *model = context;
    model->pages[to] = from == CACHE_MISS ? (struct slots){0} : model->pages[from];
    model->n_copies += from != CACHE_MISS;
}

static bool is_stored(void *context, const struct page_key *key)
{
    return find_record(context, key);
}

static void load(void *context, int32_t page, const struct page_key *key, int n_tokens)
{
    struct fake_model *model = context;
    assert_int_equal(model->transfers[page].kind, TRANSFER_NONE);
    model->transfers[page] = (struct fake_transfer){*key, TRANSFER_LOAD, n_tokens};
}

static bool save(void *context, int32_t page)
{
    struct fake_model *model = context;
    const struct page_key *key = &cache_page(model->scheduler.cache, page)->entry.key;
    assert_int_equal(model->transfers[page].kind, TRANSFER_NONE);
    if (!model->has_tier || find_record(model, key))
        return false;
    model->transfers[page] = (struct fake_transfer){*key, TRANSFER_SAVE, 0};
    return true;
}

static void cancel_save(void *context, int32_t page)
{
    struct fake_model *model = context;
    assert_int_equal(model->transfers[page].kind, TRANSFER_SAVE);
    model->transfers[page].kind = TRANSFER_NONE;
}

void fake_open(struct fake_model *model, const struct scheduler_config *config, int n_pages,
               size_t page_bytes, struct cache_budget *budget)
{
    static const struct cache_hooks hooks = {release_memory, copy, is_stored,
                                             load,           save, cancel_save};
    *model = (struct fake_model){.pages = xcalloc(n_pages, sizeof *model->pages),
                                 .transfers = xcalloc(n_pages, sizeof *model->transfers)};
    scheduler_init(&model->scheduler, config,
                   cache_new(&(struct cache_config){n_pages, page_bytes, budget, &hooks, model}));
}

void fake_close(struct fake_model *model)
{
    cache_free(model->scheduler.cache);
    scheduler_destroy(&model->scheduler);
    free(model->pages);
    free(model->transfers);
    free(model->records);
}

void fake_compute(struct fake_model *model)
{
    const struct scheduler *s = &model->scheduler;
    int row = 0, n_outputs = 0;
    for (int i = 0; i < s->batch.n_seqs; i++) {
        const struct batch_seq *run = &s->batch.seqs[i];
        const struct sequence *seq = s->scheduled[i];
        assert_int_equal(run->first_row, row);
        uint64_t hash = 1;
        for (int t = 0; t < run->position + run->n_rows; t++) {
            hash = random_at(hash, t < run->position ? seq->tokens.ids[t] : s->batch.tokens[row++]);
            uint64_t *slot =
                &model->pages[run->block_tables[0][t / PAGE_TOKENS]].hashes[t % PAGE_TOKENS];
            assert_true(t < run->position ||
                        model->transfers[run->block_tables[0][t / PAGE_TOKENS]].kind ==
                            TRANSFER_NONE);
            if (t >= run->position)
                *slot = hash;
            else if (*slot != hash)
                fail_msg("position %d holds another sequence's keys", t);
        }
        for (int n = (int)seq->tokens.n; n <= run->position + run->n_rows; n++) {
            const struct batch_output *output = &s->batch.outputs[n_outputs++];
            assert_int_equal(output->row, run->first_row + n - 1 - run->position);
            assert_int_equal(output->n_history, n);
            assert_int_equal(output->history[n - 1], s->batch.tokens[output->row]);
        }
    }
    model->n_computed += row;
    assert_int_equal(row, s->batch.n_tokens);
    assert_int_equal(n_outputs, s->batch.n_outputs);
}

void fake_finish_transfer(struct fake_model *model, int32_t page, bool succeeds)
{
    struct fake_transfer transfer = model->transfers[page];
    model->transfers[page].kind = TRANSFER_NONE;
    if (transfer.kind == TRANSFER_LOAD) {
        model->pages[page] =
            succeeds ? find_record(model, &transfer.key)->slots : (struct slots){0};
        model->n_loads += succeeds;
        cache_loaded(model->scheduler.cache, page, succeeds ? transfer.n_tokens : 0, TIER_DISK);
    } else if (transfer.kind == TRANSFER_SAVE) {
        GROW(model->records, model->capacity, model->n_records + 1);
        model->records[model->n_records] = (struct fake_record){transfer.key, model->pages[page]};
        model->n_records += succeeds;
        cache_saved(model->scheduler.cache, page);
    }
}

void fake_finish_transfers(struct fake_model *model)
{
    for (int i = 0; i < cache_count(model->scheduler.cache).pages; i++)
        fake_finish_transfer(model, i, true);
}

bool fake_has_transfers(const struct fake_model *model)
{
    for (int i = 0; i < cache_count(model->scheduler.cache).pages; i++)
        if (model->transfers[i].kind != TRANSFER_NONE)
            return true;
    return false;
}
