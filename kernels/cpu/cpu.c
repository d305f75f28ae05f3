/*
 * The CPU back end. It runs the stages of a plan (plan.h) in order, each as one job of the thread
 * pool. All activations live in one scratch mapping, which is sized at load for the largest batch.
 */
#include <assert.h>

#include "common/base/alloc.h"
#include "common/base/machine.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/plan.h"
#include "kernels/cpu/recurrence.h"
#include "kernels/cpu/sampler.h"
#include "kernels/pages.h"

/* Fewer rows than this are not worth waking a thread for. */
enum { ROWS_PER_TASK_MIN = 4, TASKS_PER_THREAD = 2 };

/* Where a row of the batch belongs in its sequence. */
struct token_position {
    const struct batch_seq *seq;
    int position;
};

struct cpu {
    struct host_backend host;
    const struct program *program;
    const struct loops *loops;
    struct thread_pool *pool;
    struct plan plan;
    struct attention *attention;
    struct recurrence *recurrence;
    struct waves waves;
    struct sampler **samplers; /* [thread] */

    char *scratch; /* the memory of `buffers`, `rope_tables`, `quantised` and `waves` */
    size_t scratch_bytes;
    struct rows *buffers;             /* [buffer][row][width] */
    struct rows *rope_tables;         /* [rope][token][its dim] */
    struct rows quantised[N_FORMATS]; /* [row]: the 8-bit input of the next stage's matmuls */
    struct token_position *positions; /* [token] */

    /* The running step. */
    const struct batch *batch;
    const struct stage *stage;
    struct sampled_token *sampled;
    int n_rows, rows_per_task;
};

static void norm_row(const struct loops *loops, const struct kernel *kernel, const float *in,
                     float *out)
{
    const struct op_attributes *a = &kernel->op->attributes;
    int n = a->group_size;
    float divisor = a->norm == NORM_L2 ? 1 : (float)n;
    for (int i = 0; i < kernel->op->width; i += n) {
        if (a->norm == NORM_LAYER)
            loops->subtract_mean(in + i, n, out + i);
        loops->norm(a->norm == NORM_LAYER ? out + i : in + i, kernel->vector, n, divisor,
                    a->epsilon, out + i);
        if (kernel->bias)
            loops->add(out + i, kernel->bias, n, out + i);
    }
}

static void rope_row(const struct cpu *cpu, const struct kernel *kernel, int row, const float *in,
                     float *out)
{
    const struct op *op = kernel->op;
    const struct rope_table *rope = &cpu->program->ropes[op->attributes.rope];
    float *table = row_at(cpu->rope_tables[op->attributes.rope], row);
    if (kernel->fills_rope_table)
        rope_table_fill(rope, cpu->positions[row].position, table);
    if (rope->dim < op->attributes.group_size)
        memmove(out, in, op->width * sizeof *in);
    for (int i = 0; i < op->width; i += op->attributes.group_size)
        cpu->loops->rope(in + i, table, rope->dim, out + i);
}

static void run_row_kernel(const struct cpu *cpu, const struct kernel *kernel, int row)
{
    const struct loops *loops = cpu->loops;
    const struct op *op = kernel->op;
    const struct op_attributes *a = &op->attributes;
    int in_row = op->kind == OP_SELECT ? cpu->batch->outputs[row].row : row;
    const float *in = row_at(cpu->buffers[kernel->in], in_row);
    const float *in2 = row_at(cpu->buffers[kernel->in2], row);
    float *out = row_at(cpu->buffers[kernel->out], row);

    switch (op->kind) {
    case OP_EMBED:
        matrix_read_row(loops, &kernel->packed->matrix, cpu->batch->tokens[row], out);
        break;
    case OP_NORM:
        norm_row(loops, kernel, in, out);
        break;
    case OP_ADD:
        loops->add(in, in2, op->width, out);
        break;
    case OP_MUL:
        loops->mul(in, in2, op->width, out);
        break;
    case OP_SCALE:
        loops->scale(in, a->factor, op->width, out);
        break;
    case OP_SCALE_ROWS:
        loops->scale(in, in2[0], op->width, out);
        break;
    case OP_ROUTE:
        route_row(loops, a, in, kernel->vector, cpu->program->ops[op->in].width, out);
        break;
    case OP_POSITION_SCALE:
        loops->scale(in, op_position_factor(a->factor, a->period, cpu->positions[row].position),
                     op->width, out);
        break;
    case OP_ACTIVATION:
        loops->activate(a->activation, in, op->width, out);
        break;
    case OP_SOFTCAP:
        loops->softcap(in, a->cap, op->width, out);
        break;
    case OP_VIEW:
        for (int i = 0; i < op->width; i += a->n_columns)
            memmove(out + i, in + op_viewed_column(a, i), a->n_columns * sizeof *in);
        break;
    case OP_ROPE:
        rope_row(cpu, kernel, row, in, out);
        break;
    case OP_KV_STORE:
        attention_store(cpu->attention, a->layer, cpu->positions[row].seq,
                        cpu->positions[row].position, in, kernel->vector, in2);
        break;
    case OP_ATTENTION:
        attention_rotate(cpu->attention, a->layer, memmove(out, in, op->width * sizeof *in));
        break;
    case OP_SELECT:
        memcpy(out, in, op->width * sizeof *in);
        break;
    case OP_MATMUL:
    case OP_EXPERTS:
    case OP_CONV:
    case OP_DELTA:
    case OP_SAMPLE:
        assert(!"an operation with a stage of its own");
    }
}

