/* The CPU back end: runs a plan's stages on a batch, each as one job of the thread pool. */
#include <assert.h>

#include "common/base/alloc.h"
#include "common/base/machine.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/plan.h"
#include "kernels/cpu/sampler.h"
#include "kernels/pages.h"

/* Fewer rows than this are not worth waking a thread for. */
enum { ROWS_PER_TASK_MIN = 4, TASKS_PER_THREAD = 2 };

struct token_place {
    const int32_t *pages;
    int position;
};

struct cpu {
    struct host_backend host;
    const struct program *program;
    const struct loops *loops;
    struct pool *pool;
    struct plan plan;
    struct attention *attention;
    struct sampler **samplers; /* [thread] */

    char *scratch; /* holds the next three */
    size_t scratch_bytes;
    struct rows *buffers;             /* [buffer] */
    struct rows rope_tables;          /* [token][rope_dim] */
    struct rows quantised[N_FORMATS]; /* [row]: the input of the next products */
    struct token_place *places;       /* [token] */

    /* The running step. */
    const struct batch *batch;
    const struct stage *stage;
    struct sampled_token *sampled;
    int n_rows, rows_per_task;
};

static float *row_at(struct rows rows, int row)
{
    return rows.data + row * rows.stride;
}

static void run_part(const struct cpu *cpu, const struct part *part, int row)
{
    const struct program *program = cpu->program;
    const struct op *op = &part->op;
    int width = program->buffers[op->in].width;
    int in_row = op->kind == OP_SELECT ? cpu->batch->outputs[row].row : row;
    const float *in = row_at(cpu->buffers[op->in], in_row);
    float *out = row_at(cpu->buffers[op->out], row);

    switch (op->kind) {
    case OP_EMBED:
        matrix_read_row(cpu->loops, &part->packed->matrix, cpu->batch->tokens[row], out);
        program_rope_table(program, cpu->places[row].position, row_at(cpu->rope_tables, row));
        break;
    case OP_NORM:
        for (int i = 0, n = op->weight->n_columns; i < width; i += n)
            cpu->loops->norm(in + i, part->vector, n, program->norm_epsilon, out + i);
        break;
    case OP_GATE:
        cpu->loops->gate(in, row_at(cpu->buffers[op->in2], row), width, out);
        break;
    case OP_ROPE:
        for (int i = 0; i < width; i += program->rope_dim)
            cpu->loops->rope(in + i, row_at(cpu->rope_tables, row), program->rope_dim, out + i);
        break;
    case OP_STORE:
        attention_store(cpu->attention, op->layer, cpu->places[row].pages,
                        cpu->places[row].position, in, part->vector,
                        row_at(cpu->buffers[op->in2], row));
        break;
    case OP_ATTEND:
        attention_rotate(cpu->attention, op->layer, row_at(cpu->buffers[op->in], row));
        break;
    case OP_SELECT:
        memcpy(out, in, width * sizeof *in);
        break;
    default:
        assert(!"an operation on whole buffers");
    }
}

static void rows_task(void *context, int index, int thread)
{
    const struct cpu *cpu = context;
    const struct stage *stage = cpu->stage;
    int first = index * cpu->rows_per_task, end = MIN(first + cpu->rows_per_task, cpu->n_rows);
    for (int row = first; row < end; row++) {
        for (int i = 0; i < stage->n_parts; i++)
            run_part(cpu, &stage->parts[i], row);
        for (unsigned left = stage->input_formats; left; left &= left - 1) {
            enum format format = __builtin_ctz(left);
            cpu->loops->quantise(format, row_at(cpu->buffers[stage->input], row),
                                 cpu->program->buffers[stage->input].width,
                                 row_at(cpu->quantised[format], row));
        }
    }
}

static void run_rows(struct cpu *cpu)
{
    if (cpu->stage->n_parts == 0 && !cpu->stage->input_formats)
        return;
    int share = DIV_UP(cpu->n_rows, TASKS_PER_THREAD * pool_size(cpu->pool));
    cpu->rows_per_task = MAX(share, ROWS_PER_TASK_MIN);
    pool_run(cpu->pool, rows_task, cpu, DIV_UP(cpu->n_rows, cpu->rows_per_task));
}

static void run_products(struct cpu *cpu)
{
    struct product products[STAGE_PARTS_MAX];
    for (int i = 0; i < cpu->stage->n_parts; i++) {
        const struct part *part = &cpu->stage->parts[i];
        const struct matrix *matrix = &part->packed->matrix;
        struct rows in = format_is_quantised(matrix->format)
                             ? cpu->quantised[plan_input_format(matrix->format)]
                             : cpu->buffers[part->op.in];
        products[i] = (struct product){
            .matrix = matrix,
            .in = (const char *)in.data,
            .in_stride_bytes = in.stride * sizeof(float),
            .out = cpu->buffers[part->op.out].data,
            .out_stride = cpu->buffers[part->op.out].stride,
            .n_rows = cpu->n_rows,
            .accumulate = part->op.accumulate,
        };
    }
    matrix_multiply(cpu->loops, cpu->pool, products, cpu->stage->n_parts);
}

static void run_attend(struct cpu *cpu)
{
    const struct op *op = &cpu->stage->parts[0].op;
    attention_run(cpu->attention, op->layer, cpu->buffers[op->in], cpu->buffers[op->out]);
}

static void sample_task(void *context, int row, int thread)
{
    const struct cpu *cpu = context;
    cpu->sampled[row] = sampler_choose(cpu->samplers[thread], &cpu->batch->outputs[row],
                                       row_at(cpu->buffers[cpu->stage->parts[0].op.in], row));
}

static void run_sample(struct cpu *cpu)
{
    pool_run(cpu->pool, sample_task, cpu, cpu->n_rows);
}

