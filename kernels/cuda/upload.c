#include "kernels/cuda/upload.h"

#include "common/base/bits.h"
#include "common/base/random.h"

#define WORDS(type, n) ((size_t)(n) * (sizeof(type) / sizeof(int32_t)))

size_t upload_capacity(const struct backend_config *config, int group, int vocab_size)
{
    size_t n_items = 3 * config->max_seqs + EXTRA_SPLITS_MAX +
                     (size_t)config->max_tokens * group / PREFILL_QUERIES;
    return WORDS(struct row_info, config->max_tokens) + WORDS(struct attention_item, n_items) +
           WORDS(struct output_info, config->max_outputs) +
           (size_t)config->max_seqs * DIV_UP(config->context, PAGE_TOKENS) +
           (size_t)config->max_outputs *
               (MIN(config->context, vocab_size) + bits_n_words(vocab_size));
}

/* Appends `n_words` of zeros. Returns their host address, and sets *on_device to the device's. */
static void *reserve(struct upload *upload, size_t n_words, const void *on_device)
{
    int32_t *host = upload->host + upload->n_words, *device = upload->device + upload->n_words;
    memcpy((void *)on_device, &device, sizeof device);
    upload->n_words += n_words;
    return memset(host, 0, n_words * sizeof *host);
}

static int write_history(struct upload *upload, const struct batch_output *output)
{
    /* A count is one more than the token's times in the reply, so that zero means unseen. */
    int32_t *counts = upload->counts;
    for (int i = batch_first_seen(output); i < output->n_history; i++)
        if (output->history[i] < upload->vocab_size)
            counts[output->history[i]] =
                MAX(counts[output->history[i]], 1) + (i >= batch_first_counted(output));
    int n = 0;
    for (int i = batch_first_seen(output); i < output->n_history; i++) {
        int32_t token = output->history[i];
        if (token < upload->vocab_size && counts[token]) {
            uint32_t n_replied = MIN(counts[token] - 1, (1 << HISTORY_COUNT_BITS) - 1);
            upload->host[upload->n_words + n++] =
                (int32_t)((uint32_t)token << HISTORY_COUNT_BITS | n_replied);
            counts[token] = 0;
        }
    }
    upload->n_words += n;
    return n;
}

static struct output_info describe_output(struct upload *upload, const struct batch_output *output)
{
    if (output->score)
        return (struct output_info){.row = output->row, .logprobs = true, .score = *output->score};
    const struct sampling *s = &output->sampling;
    struct output_info info = {
        .row = output->row,
        .history = (int32_t)upload->n_words,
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
    if (sampling_has_penalties(s))
        info.n_history = write_history(upload, output);
    if (output->mask) {
        info.mask = (int32_t)upload->n_words;
        upload->n_words += bits_n_words(upload->vocab_size);
        memcpy(upload->host + info.mask, output->mask,
               (upload->n_words - info.mask) * sizeof *output->mask);
    }
    return info;
}

/* Splits a decode's context. It gets extra splits in proportion to its length, up to one a tile. */
static struct attention_item *add_splits(const struct upload *upload, struct attention_item *splits,
                                         struct attention_item item, int64_t n_decode_keys)
{
    int64_t n_extra = (int64_t)upload->n_extra_splits * (item.position + 1) / MAX(n_decode_keys, 1);
    item.n_splits = 1 + (int32_t)MIN(n_extra, item.position / (PARTIALS_PER_SPLIT * PAGE_TOKENS));
    for (; item.split < item.n_splits; item.split++)
        *splits++ = item;
    return splits;
}

/* The last queries see the most keys, so they go first, and short blocks fill the gaps. */
static struct attention_item *add_prefills(const struct upload *upload,
                                           struct attention_item *prefills,
                                           struct attention_item item)
{
    for (int i = DIV_UP(item.n_rows * upload->group, PREFILL_QUERIES); i > 0; i--) {
        item.first_query = (i - 1) * PREFILL_QUERIES;
        *prefills++ = item;
    }
    return prefills;
}

static int n_decodes_of(const struct batch_seq *seq, int bucket)
{
    return bucket || seq->n_rows == 1 ? seq->n_rows : 0;
}

struct step_input upload_write(struct upload *upload, const struct batch *batch, int bucket)
{
    struct step_input in = {upload->device, .n_rows = bucket ?: batch->n_tokens,
                            .n_outputs = bucket ?: batch->n_outputs, .n_decodes = bucket};
    const struct batch_seq *end = batch->seqs + batch->n_seqs;
    int64_t n_decode_keys = 0;
    for (const struct batch_seq *seq = batch->seqs; seq < end; seq++) {
        for (int i = 0; i < n_decodes_of(seq, bucket); i++)
            n_decode_keys += seq->position + i + 1;
        if (!n_decodes_of(seq, bucket))
            in.n_prefills += DIV_UP(seq->n_rows * upload->group, PREFILL_QUERIES);
        else if (!bucket)
            in.n_decodes++;
    }
    in.n_splits = in.n_decodes ? in.n_decodes + upload->n_extra_splits : 0;
    upload->n_words = 0;
    struct row_info *rows = reserve(upload, WORDS(*rows, in.n_rows), &in.rows);
    struct output_info *outputs = reserve(upload, WORDS(*outputs, in.n_outputs), &in.outputs);
    struct attention_item *splits = reserve(upload, WORDS(*splits, in.n_splits), &in.splits);
    int32_t *decode = reserve(upload, in.n_decodes, &in.decodes);
    memset(decode, -1, in.n_decodes * sizeof *decode);
    struct attention_item *prefill = reserve(upload, WORDS(*prefill, in.n_prefills), &in.prefills);

    struct attention_item *split = splits;
    for (const struct batch_seq *seq = batch->seqs; seq < end; seq++) {
        int32_t table = (int32_t)upload->n_words;
        upload->n_words += DIV_UP(seq->position + seq->n_rows, PAGE_TOKENS);
        memcpy(upload->host + table, seq->block_table,
               (upload->n_words - table) * sizeof *seq->block_table);
        for (int i = 0, row = seq->first_row; i < seq->n_rows; i++, row++)
            rows[row] = (struct row_info){batch->tokens[row], seq->position + i, table};

        for (int i = 0; i < n_decodes_of(seq, bucket); i++) {
            struct attention_item item = {seq->first_row + i, 1, seq->position + i,
                                          .block_table = table};
            *decode++ = (int32_t)(split - splits);
            split = add_splits(upload, split, item, n_decode_keys);
        }
        if (!n_decodes_of(seq, bucket))
            prefill = add_prefills(upload, prefill,
                                   (struct attention_item){seq->first_row, seq->n_rows,
                                                           seq->position, table, .n_splits = 1});
    }
    for (int row = batch->n_tokens; row < in.n_rows; row++)
        rows[row].position = -1;
    for (int i = 0; i < batch->n_outputs; i++)
        outputs[i] = describe_output(upload, &batch->outputs[i]);
    return in;
}