static void rows_task(void *context, int index, int thread)
{
    const struct cpu *cpu = context;
    const struct stage *stage = cpu->stage;
    int first = index * cpu->rows_per_task, end = MIN(first + cpu->rows_per_task, cpu->n_rows);
    for (int row = first; row < end; row++) {
        for (int i = 0; i < stage->n_kernels; i++)
            run_row_kernel(cpu, &stage->kernels[i], row);
        for (unsigned left = stage->quantised_formats; left; left &= left - 1) {
            enum format format = __builtin_ctz(left);
            cpu->loops->quantise(format, row_at(cpu->buffers[stage->quantised_buffer], row),
                                 cpu->plan.buffer_pool.buffers[stage->quantised_buffer].width,
                                 row_at(cpu->quantised[format], row));
        }
    }
}

static void run_rows(struct cpu *cpu)
{
    if (cpu->stage->n_kernels == 0 && !cpu->stage->quantised_formats)
        return;
    int even_split = DIV_UP(cpu->n_rows, TASKS_PER_THREAD * thread_pool_size(cpu->pool));
    cpu->rows_per_task = MAX(even_split, ROWS_PER_TASK_MIN);
    thread_pool_run(cpu->pool, rows_task, cpu, DIV_UP(cpu->n_rows, cpu->rows_per_task));
}

/* A kernel's input, in the form that a matmul with `matrix` takes. */
static struct rows input_for(const struct cpu *cpu, const struct kernel *kernel,
                             const struct matrix *matrix)
{
    return format_is_quantised(matrix->format) ? cpu->quantised[plan_input_format(matrix->format)]
                                               : cpu->buffers[kernel->in];
}

static void run_matmuls(struct cpu *cpu)
{
    struct matmul matmuls[STAGE_KERNELS_MAX];
    for (int i = 0; i < cpu->stage->n_kernels; i++) {
        const struct kernel *kernel = &cpu->stage->kernels[i];
        const struct matrix *matrix = &kernel->packed->matrix;
        struct rows in = input_for(cpu, kernel, matrix);
        matmuls[i] = (struct matmul){
            .matrix = matrix,
            .in = (const char *)in.data,
            .in_stride_bytes = in.stride * sizeof(float),
            .out = cpu->buffers[kernel->out].data,
            .out_stride = cpu->buffers[kernel->out].stride,
            .n_rows = cpu->n_rows,
            .accumulate = kernel->accumulates,
        };
    }
    matrix_multiply(cpu->loops, cpu->pool, matmuls, cpu->stage->n_kernels);
}

static void run_experts(struct cpu *cpu)
{
    const struct kernel *kernel = &cpu->stage->kernels[0];
    const struct matrix *matrices = kernel->experts->matrices[0];
    struct experts_call call = {
        .packed = kernel->experts,
        .in = {input_for(cpu, kernel, &matrices[PROJECTION_GATE]),
               input_for(cpu, kernel, &matrices[PROJECTION_UP])},
        .routes = cpu->buffers[kernel->in2],
        .out = cpu->buffers[kernel->out],
        .n_rows = cpu->n_rows,
    };
    waves_run(&cpu->waves, cpu->loops, cpu->pool, &call);
}

static void run_attention(struct cpu *cpu)
{
    const struct kernel *kernel = &cpu->stage->kernels[0];
    attention_run(cpu->attention, cpu->batch, kernel->op, kernel->vector, cpu->buffers[kernel->in],
                  cpu->buffers[kernel->out]);
}

