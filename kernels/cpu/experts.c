#include "kernels/cpu/experts.h"

#include "common/base/alloc.h"

/* A wave is large enough to repay its barriers, and small enough for the threads' L2 caches. */
enum { WAVE_PAIRS_PER_THREAD = 128, WAVE_PAIRS_MAX = 1024 };

/* Copying or activating fewer floats than this is not worth waking a thread for. */
enum { TASK_FLOATS_MIN = 8192, TASKS_PER_THREAD = 2 };

/* Weights. */

struct packed_experts *packed_experts_new(const struct loops *loops, const struct op *op,
                                          enum weights weights)
{
    int n_experts = op->experts->n_experts;
    struct packed_experts *packed =
        xcalloc(1, sizeof *packed + n_experts * sizeof *packed->matrices);
    packed->op = op;
    for (int i = 0; i < N_PROJECTIONS; i++) {
        struct tensor shape = experts_shape(op->experts, i);
        struct matrix matrix = matrix_describe(loops, &(struct matrix_source){.weights = {&shape}},
                                               op_projection_format(op, i, weights));
        for (int expert = 0; expert < n_experts; expert++)
            packed->matrices[expert][i] = matrix;
        packed->expert_bytes += matrix_bytes(&matrix);
    }
    return packed;
}

void packed_experts_free(struct packed_experts *packed)
{
    for (int expert = 0; packed && expert < packed->op->experts->n_experts; expert++)
        for (int i = 0; i < N_PROJECTIONS; i++)
            free(packed->matrices[expert][i].bias);
    free(packed);
}

size_t packed_experts_bytes(const struct packed_experts *packed)
{
    return packed->op->experts->n_experts * packed->expert_bytes;
}

struct pack_job {
    struct packed_experts *packed;
    const struct loops *loops;
    char *memory;
};

static void pack_expert(void *context, int expert, int thread)
{
    const struct pack_job *job = context;
    const struct experts *experts = job->packed->op->experts;
    char *memory = job->memory + expert * job->packed->expert_bytes;
    CLEANUP(freep) void *scratch = xmalloc(experts_scratch_bytes(experts));
    for (int i = 0; i < N_PROJECTIONS; i++) {
        struct tensor weights = experts_matrix(experts, i, expert, scratch);
        CLEANUP(freep) float *values = xcalloc(weights.n_rows, 2 * sizeof *values);
        struct tensor bias = {values, FORMAT_F32, .n_rows = 1, .n_columns = weights.n_rows};
        struct matrix_source source = {.weights = {&weights}};
        if (experts_have_bias(experts, i)) {
            experts_read_bias(experts, i, expert, values);
            source.biases[0] = &bias;
        }
        matrix_pack(job->loops, NULL, &source, memory, &job->packed->matrices[expert][i]);
        memory += matrix_bytes(&job->packed->matrices[expert][i]);
        experts_release(experts, i, expert, 1);
    }
}

void packed_experts_pack(struct packed_experts *packed, const struct loops *loops,
                         struct thread_pool *pool, char *memory)
{
    const struct experts *experts = packed->op->experts;
    thread_pool_run(pool, pack_expert, &(struct pack_job){packed, loops, memory},
                    experts->n_experts);
    /* Released again, since a page fault maps neighbouring pages too. */
    for (int i = 0; i < N_PROJECTIONS; i++)
        experts_release(experts, i, 0, experts->n_experts);
}

/* Routing. */

/* Fills `chosen` with the numbers of the `k` highest logits, ascending. Returns the highest. */
static float choose_experts(const float *logits, int n, int k, int *chosen)
{
    /* An insertion sort that keeps only its first k. Most logits fail its first comparison. */
    int32_t keys[N_ACTIVE_MAX + 1];
    int best[N_ACTIVE_MAX + 1] = {0};
    for (int expert = 0; expert < n; expert++) {
        int32_t key = op_route_key(logits[expert]);
        int at = MIN(expert, k);
        for (; at > 0 && keys[at - 1] < key; at--) {
            keys[at] = keys[at - 1];
            best[at] = best[at - 1];
        }
        keys[at] = key;
        best[at] = expert;
    }
    for (int i = 0; i < k; i++) {
        int n_lower = 0;
        for (int j = 0; j < k; j++)
            n_lower += best[j] < best[i];
        chosen[n_lower] = best[i];
    }
    return logits[best[0]];
}

