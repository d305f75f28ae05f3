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

static uint64_t *read_page(const struct fake_model *model, int32_t id)
{
    assert_int_not_equal(id, CACHE_MISS);
    const struct page *page = cache_page(model->scheduler.cache, id);
    assert_true(page->n_references > page->n_pins);
    return model->pages[id].hashes;
}

/* With snapshots, a page that is written must be one that nobody else can find. */
static uint64_t *write_page(const struct fake_model *model, const struct sequence *seq, int32_t id)
{
    uint64_t *hashes = read_page(model, id);
    const struct page *page = cache_page(model->scheduler.cache, id);
    assert_int_equal(model->transfers[id].kind, TRANSFER_NONE);
    assert_true(!seq->groups || (page->n_references == 1 && page->n_key_tokens == 0));
    return hashes;
}

static void attend(struct fake_model *model, const struct sequence *seq,
                   const struct batch_seq *run, int group)
{
    const int32_t *rows = model->scheduler.batch.tokens + run->first_row;
    int start = window_start(model->scheduler.config.layout.windows[group], run->position);
    uint64_t hash = 1 + group;
    for (int t = 0; t < run->position + run->n_rows; t++) {
        hash = random_at(hash, t < run->position ? seq->tokens.ids[t] : rows[t - run->position]);
        int32_t page = run->block_tables[group][t / PAGE_TOKENS];
        if (t >= run->position) {
            uint64_t *slots = write_page(model, seq, page);
            assert_true(!seq->groups || t % PAGE_TOKENS > 0 || slots[PAGE_TOKENS - 1] == 0);
            slots[t % PAGE_TOKENS] = hash;
        } else if (t >= start && read_page(model, page)[t % PAGE_TOKENS] != hash) {
            fail_msg("position %d of group %d holds another sequence's keys", t, group);
        }
    }
}

static uint64_t hash_tokens(uint64_t hash, const int32_t *ids, int n)
{
    for (int i = 0; i < n; i++)
        hash = random_at(hash, ids[i]);
    return hash;
}

/* State page i has the running hash from a seed of i. The draft log has token ids. */
static void recur(struct fake_model *model, const struct sequence *seq, const struct batch_seq *run)
{
    const struct cache_layout *layout = &model->scheduler.config.layout;
    const int32_t *rows = model->scheduler.batch.tokens + run->first_row;
    int n_applied = run->n_rows - run->n_draft;
    assert_in_range(run->n_draft, 0, MIN(layout->max_draft, run->n_rows - 1));
    for (int i = 0; i < layout->n_state_pages; i++) {
        uint64_t hash = run->state_in ? *read_page(model, run->state_in[i]) : (uint64_t)i;
        for (int t = 0; t < run->n_replay; t++)
            hash = random_at(hash, read_page(model, *run->draft_log)[t]);
        if (hash != hash_tokens(i, seq->tokens.ids, run->position))
            fail_msg("the state at position %d is not this sequence's", run->position);
        *write_page(model, seq, run->state_out[i]) = hash_tokens(hash, rows, n_applied);
    }
    for (int t = 0; t < run->n_draft; t++)
        write_page(model, seq, *run->draft_log)[t] = rows[n_applied + t];
}

void fake_compute(struct fake_model *model)
{
    const struct scheduler *s = &model->scheduler;
    int row = 0, n_outputs = 0;
    for (int i = 0; i < s->batch.n_seqs; i++) {
        const struct batch_seq *run = &s->batch.seqs[i];
        const struct sequence *seq = s->scheduled[i];
        assert_int_equal(run->first_row, row);
        for (int group = 0; group < s->config.layout.n_groups; group++)
            attend(model, seq, run, group);
        if (s->config.layout.n_state_pages > 0)
            recur(model, seq, run);
        row += run->n_rows;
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
