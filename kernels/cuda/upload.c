#include "kernels/cuda/upload.h"

#include "common/base/random.h"

#define WORDS(type, n) ((size_t)(n) * (sizeof(type) / sizeof(int32_t)))

size_t upload_capacity(const struct backend_config *config, const struct cache_layout *layout)
{
    int n_state_words = 2 * layout->n_state_pages + layout->n_draft_pages;
    int n_items = attention_items_max(NULL, config->max_seqs, config->max_tokens);
    return WORDS(struct row_info, config->max_tokens) + WORDS(struct attention_item, n_items) +
           WORDS(struct attention_merge, config->max_tokens) +
           WORDS(struct output_info, config->max_outputs) +
           WORDS(struct state_seq, config->max_seqs) + (size_t)config->max_seqs * n_state_words +
           (size_t)config->max_seqs * DIV_UP(config->context, PAGE_TOKENS);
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

struct step_input upload_write(struct upload *upload, const struct batch *batch, int bucket)
{
    struct step_input in = {upload->device, .n_rows = bucket ?: batch->n_tokens,
                            .n_outputs = bucket ?: batch->n_outputs};
    upload->n_words = 0;
    struct row_info *rows = reserve(upload, WORDS(*rows, in.n_rows), &in.rows);
    struct output_info *outputs = reserve(upload, WORDS(*outputs, in.n_outputs), &in.outputs);
    int n_items = attention_items_max(&upload->attention, bucket ?: batch->n_seqs, in.n_rows);
    struct attention_plan plan;
    plan.items = reserve(upload, WORDS(*plan.items, n_items), &in.items);
    plan.merges = reserve(upload, WORDS(*plan.merges, in.n_rows), &in.merges);
    in.n_seqs = upload->layout.n_state_pages == 0 ? 0 : bucket ?: batch->n_seqs;
    in.may_draft = bucket > 0;
    struct state_seq *seqs = reserve(upload, WORDS(*seqs, in.n_seqs), &in.seqs);

    for (int i = 0; in.n_seqs > 0 && i < batch->n_seqs; i++) {
        seqs[i] = describe_state(upload, &batch->seqs[i]);
        in.may_draft |= seqs[i].n_draft > 0;
    }
    for (const struct batch_seq *seq = batch->seqs; seq < batch->seqs + batch->n_seqs; seq++) {
        int32_t table = (int32_t)upload->n_words;
        upload->n_words += DIV_UP(seq->position + seq->n_rows, PAGE_TOKENS);
        memcpy(upload->host + table, seq->block_tables[0],
               (upload->n_words - table) * sizeof *seq->block_tables[0]);
        for (int i = 0, row = seq->first_row; i < seq->n_rows; i++, row++)
            rows[row] = (struct row_info){batch->tokens[row], seq->position + i, table, i};
    }
    attention_plan_step(plan, &upload->attention, batch, rows, bucket, &in);
    for (int row = batch->n_tokens; row < in.n_rows; row++)
        rows[row].position = -1;
    for (int i = 0; i < batch->n_outputs; i++)
        outputs[i] = describe_output(&batch->outputs[i]);
    return in;
}
