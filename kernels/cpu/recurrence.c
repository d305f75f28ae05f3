/*
 * A task takes some units of one sequence's state (kernels/ir/state_layout.h) through all of that
 * sequence's rows. Units are independent, so neither threads nor other sequences can change a bit.
 */
#include "kernels/cpu/recurrence.h"

#include "common/base/alloc.h"

enum { TASKS_PER_THREAD = 4, ROWS_PER_TASK = 16, TILE_MAX = DELTA_KEY_DIM_MAX * DELTA_TILE };

/* The state before the first token: a unit of either operation. */
static const float zeros[TILE_MAX];
_Static_assert((CONV_TAPS_MAX - 1) * CONV_BLOCK <= TILE_MAX, "a convolution's unit must fit");

struct recurrence {
    const struct program *program;
    const struct loops *loops;
    struct thread_pool *pool;
    float *pages;
    struct state_layout layout;
    float **constants; /* [op], from op_recurrent_constants() */
    float ones[DELTA_KEY_DIM_MAX];
};

struct job {
    const struct loops *loops;
    const struct op *op;
    const struct batch *batch;
    const struct op_state *layout;
    const float *constants, *ones;
    float *pages;
    struct recurrent_rows rows;
    bool applies_silu;
    int units_per_task, tasks_per_seq;
};

struct recurrence *recurrence_new(const struct program *program, const struct loops *loops,
                                  struct thread_pool *pool, uint8_t *pages, size_t page_bytes)
{
    struct recurrence *r = xmalloc(sizeof *r);
    *r = (struct recurrence){program, loops, pool, (float *)pages,
                             .constants = xcalloc(program->n_ops, sizeof *r->constants)};
    state_layout_init(&r->layout, program, page_bytes);
    for (int i = 0; i < program->n_ops; i++)
        if (op_has_state(program->ops[i].kind))
            r->constants[i] = op_recurrent_constants(&program->ops[i]);
    for (size_t i = 0; i < ARRAY_SIZE(r->ones); i++)
        r->ones[i] = 1;
    return r;
}

void recurrence_free(struct recurrence *recurrence)
{
    if (!recurrence)
        return;
    for (int i = 0; i < recurrence->program->n_ops; i++)
        free(recurrence->constants[i]);
    free(recurrence->constants);
    state_layout_destroy(&recurrence->layout);
    free(recurrence);
}

static const float *state_in(const struct job *job, const struct batch_seq *seq, int unit)
{
    return paged_array_at(&job->layout->state, job->pages, seq->state_in, unit) ?: zeros;
}

/* Where the unit will be written. In a new page, this clears any slack after the unit. */
static float *state_out(const struct job *job, const struct batch_seq *seq, int unit)
{
    const struct paged_array *array = &job->layout->state;
    float *out = paged_array_at(array, job->pages, seq->state_out, unit);
    if (out != state_in(job, seq, unit))
        memset(out + array->unit_size, 0, paged_array_place(array, unit).n_slack * sizeof *out);
    return out;
}

static float *log_at(const struct job *job, const struct batch_seq *seq, int draft, int index)
{
    return draft_log_at(&job->layout->log, job->pages, seq->draft_log, draft, index);
}

/* The convolution. A unit is [n_taps - 1][CONV_BLOCK], oldest first. */

/* Token `t` counts from the sequence's first row. Before that come the log and then the state. */
static const float *conv_input(const struct job *job, const struct batch_seq *seq, int block, int t)
{
    if (t >= 0)
        return row_at(job->rows.in, seq->first_row + t) + block * CONV_BLOCK;
    t += seq->n_replay;
    if (t >= 0)
        return log_at(job, seq, t, block);
    return state_in(job, seq, block) + (job->op->weight->n_columns - 1 + t) * CONV_BLOCK;
}