static void cpu_submit(struct backend *backend, const struct batch *batch)
{
    struct cpu *cpu = CONTAINER_OF(backend, struct cpu, host.backend);
    cpu->batch = batch;
    for (const struct batch_seq *seq = batch->seqs; seq < batch->seqs + batch->n_seqs; seq++)
        for (int i = 0; i < seq->n_rows; i++)
            cpu->places[seq->first_row + i] = (struct token_place){seq->pages, seq->position + i};
    attention_plan(cpu->attention, batch);
}

/* The caller's thread is one of the pool's, so the work happens while it waits. */
static int cpu_collect(struct backend *backend, struct sampled_token *sampled, struct error *error)
{
    static void (*const run[])(struct cpu *) = {
        [STAGE_ROWS] = run_rows,
        [STAGE_PRODUCTS] = run_products,
        [STAGE_ATTEND] = run_attend,
        [STAGE_SAMPLE] = run_sample,
    };
    struct cpu *cpu = CONTAINER_OF(backend, struct cpu, host.backend);
    cpu->sampled = sampled;
    for (int i = 0; i < cpu->plan.n_stages; i++) {
        cpu->stage = &cpu->plan.stages[i];
        cpu->n_rows = cpu->stage->per_output ? cpu->batch->n_outputs : cpu->batch->n_tokens;
        if (cpu->n_rows > 0)
            run[cpu->stage->kind](cpu);
    }
    return 0;
}

/* Sets out rows at the end of the scratch memory. Until that is mapped, this only measures it. */
static struct rows carve(struct cpu *cpu, size_t width, int n_rows)
{
    /* Room for whole panels, and an odd number of cache lines, so that rows use different sets. */
    struct rows rows = {.stride = ROUND_UP(width, 2 * LANES_MAX) + LANES_MAX};
    if (cpu->scratch)
        rows.data = (float *)(cpu->scratch + cpu->scratch_bytes);
    cpu->scratch_bytes += n_rows * rows.stride * sizeof(float);
    return rows;
}

static void lay_out_scratch(struct cpu *cpu, const struct backend_config *config)
{
    const struct program *program = cpu->program;
    cpu->scratch_bytes = 0;
    cpu->rope_tables = carve(cpu, program->rope_dim, config->max_tokens);
    for (int format = 0; format < N_FORMATS; format++) {
        int width = 0;
        for (int i = 0; i < cpu->plan.n_stages; i++)
            if (cpu->plan.stages[i].input_formats >> format & 1)
                width = MAX(width, program->buffers[cpu->plan.stages[i].input].width);
        if (width > 0)
            cpu->quantised[format] =
                carve(cpu, cpu->loops->quantised_bytes(format, width) / sizeof(float),
                      MAX(config->max_tokens, config->max_outputs));
    }
    for (int i = 0; i < program->n_buffers; i++)
        cpu->buffers[i] =
            carve(cpu, program->buffers[i].width,
                  program->buffers[i].per_output ? config->max_outputs : config->max_tokens);
}

static void cpu_close(struct backend *backend)
{
    struct cpu *cpu = CONTAINER_OF(backend, struct cpu, host.backend);
    for (struct sampler **sampler = cpu->samplers; *sampler; sampler++)
        sampler_free(*sampler);
    attention_free(cpu->attention);
    pages_unmap(&cpu->host);
    plan_free(&cpu->plan);
    pool_free(cpu->pool);
    machine_unmap(cpu->scratch, cpu->scratch_bytes);
    free(cpu->samplers);
    free(cpu->buffers);
    free(cpu->places);
    free(cpu);
}

static int cpu_open(const struct program *program, const struct backend_config *config,
                    struct backend **out, struct error *error)
{
    struct cpu *cpu = xmalloc(sizeof *cpu);
    *cpu = (struct cpu){
        .host.backend = {&backend_cpu},
        .program = program,
        .samplers = xcalloc(config->n_threads + 1, sizeof(struct sampler *)),
        .buffers = xcalloc(program->n_buffers, sizeof(struct rows)),
        .places = xcalloc(config->max_tokens, sizeof(struct token_place)),
    };
    CLEANUP(backend_closep) struct backend *backend = &cpu->host.backend;

    int r = loops_choose(config->isa, &cpu->loops, error);
    if (r < 0 || (r = pool_new(config->n_threads, &cpu->pool, error)) < 0)
        return r;
    plan_build(&cpu->plan, program, cpu->loops, config->weights);

    void *scratch;
    lay_out_scratch(cpu, config);
    r = machine_map(cpu->scratch_bytes, "activations", &scratch, error);
    if (r < 0)
        return r;
    cpu->scratch = scratch;
    lay_out_scratch(cpu, config);

    int n_logits = program->buffers[program->ops[program->n_ops - 1].in].width;
    for (int i = 0; i < config->n_threads; i++)
        cpu->samplers[i] = sampler_new(cpu->loops, n_logits, program->vocab_size);

    r = pages_map(&cpu->host, config->n_pages,
                  attention_page_bytes(program, config->kv_type, cpu->loops), error);
    if (r < 0)
        return r;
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
    CLEANUP(freep) struct rows *buffers = xcalloc(program->n_buffers, sizeof *buffers);
    struct cpu cpu = {.program = program, .loops = loops, .buffers = buffers};
    plan_build(&cpu.plan, program, loops, config->weights);
    lay_out_scratch(&cpu, config);
    struct backend_needs needs = {cpu.plan.weight_bytes,
                                  attention_page_bytes(program, config->kv_type, loops),
                                  cpu.scratch_bytes + pool_stack_bytes(config->n_threads)};
    plan_free(&cpu.plan);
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
