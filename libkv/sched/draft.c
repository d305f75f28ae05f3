#include "libkv/sched/draft.h"

/*
 * The guess at a step's fixed cost, in units of work, until steps of different sizes have measured
 * it. A low guess only makes drafts a little short, while a high one would waste rows.
 */
enum { INITIAL_FIXED_WORK = 4 };

/* A draft's rows share one token mask, so draft only while the mask is steady, as in a string. */
static bool may_draft(const struct sequence *seq)
{
    return seq->n_scheduled > 0 && !seq->is_scoring && !seq->mask_changed;
}

/* A sequence's first decode step has no drafts, because it measures `usual_itl_ns`. */
static bool latencies_are_known(const struct scheduler *s)
{
    list_for_each (struct sequence, seq, &s->running, link)
        if (seq->n_scheduled > 0 && seq->usual_itl_ns == 0)
            return false;
    return true;
}

/*
 * The probability that the whole draft is accepted if it grows by one token. 0 if the page, the
 * token limit or the draft log leaves no room.
 */
static double probability_if_extended(const struct scheduler *s, const struct sequence *seq)
{
    int end = (int)seq->tokens.n + seq->n_draft;
    if (end % PAGE_TOKENS == 0 || end + 1 >= (int)seq->tokens.capacity)
        return 0;
    const struct cache_layout *layout = &s->config.layout;
    if (layout->n_state_pages > 0 &&
        ((end + 1) % PAGE_TOKENS == 0 || seq->n_draft == layout->max_draft))
        return 0;
    double probability = 1;
    for (int position = (int)seq->tokens.n; position <= end; position++)
        probability *= prompt_lookup_probability(&seq->lookup, position);
    return probability;
}

static void extend_draft(struct scheduler *s, struct sequence *seq)
{
    int position = (int)seq->tokens.n + seq->n_draft++;
    seq->tokens.ids[position] = prompt_lookup_propose(&seq->lookup, seq->tokens.ids, position);
    seq->n_outputs++;
    seq->n_drafted++;
    s->batch.n_tokens++;
    s->batch.n_outputs++;
    s->n_draft++;
    s->work += scheduler_token_work(s, position);
}

/*
 * Chooses draft lengths greedily, to maximise the step's expected tokens per unit of work.
 *
 * Sequences are offered one more row each, round robin. A row yields a token only if the whole
 * draft up to it is accepted. The row is added if that probability, divided by the row's work,
 * exceeds the step's current ratio of expected tokens to work, including the learnt fixed cost. A
 * fixed draft length would waste compute in a large batch, where that cost is already spread thin.
 * If it equals 4 tokens, as on a small CPU, a lone sequence drafts from a probability of 20%, and
 * each of 16 from 80%. If it equals 200, as on a GPU, they draft from 0.5% and 7%.
 */
void draft_plan(struct scheduler *s, double work, int min_batch_tokens)
{
    if (!latencies_are_known(s))
        return;
    double fixed_work =
        s->costs.decode_fixed_work > 0 ? s->costs.decode_fixed_work : INITIAL_FIXED_WORK;
    double n_expected = s->batch.n_tokens;
    for (int n_before = 0; n_before < s->batch.n_tokens;) {
        n_before = s->batch.n_tokens;
        list_for_each (struct sequence, seq, &s->running, link) {
            if (!may_draft(seq) || s->batch.n_tokens == s->config.max_seqs)
                continue;
            prompt_lookup_update(&seq->lookup, &seq->tokens, seq->n_prompt);
            double probability = probability_if_extended(s, seq);
            double cost = scheduler_token_work(s, (int)seq->tokens.n + seq->n_draft);
            if (probability / cost > n_expected / (fixed_work + s->work) &&
                (s->work + cost <= work || s->batch.n_tokens < min_batch_tokens)) {
                extend_draft(s, seq);
                n_expected += probability;
            }
        }
    }
}

bool draft_matches(const struct sequence *seq)
{
    return seq->n_draft > 0 && *seq->draft == seq->tokens.ids[seq->tokens.n - 1];
}

bool draft_accept(struct scheduler *s, struct sequence *seq)
{
    if (!draft_matches(seq) || seq->mask_changed)
        return false;
    seq->draft++;
    seq->n_draft--;
    seq->n_accepted++;
    seq->n_replay++;
    seq->n_scheduled = 1;
    sequence_advance(seq, s->cache, s->hash);
    seq->n_charged = seq->n_computed; /* scheduler_advance charged for the whole draft. */
    return true;
}