/* The softmax's denominator is summed in the order of the experts' numbers, as on CUDA. */
void route_row(const struct loops *loops, const struct op_attributes *attributes,
               const float *logits, const float *scales, int n_experts, float *out)
{
    int k = attributes->n_active, chosen[N_ACTIVE_MAX] = {0};
    float max = choose_experts(logits, n_experts, k, chosen), total = 0;
    float active[N_ACTIVE_MAX], all[N_EXPERTS_MAX];
    for (int i = 0; i < k; i++)
        active[i] = logits[chosen[i]];
    loops->exponentiate(active, max, 1, k, active);
    if (!attributes->renormalises)
        loops->exponentiate(logits, max, 1, n_experts, all);
    for (int i = 0; i < (attributes->renormalises ? k : n_experts); i++)
        total += attributes->renormalises ? active[i] : all[i];
    for (int i = 0; i < k; i++) {
        out[i] = active[i] / total * (scales ? scales[chosen[i]] : 1);
        out[k + i] = (float)chosen[i];
    }
}

/* Waves. */

/* The floats of memory that one row of a matmul's input takes. */
static size_t input_floats(const struct loops *loops, enum format format, int n_columns)
{
    if (!format_is_quantised(format))
        return n_columns;
    return DIV_UP(loops->quantised_bytes(format, n_columns), sizeof(float));
}

void waves_init(struct waves *waves, const struct loops *loops, const struct program *program,
                const struct backend_config *config)
{
    *waves = (struct waves){0};
    int n_pairs = 0;
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        for (int i = 0; op->kind == OP_EXPERTS && i < N_PROJECTIONS; i++) {
            struct tensor shape = experts_shape(op->experts, i);
            enum format format = op_projection_format(op, i, config->weights);
            size_t *in = &waves->widths[WAVE_GATE_INPUT + i], *out = &waves->widths[WAVE_GATE + i];
            *in = MAX(*in, input_floats(loops, format, shape.n_columns));
            *out = MAX(*out, (size_t)shape.n_rows);
            n_pairs =
                MAX(n_pairs, backend_max_rows(config, op->per_output) * op->attributes.n_active);
        }
    }
    int limit = MIN(MAX(config->n_threads, 2) * WAVE_PAIRS_PER_THREAD, WAVE_PAIRS_MAX);
    waves->max_pairs = MIN(n_pairs, limit);
    waves->pair_rows = xcalloc(n_pairs, sizeof *waves->pair_rows);
    waves->pair_of = xcalloc(n_pairs, sizeof *waves->pair_of);
    waves->matmuls = xcalloc(waves->max_pairs, 2 * sizeof *waves->matmuls);
}

void waves_destroy(struct waves *waves)
{
    free(waves->pair_rows);
    free(waves->pair_of);
    free(waves->matmuls);
}

struct wave {
    const struct waves *waves;
    const struct loops *loops;
    struct thread_pool *pool;
    const struct experts_call *call;
    const struct op *op;
    int starts[N_EXPERTS_MAX + 1]; /* [expert]: its first sorted pair */
    int first, end;                /* the wave's sorted pairs */
    int first_expert;

    /* The running job of for_each(). */
    void (*visit)(const struct wave *wave, int index);
    int n_items, n_tasks;
};

/* A counting sort. It is stable, so an expert's rows ascend. */
static void sort_pairs(struct wave *w)
{
    int k = w->op->attributes.n_active, n_experts = w->op->experts->n_experts;
    memset(w->starts, 0, (n_experts + 1) * sizeof *w->starts);
    for (int row = 0; row < w->call->n_rows; row++)
        for (int i = 0; i < k; i++)
            w->starts[(int)row_at(w->call->routes, row)[k + i]]++;
    for (int expert = 1; expert <= n_experts; expert++)
        w->starts[expert] += w->starts[expert - 1];
    for (int row = w->call->n_rows - 1; row >= 0; row--) {
        for (int i = 0; i < k; i++) {
            int pair = --w->starts[(int)row_at(w->call->routes, row)[k + i]];
            w->waves->pair_rows[pair] = row;
            w->waves->pair_of[row * k + i] = pair;
        }
    }
}

static void for_each_task(void *context, int index, int thread)
{
    const struct wave *w = context;
    for (int i = index * w->n_items / w->n_tasks; i < (index + 1) * w->n_items / w->n_tasks; i++)
        w->visit(w, i);
}

/* Visits items 0 to n_items - 1 on the pool. The work is about `width` floats for each pair. */
static void for_each(struct wave *w, void (*visit)(const struct wave *, int), int n_items,
                     size_t width)
{
    size_t n_worthwhile = DIV_UP((w->end - w->first) * width, TASK_FLOATS_MIN);
    w->visit = visit;
    w->n_items = n_items;
    w->n_tasks = MIN((int)n_worthwhile, MIN(n_items, TASKS_PER_THREAD * thread_pool_size(w->pool)));
    thread_pool_run(w->pool, for_each_task, w, w->n_tasks);
}

