#include "kernels/cuda/logit_edits.h"

#include "common/base/alloc.h"
#include "common/base/bits.h"
#include "kernels/cuda/kernels.h"

enum { INFO_WORDS = sizeof(struct edit_info) / sizeof(int32_t) };

size_t logit_edits_capacity(const struct backend_config *config, int vocab_size)
{
    return (size_t)config->max_outputs *
           (INFO_WORDS + MIN(config->context, vocab_size) + bits_n_words(vocab_size));
}

void logit_edits_init(struct logit_edits *edits, const struct backend_config *config,
                      int vocab_size)
{
    *edits = (struct logit_edits){
        .words = xreallocarray(NULL, logit_edits_capacity(config, vocab_size), sizeof(int32_t)),
        .scratch = xcalloc(vocab_size, sizeof *edits->scratch),
        .vocab_size = vocab_size,
    };
}

void logit_edits_destroy(struct logit_edits *edits)
{
    free(edits->words);
    free(edits->scratch);
}

/* Returns the number of words written. */
static int write_counts(struct logit_edits *edits, const struct batch_output *output, int32_t *out)
{
    int n_entries, n = 0;
    const struct token_count *entries = token_counts_read(output, edits->scratch, &n_entries);
    for (int i = 0; i < n_entries; i++)
        if (entries[i].n_counted != TOKEN_COUNT_GONE)
            out[n++] = (int32_t)((uint32_t)entries[i].token << PENALTY_COUNT_BITS |
                                 MIN(entries[i].n_counted, (1 << PENALTY_COUNT_BITS) - 1));
    return n;
}

size_t logit_edits_write(struct logit_edits *edits, const struct batch *batch)
{
    struct edit_info *infos = (struct edit_info *)edits->words;
    int32_t n_info_words = batch->n_outputs * INFO_WORDS, n_words = n_info_words;
    int n_mask_words = bits_n_words(edits->vocab_size);
    for (int i = 0; i < batch->n_outputs; i++) {
        const struct batch_output *output = &batch->outputs[i];
        infos[i] = (struct edit_info){.counts = n_words};
        if (output->score)
            continue;
        if (sampling_has_penalties(&output->sampling))
            n_words += infos[i].n_counts = write_counts(edits, output, edits->words + n_words);
        if (output->mask && i > 0 && output->mask == output[-1].mask && infos[i - 1].mask) {
            infos[i].mask = infos[i - 1].mask; /* A draft's rows share their mask. */
        } else if (output->mask) {
            infos[i].mask = n_words;
            memcpy(edits->words + n_words, output->mask, n_mask_words * sizeof *output->mask);
            n_words += n_mask_words;
        }
    }
    return n_words > n_info_words ? n_words : 0;
}