static void run_recurrent(struct cpu *cpu)
{
    const struct kernel *k = &cpu->stage->kernels[0];
    const struct rows *buffers = cpu->buffers;
    recurrence_run(cpu->recurrence, k->op, k->applies_silu, cpu->batch,
                   (struct recurrent_rows){buffers[k->in], buffers[k->in2], buffers[k->in3],
                                           buffers[k->out], buffers[k->scratch]});
}

static void sample_task(void *context, int row, int thread)
{
    const struct cpu *cpu = context;
    cpu->sampled[row] = sampler_run(cpu->samplers[thread], &cpu->batch->outputs[row],
                                    row_at(cpu->buffers[cpu->stage->kernels[0].in], row));
}

static void run_sample(struct cpu *cpu)
{
    thread_pool_run(cpu->pool, sample_task, cpu, cpu->n_rows);
}

static void cpu_submit(struct backend *backend, const struct batch *batch)
{
    struct cpu *cpu = CONTAINER_OF(backend, struct cpu, host.backend);
    cpu->batch = batch;
    for (const struct batch_seq *seq = batch->seqs; seq < batch->seqs + batch->n_seqs; seq++)
        for (int i = 0; i < seq->n_rows; i++)
            cpu->positions[seq->first_row + i] = (struct token_position){seq, seq->position + i};
}

/* The calling thread is one of the pool's, so the step is computed here, not after `submit`. */
static int cpu_collect(struct backend *backend, struct sampled_token *sampled, struct error *error)
{
    static void (*const run[])(struct cpu *) = {
        [STAGE_ROWS] = run_rows,           [STAGE_MATMULS] = run_matmuls,
        [STAGE_EXPERTS] = run_experts,     [STAGE_ATTENTION] = run_attention,
        [STAGE_RECURRENT] = run_recurrent, [STAGE_SAMPLE] = run_sample,
    };
    struct cpu *cpu = CONTAINER_OF(backend, struct cpu, host.backend);
    cpu->sampled = sampled;
    for (int i = 0; i < cpu->plan.n_stages; i++) {
        cpu->stage = &cpu->plan.stages[i];
        cpu->n_rows = cpu->stage->per_output ? cpu->batch->n_outputs : cpu->batch->n_tokens;
        if (cpu->n_rows > 0 || cpu->stage->kind == STAGE_RECURRENT) /* which may only replay */
            run[cpu->stage->kind](cpu);
    }
    return 0;
}

/* Appends rows to the scratch memory. Until that is mapped, this only adds up its size. */
static struct rows carve(struct cpu *cpu, size_t width, int n_rows)
{
    /* Room for whole panels, in an odd number of cache lines, so that rows avoid set conflicts. */
    struct rows rows = {.stride = ROUND_UP(width, 2 * LANES_MAX) + LANES_MAX};
    if (cpu->scratch)
        rows.data = (float *)(cpu->scratch + cpu->scratch_bytes);
    cpu->scratch_bytes += n_rows * rows.stride * sizeof(float);
    return rows;
}

static void lay_out_scratch(struct cpu *cpu, const struct backend_config *config)
{
    const struct plan *plan = &cpu->plan;
    cpu->scratch_bytes = 0;
    for (int i = 0; i < cpu->program->n_ropes; i++)
        cpu->rope_tables[i] = carve(cpu, cpu->program->ropes[i].dim, config->max_tokens);
    for (int format = 0; format < N_FORMATS; format++) {
        int width = 0;
        for (const struct stage *it = plan->stages; it < plan->stages + plan->n_stages; it++)
            if (it->quantised_formats >> format & 1)
                width = MAX(width, plan->buffer_pool.buffers[it->quantised_buffer].width);
        if (width > 0)
            cpu->quantised[format] =
                carve(cpu, cpu->loops->quantised_bytes(format, width) / sizeof(float),
                      MAX(config->max_tokens, config->max_outputs));
    }
    for (int i = 0; i < N_WAVE_BUFFERS; i++)
        cpu->waves.buffers[i] = carve(cpu, cpu->waves.widths[i], cpu->waves.max_pairs);
    for (int i = 0; i < plan->buffer_pool.n_buffers; i++)
        cpu->buffers[i] = carve(cpu, plan->buffer_pool.buffers[i].width,
                                backend_max_rows(config, plan->buffer_pool.buffers[i].per_output));
}

