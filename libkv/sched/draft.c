#include "libkv/sched/draft.h"

/*
 * What a step costs before its first token, in work, since it waits for the weights. That is nearer
 * to 9 on a CPU with 8-bit weights. Too low a figure loses little, and too high a one wastes rows.
 */
enum { STEP_FIXED_WORK = 4 };

/* All of a draft's rows have one mask, so it is of use only while that stays, as in a string. */
static bool may_draft(const struct sequence *seq)
{
    return seq->n_scheduled > 0 && !seq->is_scoring && !seq->mask_changed;
}

/* A stream's first decode has no draft in its way, since the pace is set by that gap. */
static bool latencies_are_known(const struct scheduler *s)
{
    list_for_each (struct sequence, seq, &s->running, link)
        if (seq->n_scheduled > 0 && seq->usual_itl_ns == 0)
            return false;
    return true;
}

/* That the draft would be right to its end, with one more token. 0 if there is no room for that. */
static double probability_if_extended(const struct sequence *seq)
{
    int end = (int)seq->tokens.n + seq->n_draft;
    if (end % PAGE_TOKENS == 0 || end + 1 >= (int)seq->tokens.capacity)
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
 * Sequences take turns at a row, while that raises the tokens that the step is expected to give for
 * its cost. So the more decodes a step has, the surer a guess must be.
 */
void draft_plan(struct scheduler *s, double work, int min_batch_tokens)
{
    if (!latencies_are_known(s))
        return;
    double n_expected = s->batch.n_tokens;
    for (int n_before = 0; n_before < s->batch.n_tokens;) {
        n_before = s->batch.n_tokens;
        list_for_each (struct sequence, seq, &s->running, link) {
            if (!may_draft(seq) || s->batch.n_tokens == s->config.max_seqs)
                continue;
            prompt_lookup_update(&seq->lookup, &seq->tokens, seq->n_prompt);
            double probability = probability_if_extended(seq);
            double cost = scheduler_token_work(s, (int)seq->tokens.n + seq->n_draft);
            if (probability / cost > n_expected / (STEP_FIXED_WORK + s->work) &&
                (s->work + cost <= work || s->batch.n_tokens < min_batch_tokens)) {
                extend_draft(s, seq);
                n_expected += probability;
            }
        }
    }
}

bool draft_accept(struct scheduler *s, struct sequence *seq)
{
    if (seq->n_draft == 0 || seq->mask_changed || *seq->draft != seq->tokens.ids[seq->tokens.n - 1])
        return false;
    seq->draft++;
    seq->n_draft--;
    seq->n_accepted++;
    seq->n_scheduled = 1;
    sequence_advance(seq, s->cache, s->hash);
    seq->n_charged = seq->n_computed; /* with the rest of the draft */
    return true;
}