static void conv_block(const struct job *job, const struct batch_seq *seq, int block)
{
    int n_taps = job->op->weight->n_columns, n_old = n_taps - 1;
    int n = MIN(CONV_BLOCK, job->op->width - block * CONV_BLOCK);
    struct conv_row row = {.taps = job->constants + block * (n_taps + 1) * CONV_BLOCK,
                           .n_taps = n_taps,
                           .n_channels = n,
                           .applies_silu = job->applies_silu};
    for (int t = 0; t < seq->n_rows; t++) {
        for (int j = 0; j < n_taps; j++)
            row.in[j] = conv_input(job, seq, block, t - n_old + j);
        row.out = row_at(job->rows.out, seq->first_row + t) + block * CONV_BLOCK;
        job->loops->convolve(&row);
    }

    int n_kept = seq->n_rows - seq->n_draft;
    float *out = state_out(job, seq, block);
    for (int j = 0; j < n_old; j++, out += CONV_BLOCK) {
        memmove(out, conv_input(job, seq, block, n_kept - n_old + j), n * sizeof *out);
        memset(out + n, 0, (CONV_BLOCK - n) * sizeof *out);
    }
    for (int draft = 0; draft < seq->n_draft; draft++)
        memcpy(log_at(job, seq, draft, block), conv_input(job, seq, block, n_kept + draft),
               n * sizeof *out);
}

/*
 * The gated delta rule. A row of scratch has the normalised queries and keys in the columns that
 * the input has them in, and then each value head's decay and beta. A unit of the log has a head's
 * decay and beta, its normalised key, and its value.
 */

static int gates_column(const struct delta_shape *s, int head)
{
    return 2 * s->n_key_heads * s->key_dim + 2 * head;
}

int recurrence_scratch_width(const struct op *op)
{
    return gates_column(&op->attributes.delta, op->attributes.delta.n_value_heads);
}

static void prepare_row(const struct job *job, int row)
{
    const struct op_attributes *a = &job->op->attributes;
    const struct delta_shape *s = &a->delta;
    const float *in = row_at(job->rows.in, row);
    float *out = row_at(job->rows.scratch, row);
    for (int i = 0; i < gates_column(s, 0); i += s->key_dim)
        job->loops->norm(in + i, job->ones, s->key_dim, 1, a->epsilon, out + i);
    job->loops->scale(out, a->factor, s->n_key_heads * s->key_dim, out);

    for (int head = 0; head < s->n_value_heads; head++) {
        float *gates = out + gates_column(s, head);
        gates[0] = delta_decay(job->constants + 2 * head, row_at(job->rows.in2, row)[head]);
        gates[1] = 1 / (1 + expf(-row_at(job->rows.in3, row)[head]));
    }
}

static void prepare_task(void *context, int index, int thread)
{
    const struct job *job = context;
    int first = index * ROWS_PER_TASK;
    for (int row = first; row < MIN(first + ROWS_PER_TASK, job->batch->n_tokens); row++)
        prepare_row(job, row);
}

/* Points `run` at `n_rows` rows of the batch, for a head's columns from `column` on. */
static void aim_at_rows(const struct job *job, int head, int column, int row, int n_rows,
                        struct delta_run *run)
{
    const struct delta_shape *s = &job->op->attributes.delta;
    struct delta_columns columns = delta_columns_of(s, head);
    const float *scratch = row_at(job->rows.scratch, row);
    run->n_rows = n_rows;
    run->queries = scratch + columns.query;
    run->keys = scratch + columns.key;
    run->gates = scratch + gates_column(s, head);
    run->values = row_at(job->rows.in, row) + columns.value + column;
    run->out = row_at(job->rows.out, row) + head * s->value_dim + column;
}