static const struct matrix *shape_of(const struct wave *w, enum projection projection)
{
    return &w->call->packed->matrices[0][projection];
}

/* The buffer that a projection reads, which is another's wherever that saves a copy. */
static struct rows input_of(const struct wave *w, enum projection projection)
{
    const struct rows *buffers = w->waves->buffers;
    if (projection == PROJECTION_UP && w->call->in[0].data == w->call->in[1].data)
        return buffers[WAVE_GATE_INPUT];
    if (projection == PROJECTION_DOWN && !format_is_quantised(shape_of(w, projection)->format))
        return buffers[WAVE_GATE];
    return buffers[WAVE_GATE_INPUT + projection];
}

static void gather_pair(const struct wave *w, int index)
{
    const struct rows *in = w->call->in;
    int row = w->waves->pair_rows[w->first + index];
    for (int i = 0; i < (in[0].data == in[1].data ? 1 : 2); i++)
        memcpy(row_at(input_of(w, i), index), row_at(in[i], row),
               input_floats(w->loops, shape_of(w, i)->format, w->op->width) * sizeof(float));
}

/* One job, with a matmul for each of the wave's experts and each projection up to `last`. */
static void project(const struct wave *w, enum projection first, enum projection last)
{
    int n = 0;
    for (int expert = w->first_expert; w->starts[expert] < w->end; expert++) {
        int start = MAX(w->starts[expert], w->first), end = MIN(w->starts[expert + 1], w->end);
        for (enum projection i = first; start < end && i <= last; i++) {
            struct rows in = input_of(w, i), out = w->waves->buffers[WAVE_GATE + i];
            w->waves->matmuls[n++] = (struct matmul){
                .matrix = &w->call->packed->matrices[expert][i],
                .in = (const char *)row_at(in, start - w->first),
                .in_stride_bytes = in.stride * sizeof(float),
                .out = row_at(out, start - w->first),
                .out_stride = out.stride,
                .n_rows = end - start,
            };
        }
    }
    matrix_multiply(w->loops, w->pool, w->waves->matmuls, n);
}

static void gate_pair(const struct wave *w, int index)
{
    const struct rows *buffers = w->waves->buffers;
    const struct matrix *down = shape_of(w, PROJECTION_DOWN);
    float *hidden = row_at(buffers[WAVE_GATE], index);
    w->loops->gate(&w->op->attributes, hidden, row_at(buffers[WAVE_UP], index), down->n_columns,
                   hidden);
    if (format_is_quantised(down->format))
        w->loops->quantise(down->format, hidden, down->n_columns,
                           row_at(buffers[WAVE_DOWN_INPUT], index));
}

/* Adds to a row's sum those of its pairs that are in the wave. */
static void combine_row(const struct wave *w, int row)
{
    int k = w->op->attributes.n_active;
    const float *weights = row_at(w->call->routes, row);
    for (int i = 0; i < k; i++) {
        int pair = w->waves->pair_of[row * k + i];
        if (pair >= w->first && pair < w->end)
            (i == 0 ? w->loops->scale
                    : w->loops->add_scaled)(row_at(w->waves->buffers[WAVE_DOWN], pair - w->first),
                                            weights[i], w->op->width, row_at(w->call->out, row));
    }
}

/* Takes as many whole experts as fit, or else a part of one. False when no pair is left. */
static bool next_wave(struct wave *w)
{
    int n_experts = w->op->experts->n_experts, limit = w->end + w->waves->max_pairs;
    w->first = w->end;
    if (w->first == w->starts[n_experts])
        return false;
    while (w->starts[w->first_expert + 1] <= w->first)
        w->first_expert++;
    w->end = MIN(w->starts[w->first_expert + 1], limit);
    for (int expert = w->first_expert + 1; expert <= n_experts && w->starts[expert] <= limit;
         expert++)
        w->end = w->starts[expert];
    return true;
}

void waves_run(struct waves *waves, const struct loops *loops, struct thread_pool *pool,
               const struct experts_call *call)
{
    struct wave w = {waves, loops, pool, call, .op = call->packed->op};
    size_t in_floats = input_floats(loops, shape_of(&w, PROJECTION_GATE)->format, w.op->width);
    sort_pairs(&w);
    while (next_wave(&w)) {
        for_each(&w, gather_pair, w.end - w.first, in_floats);
        project(&w, PROJECTION_GATE, PROJECTION_UP);
        for_each(&w, gate_pair, w.end - w.first, w.op->experts->hidden_width);
        project(&w, PROJECTION_DOWN, PROJECTION_DOWN);
        for_each(&w, combine_row, call->n_rows, w.op->width);
    }
}