/* Builds the plan and measures the scratch memory. */
static void make_plan(struct cpu *cpu, const struct backend_config *config)
{
    plan_build(&cpu->plan, cpu->program, cpu->loops, config);
    waves_init(&cpu->waves, cpu->loops, cpu->program, config);
    cpu->buffers = xcalloc(cpu->plan.buffer_pool.n_buffers, sizeof *cpu->buffers);
    cpu->rope_tables = xcalloc(cpu->program->n_ropes, sizeof *cpu->rope_tables);
    lay_out_scratch(cpu, config);
}

static void free_plan(struct cpu *cpu)
{
    plan_free(&cpu->plan);
    waves_destroy(&cpu->waves);
    free(cpu->buffers);
    free(cpu->rope_tables);
}

static void cpu_close(struct backend *backend)
{
    struct cpu *cpu = CONTAINER_OF(backend, struct cpu, host.backend);
    for (struct sampler **sampler = cpu->samplers; *sampler; sampler++)
        sampler_free(*sampler);
    attention_free(cpu->attention);
    recurrence_free(cpu->recurrence);
    pages_unmap(&cpu->host);
    free_plan(cpu);
    thread_pool_free(cpu->pool);
    machine_unmap(cpu->scratch, cpu->scratch_bytes);
    free(cpu->samplers);
    free(cpu->positions);
    free(cpu);
}

static struct cache_layout layout_of(const struct cpu *cpu, const struct backend_config *config)
{
    CLEANUP(freep) struct layer_place *places = NULL;
    return attention_lay_out(cpu->program, config->kv_type, cpu->loops, &places);
}

static int cpu_open(const struct program *program, const struct backend_config *config,
                    struct backend **out, struct error *error)
{
    struct cpu *cpu = xmalloc(sizeof *cpu);
    *cpu = (struct cpu){
        .host.backend = {&backend_cpu},
        .program = program,
        .samplers = xcalloc(config->n_threads + 1, sizeof(struct sampler *)),
        .positions = xcalloc(config->max_tokens, sizeof(struct token_position)),
    };
    CLEANUP(backend_closep) struct backend *backend = &cpu->host.backend;

    int r = loops_choose(config->isa, &cpu->loops, error);
    if (r < 0 || (r = thread_pool_new(config->n_threads, &cpu->pool, error)) < 0)
        return r;
    make_plan(cpu, config);

    void *scratch;
    r = machine_map(cpu->scratch_bytes, "activations", &scratch, error);
    if (r < 0)
        return r;
    cpu->scratch = scratch;
    lay_out_scratch(cpu, config);

    int n_logits = program->ops[program->ops[program->n_ops - 1].in].width;
    for (int i = 0; i < config->n_threads; i++)
        cpu->samplers[i] = sampler_new(cpu->loops, n_logits, program->vocab_size);

    r = pages_map(&cpu->host, config->n_pages, layout_of(cpu, config).page_bytes, error);
    if (r < 0)
        return r;
    cpu->recurrence =
        recurrence_new(program, cpu->loops, cpu->pool, cpu->host.pages, cpu->host.page_bytes);
    r = attention_new(program, config, cpu->loops, cpu->pool, cpu->host.pages, &cpu->attention,
                      error);
    if (r < 0 || (r = plan_pack(&cpu->plan, program, cpu->loops, cpu->pool, error)) < 0)
        return r;
    *out = TAKE(backend);
    return 0;
}

static int cpu_probe(const struct backend_config *config, const char **isa, struct error *error)
{
    const struct loops *loops;
    int r = loops_choose(config->isa, &loops, error);
    if (r >= 0)
        *isa = loops->isa;
    return r;
}

static struct backend_needs cpu_measure(const struct program *program,
                                        const struct backend_config *config)
{
    const struct loops *loops = &loops_portable;
    struct error ignored;
    loops_choose(config->isa, &loops, &ignored);
    struct cpu cpu = {.program = program, .loops = loops};
    make_plan(&cpu, config);
    struct backend_needs needs = {cpu.plan.weight_bytes, layout_of(&cpu, config),
                                  cpu.scratch_bytes + thread_pool_stack_bytes(config->n_threads)};
    free_plan(&cpu);
    return needs;
}

const struct backend_class backend_cpu = {
    .name = "cpu",
    .probe = cpu_probe,
    .measure = cpu_measure,
    .open = cpu_open,
    .close = cpu_close,
    .submit = cpu_submit,
    .collect = cpu_collect,
    .copy_page = pages_copy,
    .read_page = pages_read,
    .write_page = pages_write,
    .release_page = pages_release,
};
