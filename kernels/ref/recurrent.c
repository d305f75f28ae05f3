/*
 * The specification of the operations that have recurrent state. Sums are in double precision, and
 * the state is rounded to single precision after every token.
 *
 * Each unit of state (kernels/ir/state_layout.h) goes through the same steps: it is read, takes the
 * replayed rows and the rows that are not drafts, is written, and then takes the drafts.
 */
#include "common/base/alloc.h"
#include "kernels/ref/ref.h"

enum { UNIT_MAX = DELTA_KEY_DIM_MAX * DELTA_TILE };
_Static_assert((CONV_TAPS_MAX - 1) * CONV_BLOCK <= UNIT_MAX, "a convolution's unit must fit");

static const struct op_state *layout_of(const struct ref *ref, const struct op *op)
{
    return &ref->state_layout.ops[op - ref->program->ops];
}

static float *log_of(const struct ref *ref, const struct op *op, const struct batch_seq *seq,
                     int draft, int index)
{
    return draft_log_at(&layout_of(ref, op)->log, (float *)ref->host.pages, seq->draft_log, draft,
                        index);
}

/* The convolution. A unit is [n_taps - 1][CONV_BLOCK], oldest first. */

/* Token `t` counts from the sequence's first row, and is negative for a replayed one. */
static void conv_token(const struct ref *ref, const struct op *op, const struct batch_seq *seq,
                       int block, int t, float *state)
{
    int n_old = op->weight->n_columns - 1, first = block * CONV_BLOCK;
    const float *in = t < 0 ? log_of(ref, op, seq, seq->n_replay + t, block)
                            : row_of(ref, op->in, seq->first_row + t) + first;
    for (int i = 0; i < MIN(CONV_BLOCK, op->width - first); i++) {
        float taps[CONV_TAPS_MAX];
        tensor_read_row(op->weight, first + i, taps);
        double sum = (op->bias ? ref->biases[first + i] : 0) + (double)taps[n_old] * in[i];
        for (int j = 0; j < n_old; j++) {
            sum += (double)taps[j] * state[j * CONV_BLOCK + i];
            state[j * CONV_BLOCK + i] = j + 1 < n_old ? state[(j + 1) * CONV_BLOCK + i] : in[i];
        }
        if (t >= 0)
            out_row(ref, op, seq->first_row + t)[first + i] = (float)sum;
    }
}

static void conv_log(const struct ref *ref, const struct op *op, int row, int block, float *log)
{
    int first = block * CONV_BLOCK;
    memcpy(log, row_of(ref, op->in, row) + first, MIN(CONV_BLOCK, op->width - first) * sizeof *log);
}

/* The gated delta rule. A unit is [DELTA_TILE][key_dim]. */

/* One token's inputs for one value head, before any norm or gate is applied. */
struct delta_inputs {
    const float *query, *key, *value;
    float a, b;
};

static struct delta_inputs inputs_in_row(const struct ref *ref, const struct op *op, int row,
                                         int head)
{
    struct delta_columns columns = delta_columns_of(&op->attributes.delta, head);
    const float *in = row_of(ref, op->in, row);
    return (struct delta_inputs){in + columns.query, in + columns.key, in + columns.value,
                                 row_of(ref, op->in2, row)[head], row_of(ref, op->in3, row)[head]};
}

static struct delta_inputs inputs_in_log(const struct delta_shape *s, const float *log)
{
    return (struct delta_inputs){NULL, log + 2, log + 2 + s->key_dim, log[0], log[1]};
}

static void delta_log(const struct ref *ref, const struct op *op, int row, int head, float *log)
{
    const struct delta_shape *s = &op->attributes.delta;
    struct delta_inputs in = inputs_in_row(ref, op, row, head);
    log[0] = in.a;
    log[1] = in.b;
    memcpy(log + 2, in.key, s->key_dim * sizeof *log);
    memcpy(log + 2 + s->key_dim, in.value, s->value_dim * sizeof *log);
}

static double dot(const float *a, const float *b, int n)
{
    double sum = 0;
    for (int i = 0; i < n; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static double l2_norm(const struct op *op, const float *head)
{
    return sqrt(dot(head, head, op->attributes.delta.key_dim) + op->attributes.epsilon);
}

static double softplus(double x)
{
    return x > 30 ? x : log1p(exp(x));
}

static void delta_token(const struct ref *ref, const struct op *op, const struct batch_seq *seq,
                        int unit, int t, float *state)
{
    const struct delta_shape *s = &op->attributes.delta;
    int head = unit / delta_n_tiles(s), first = unit % delta_n_tiles(s) * DELTA_TILE;
    struct delta_inputs in = t < 0 ? inputs_in_log(s, log_of(ref, op, seq, seq->n_replay + t, head))
                                   : inputs_in_row(ref, op, seq->first_row + t, head);
    double rate = s->has_log_rates ? -exp((double)ref->weights[head]) : ref->weights[head];
    double decay = exp(rate * softplus((double)in.a + ref->biases[head]));
    double beta = 1 / (1 + exp(-(double)in.b)), key_norm = l2_norm(op, in.key);

    for (int j = first; j < MIN(first + DELTA_TILE, s->value_dim); j++, state += s->key_dim) {
        double delta = beta * (in.value[j] - decay * dot(state, in.key, s->key_dim) / key_norm);
        for (int i = 0; i < s->key_dim; i++)
            state[i] = (float)(decay * state[i] + in.key[i] / key_norm * delta);
        if (t >= 0)
            out_row(ref, op, seq->first_row + t)[head * s->value_dim + j] =
                (float)(dot(state, in.query, s->key_dim) / l2_norm(op, in.query) *
                        op->attributes.factor);
    }
}

/* Both operations. */

static void run_unit(const struct ref *ref, const struct op *op, const struct batch_seq *seq,
                     int unit)
{
    const struct paged_array *array = &layout_of(ref, op)->state;
    float *pool = (float *)ref->host.pages, state[UNIT_MAX] = {0};
    if (seq->state_in)
        memcpy(state, paged_array_at(array, pool, seq->state_in, unit),
               array->unit_size * sizeof *state);

    for (int t = -seq->n_replay; t <= seq->n_rows; t++) {
        if (t == seq->n_rows - seq->n_draft) {
            float *out = paged_array_at(array, pool, seq->state_out, unit);
            memcpy(out, state, array->unit_size * sizeof *state);
            memset(out + array->unit_size, 0, paged_array_place(array, unit).n_slack * sizeof *out);
        }
        if (t < seq->n_rows)
            (op->kind == OP_CONV ? conv_token : delta_token)(ref, op, seq, unit, t, state);
    }
}

void ref_run_recurrent(struct ref *ref, const struct op *op)
{
    const struct op_state *layout = layout_of(ref, op);
    if (op->kind == OP_DELTA)
        tensor_read_row(op->weight, 0, ref->weights);
    if (op->bias)
        tensor_read_row(op->bias, 0, ref->biases);

    for (int i = 0; i < ref->batch->n_seqs; i++) {
        const struct batch_seq *seq = &ref->batch->seqs[i];
        for (int unit = 0; unit < layout->state.n_units; unit++)
            run_unit(ref, op, seq, unit);

        /* Only now, since the replay has read the same pages. */
        int first_draft = seq->first_row + seq->n_rows - seq->n_draft;
        for (int draft = 0; draft < seq->n_draft; draft++)
            for (int index = 0; index < layout->log.n_units / DRAFT_LOG_ROWS; index++)
                (op->kind == OP_CONV ? conv_log : delta_log)(ref, op, first_draft + draft, index,
                                                             log_of(ref, op, seq, draft, index));
    }
}