static void delta_tile(const struct job *job, const struct batch_seq *seq, int unit)
{
    const struct delta_shape *s = &job->op->attributes.delta;
    int head = unit / delta_n_tiles(s), column = unit % delta_n_tiles(s) * DELTA_TILE;
    float discarded[TILE_MAX] __attribute__((aligned(4 * LANES_MAX)));
    struct delta_run run = {
        .from = state_in(job, seq, unit),
        .to = state_out(job, seq, unit),
        .ahead = state_in(job, seq, MIN(unit + 1, job->layout->state.n_units - 1)),
        .key_dim = s->key_dim,
        .n_columns = MIN(DELTA_TILE, s->value_dim - column),
        .stride = job->rows.scratch.stride,
        .value_stride = job->rows.in.stride,
        .out_stride = job->rows.out.stride,
    };

    for (int draft = 0; draft < seq->n_replay; draft++, run.from = run.to) {
        run.n_rows = 1;
        run.gates = log_at(job, seq, draft, head);
        run.queries = run.keys = run.gates + 2;
        run.values = run.keys + s->key_dim + column;
        run.out = discarded;
        job->loops->delta_rule(&run);
    }

    int n_kept = seq->n_rows - seq->n_draft;
    if (n_kept > 0) {
        aim_at_rows(job, head, column, seq->first_row, n_kept, &run);
        job->loops->delta_rule(&run);
    } else if (run.from != run.to) {
        memcpy(run.to, run.from, job->layout->state.unit_size * sizeof *run.to);
    }

    if (seq->n_draft > 0) {
        aim_at_rows(job, head, column, seq->first_row + n_kept, seq->n_draft, &run);
        run.from = run.to;
        run.to = discarded;
        job->loops->delta_rule(&run);
    }
}

/* All the tiles of a head replay from one unit of the log, so it is written after all have run. */
static void log_drafts(const struct job *job, const struct batch_seq *seq)
{
    const struct delta_shape *s = &job->op->attributes.delta;
    int first_row = seq->first_row + seq->n_rows - seq->n_draft;
    for (int draft = 0; draft < seq->n_draft; draft++) {
        for (int head = 0; head < s->n_value_heads; head++) {
            struct delta_run row;
            aim_at_rows(job, head, 0, first_row + draft, 1, &row);
            float *log = log_at(job, seq, draft, head);
            memcpy(log, row.gates, 2 * sizeof *log);
            memcpy(log + 2, row.keys, s->key_dim * sizeof *log);
            memcpy(log + 2 + s->key_dim, row.values, s->value_dim * sizeof *log);
        }
    }
}

/* Both operations. */

static void units_task(void *context, int index, int thread)
{
    const struct job *job = context;
    const struct batch_seq *seq = &job->batch->seqs[index / job->tasks_per_seq];
    int first = index % job->tasks_per_seq * job->units_per_task;
    int end = MIN(first + job->units_per_task, job->layout->state.n_units);
    for (int unit = first; unit < end; unit++)
        (job->op->kind == OP_CONV ? conv_block : delta_tile)(job, seq, unit);
}

void recurrence_run(const struct recurrence *recurrence, const struct op *op, bool applies_silu,
                    const struct batch *batch, struct recurrent_rows rows)
{
    ptrdiff_t index = op - recurrence->program->ops;
    struct job job = {
        .loops = recurrence->loops,
        .op = op,
        .batch = batch,
        .layout = &recurrence->layout.ops[index],
        .constants = recurrence->constants[index],
        .ones = recurrence->ones,
        .pages = recurrence->pages,
        .rows = rows,
        .applies_silu = applies_silu,
    };
    int n_units = job.layout->state.n_units;
    job.units_per_task = DIV_UP(n_units, TASKS_PER_THREAD * thread_pool_size(recurrence->pool));
    job.tasks_per_seq = DIV_UP(n_units, job.units_per_task);

    if (op->kind == OP_DELTA)
        thread_pool_run(recurrence->pool, prepare_task, &job,
                        DIV_UP(batch->n_tokens, ROWS_PER_TASK));
    thread_pool_run(recurrence->pool, units_task, &job, batch->n_seqs * job.tasks_per_seq);
    for (int i = 0; op->kind == OP_DELTA && i < batch->n_seqs; i++)
        log_drafts(&job, &batch->seqs[i]);
}
