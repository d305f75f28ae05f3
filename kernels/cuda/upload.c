#include "kernels/cuda/upload.h"

#include "common/base/random.h"

#define WORDS(type, n) ((size_t)(n) * (sizeof(type) / sizeof(int32_t)))

/* The most words that one sequence's block tables can need. */
static size_t tables_capacity(const struct backend_config *config,
                              const struct cache_layout *layout)
{
    size_t n_words = layout->n_groups;
    for (int i = 0; i < layout->n_groups; i++) {
        int n_keys = config->context;
        if (layout->windows[i] > 0)
            n_keys = MIN(n_keys, layout->windows[i] + config->max_tokens + PAGE_TOKENS);
        n_words += DIV_UP(n_keys, PAGE_TOKENS);
    }
    return n_words;
}

size_t upload_capacity(const struct backend_config *config, const struct cache_layout *layout)
{
    int n_state_words = 2 * layout->n_state_pages + layout->n_draft_pages;
    int n_items = attention_items_max(NULL, config->max_seqs, config->max_tokens);
    size_t n_plan_words =
        WORDS(struct attention_item, n_items) + WORDS(struct attention_merge, config->max_tokens);
    return WORDS(struct row_info, config->max_tokens) + 2 * n_plan_words +
           WORDS(struct output_info, config->max_outputs) +
           WORDS(struct state_seq, config->max_seqs) + (size_t)config->max_seqs * n_state_words +
           config->max_seqs * tables_capacity(config, layout);
}

/* Appends `n_words` of zeros. Returns their host address, and sets *on_device to the device's. */
static void *reserve(struct upload *upload, size_t n_words, const void *on_device)
{
    int32_t *host = upload->host + upload->n_words, *device = upload->device + upload->n_words;
    memcpy((void *)on_device, &device, sizeof device);
    upload->n_words += n_words;
    return memset(host, 0, n_words * sizeof *host);
}

static struct output_info describe_output(const struct batch_output *output)
{
    if (output->score)
        return (struct output_info){.row = output->row, .logprobs = true, .score = *output->score};
    const struct sampling *s = &output->sampling;
    return (struct output_info){
        .row = output->row,
        .top_k = s->top_k,
        .logprobs = s->logprobs,
        .n_top = s->n_top,
        .score = -1,
        .random = random_at(s->seed, output->n_history) >> 32,
        .temperature = s->temperature,
        .top_p = s->top_p,
        .min_p = s->min_p,
        .repeat_penalty = s->repeat_penalty,
        .presence_penalty = s->presence_penalty,
        .frequency_penalty = s->frequency_penalty,
    };
}

/* Returns the list's offset, or 0 for NULL. */
static int32_t write_pages(struct upload *upload, const int32_t *pages, int n)
{
    if (!pages)
        return 0;
    memcpy(upload->host + upload->n_words, pages, n * sizeof *pages);
    upload->n_words += n;
    return (int32_t)upload->n_words - n;
}

static struct state_seq describe_state(struct upload *upload, const struct batch_seq *seq)
{
    struct state_seq info = {seq->first_row, seq->n_rows, seq->n_draft, .n_replay = seq->n_replay};
    info.state_in = write_pages(upload, seq->state_in, upload->layout.n_state_pages);
    info.state_out = write_pages(upload, seq->state_out, upload->layout.n_state_pages);
    info.draft_log = write_pages(upload, seq->draft_log, upload->layout.n_draft_pages);
    return info;
}

/* Returns the value of `block_tables` for the sequence's rows. */
static int32_t write_block_tables(struct upload *upload, const struct batch_seq *seq)
{
    const struct cache_layout *layout = &upload->layout;
    int32_t offsets = (int32_t)upload->n_words;
    upload->n_words += layout->n_groups;
    for (int i = 0; i < layout->n_groups; i++) {
        int first = window_start(layout->windows[i], seq->position) / PAGE_TOKENS;
        int n = DIV_UP(seq->position + seq->n_rows, PAGE_TOKENS) - first;
        upload->host[offsets + i] = (int32_t)upload->n_words - first;
        memcpy(upload->host + upload->n_words, seq->block_tables[i] + first, n * sizeof(int32_t));
        upload->n_words += n;
    }
    return offsets;
}

static struct attention_plan reserve_plan(struct upload *upload, int window, int n_seqs, int n_rows,
                                          struct attention_work *work)
{
    int n_items = attention_items_max(&upload->attention, n_seqs, n_rows);
    struct attention_plan plan = {.window = window};
    plan.items = reserve(upload, WORDS(*plan.items, n_items), &work->items);
    plan.merges = reserve(upload, WORDS(*plan.merges, n_rows), &work->merges);
    return plan;
}

struct step_input upload_write(struct upload *upload, const struct batch *batch, int bucket)
{
    struct step_input in = {upload->device, .n_rows = bucket ?: batch->n_tokens,
                            .n_outputs = bucket ?: batch->n_outputs};
    upload->n_words = 0;
    struct row_info *rows = reserve(upload, WORDS(*rows, in.n_rows), &in.rows);
    struct output_info *outputs = reserve(upload, WORDS(*outputs, in.n_outputs), &in.outputs);
    int n_seqs = bucket ?: batch->n_seqs, window = cache_layout_window(&upload->layout);
    struct attention_plan full = {0}, sliding = {0};
    if (upload->layout.windows[0] == 0)
        full = reserve_plan(upload, 0, n_seqs, in.n_rows, &in.full);
    if (window > 0)
        sliding = reserve_plan(upload, window, n_seqs, in.n_rows, &in.sliding);
    in.n_seqs = upload->layout.n_state_pages == 0 ? 0 : n_seqs;
    in.may_draft = bucket > 0;
    struct state_seq *seqs = reserve(upload, WORDS(*seqs, in.n_seqs), &in.seqs);

    for (int i = 0; in.n_seqs > 0 && i < batch->n_seqs; i++) {
        seqs[i] = describe_state(upload, &batch->seqs[i]);
        in.may_draft |= seqs[i].n_draft > 0;
    }
    for (const struct batch_seq *seq = batch->seqs; seq < batch->seqs + batch->n_seqs; seq++) {
        int32_t table = write_block_tables(upload, seq);
        for (int i = 0, row = seq->first_row; i < seq->n_rows; i++, row++)
            rows[row] = (struct row_info){batch->tokens[row], seq->position + i, table, i};
    }
    if (full.items)
        attention_plan_step(full, &upload->attention, batch, rows, bucket, &in.full);
    if (sliding.items)
        attention_plan_step(sliding, &upload->attention, batch, rows, bucket, &in.sliding);
    for (int row = batch->n_tokens; row < in.n_rows; row++)
        rows[row].position = -1;
    for (int i = 0; i < batch->n_outputs; i++)
        outputs[i] = describe_output(&batch->outputs[i]);
    return in;
}
