/*
 * Builds a plan in two passes. The first marks the operations that a fused kernel will absorb. The
 * second goes through the rest in program order, appends each to a stage, and assigns its buffers.
 */
#include "kernels/cpu/plan.h"

#include "common/base/alloc.h"
#include "common/base/machine.h"
#include "kernels/cpu/recurrence.h"

struct planner {
    struct plan *plan;
    const struct loops *loops;
    const struct backend_config *config;
    struct dataflow flow;
    int *buffer_of;       /* [value] */
    bool *has_rope_table; /* [rope] */
};

/* Stages. */

static struct stage *add_stage(struct planner *p, enum stage_kind kind, bool per_output)
{
    struct stage *stage = &p->plan->stages[p->plan->n_stages++];
    stage->kind = kind;
    stage->per_output = per_output;
    return stage;
}

/* The last stage, if a kernel of this kind can join it; otherwise NULL. */
static struct stage *joinable_stage(const struct planner *p, enum stage_kind kind, bool per_output)
{
    struct stage *stage = p->plan->n_stages ? &p->plan->stages[p->plan->n_stages - 1] : NULL;
    bool can_join = p->flow.may_fuse && stage && stage->kind == kind &&
                    stage->per_output == per_output && stage->n_kernels < STAGE_KERNELS_MAX;
    return can_join ? stage : NULL;
}

static struct stage *rows_stage(struct planner *p, bool per_output)
{
    return joinable_stage(p, STAGE_ROWS, per_output) ?: add_stage(p, STAGE_ROWS, per_output);
}

static void quantise_for(struct stage *rows, const struct matrix *matrix)
{
    if (format_is_quantised(matrix->format))
        rows->quantised_formats |= 1U << plan_input_format(matrix->format);
}

/*
 * The stage for a matmul. A stage's matmuls run at once and share one quantised input. One that
 * accumulates starts a new stage, so that none of the others reads or writes the residual
 * meanwhile.
 */
static struct stage *matmuls_stage(struct planner *p, const struct kernel *kernel)
{
    const struct op *op = kernel->op;
    struct stage *stage = joinable_stage(p, STAGE_MATMULS, op->per_output);
    if (!stage || stage->kernels[0].op->in != op->in || kernel->accumulates) {
        rows_stage(p, op->per_output)->quantised_buffer = kernel->in;
        stage = add_stage(p, STAGE_MATMULS, op->per_output);
    }
    quantise_for(stage - 1, &kernel->packed->matrix);
    return stage;
}

static void add_kernel(struct stage *stage, struct kernel kernel)
{
    stage->kernels[stage->n_kernels++] = kernel;
}

/* Buffers and weights. */

static int value_of(const struct planner *p, const struct op *op)
{
    return (int)(op - p->flow.ops);
}

static int take_output(struct planner *p, const struct op *op)
{
    int value = value_of(p, op);
    return p->buffer_of[value] = buffer_pool_take(&p->plan->buffer_pool, op->width, op->per_output,
                                                  p->flow.n_readers[value]);
}

static int read_input(struct planner *p, int value)
{
    buffer_pool_read(&p->plan->buffer_pool, p->buffer_of[value]);
    return p->buffer_of[value];
}

static enum format format_of(const struct planner *p, const struct op *op)
{
    return op_matrix_format(op, p->config->weights);
}

/* `up` is the up projection of a SwiGLU matrix, or NULL. Tied weights are packed once. */
static struct packed_matrix *add_matrix(struct planner *p, const struct op *op, const struct op *up)
{
    struct plan *plan = p->plan;
    struct matrix_source source = {{op->weight, up ? up->weight : NULL},
                                   {op->bias, up ? up->bias : NULL}};
    enum format format = format_of(p, op);
    for (struct packed_matrix *it = plan->matrices; it < plan->matrices + plan->n_matrices; it++)
        if (memcmp(&it->source, &source, sizeof source) == 0 && it->matrix.format == format)
            return it;
    struct packed_matrix *packed = &plan->matrices[plan->n_matrices++];
    *packed = (struct packed_matrix){source, matrix_describe(p->loops, &source, format)};
    plan->weight_bytes += matrix_bytes(&packed->matrix);
    return packed;
}

/* Patterns to fuse. */

struct swiglu {
    const struct op *silu, *gate, *up;
};

/* Matches silu(matmul(x)) * matmul(x), in either order. Otherwise all members are NULL. */
static struct swiglu match_swiglu(const struct planner *p, const struct op *op)
{
    for (int i = 0; op->kind == OP_MUL && i < 2; i++) {
        const struct op *silu = dataflow_fusable(&p->flow, op_input(op, i), OP_ACTIVATION);
        if (!silu || silu->attributes.activation != ACTIVATION_SILU)
            continue;
        const struct op *gate = dataflow_fusable(&p->flow, silu->in, OP_MATMUL);
        const struct op *up = dataflow_fusable(&p->flow, op_input(op, 1 - i), OP_MATMUL);
        /* A SwiGLU matrix has one format, and a bias for both halves or for neither. */
        if (gate && up && gate->in == up->in && format_of(p, gate) == format_of(p, up) &&
            !gate->bias == !up->bias)
            return (struct swiglu){silu, gate, up};
    }
    return (struct swiglu){0};
}

/* Matches residual + matmul(x), in either order, and returns the matmul; otherwise NULL. */
static const struct op *match_addend(const struct planner *p, const struct op *op)
{
    if (op->kind != OP_ADD)
        return NULL;
    return dataflow_fusable(&p->flow, op->in2, OP_MATMUL)
               ?: dataflow_fusable(&p->flow, op->in, OP_MATMUL);
}

/* Kernels. */

static void plan_matmul(struct planner *p, const struct op *op)
{
    struct kernel kernel = {op, .out = take_output(p, op), .packed = add_matrix(p, op, NULL)};
    kernel.in = read_input(p, op->in);
    add_kernel(matmuls_stage(p, &kernel), kernel);
}

static void plan_swiglu(struct planner *p, const struct op *mul, struct swiglu swiglu)
{
    struct kernel kernel = {swiglu.gate, .out = take_output(p, mul),
                            .packed = add_matrix(p, swiglu.gate, swiglu.up)};
    kernel.in = read_input(p, swiglu.gate->in);
    read_input(p, swiglu.up->in);
    add_kernel(matmuls_stage(p, &kernel), kernel);
}

/* Accumulating overwrites the residual, so this is false if any other kernel has yet to read it. */
static bool plan_accumulation(struct planner *p, const struct op *add, const struct op *matmul)
{
    int residual = p->buffer_of[add->in == value_of(p, matmul) ? add->in2 : add->in];
    struct buffer *buffer = &p->plan->buffer_pool.buffers[residual];
    if (buffer->n_reads_left != 1)
        return false;
    buffer->n_reads_left = p->flow.n_readers[value_of(p, add)];
    p->buffer_of[value_of(p, add)] = residual;
    struct kernel kernel = {matmul, read_input(p, matmul->in), .out = residual, .accumulates = true,
                            .packed = add_matrix(p, matmul, NULL)};
    add_kernel(matmuls_stage(p, &kernel), kernel);
    return true;
}

static void plan_experts(struct planner *p, const struct op *op)
{
    struct kernel kernel = {op, .out = take_output(p, op),
                            .experts = packed_experts_new(p->loops, op, p->config->weights)};
    kernel.in = read_input(p, op->in);
    kernel.in2 = read_input(p, op->in2);
    p->plan->weight_bytes += packed_experts_bytes(kernel.experts);

    struct stage *rows = rows_stage(p, op->per_output);
    rows->quantised_buffer = kernel.in;
    quantise_for(rows, &kernel.experts->matrices[0][PROJECTION_GATE]);
    quantise_for(rows, &kernel.experts->matrices[0][PROJECTION_UP]);
    add_kernel(add_stage(p, STAGE_EXPERTS, op->per_output), kernel);
}

/* `result` is the operation itself, or the SiLU that is fused into it. */
static void plan_recurrent(struct planner *p, const struct op *op, const struct op *result)
{
    struct buffer_pool *pool = &p->plan->buffer_pool;
    struct kernel kernel = {op, .out = take_output(p, result), .applies_silu = result != op};
    if (op->kind == OP_DELTA) {
        kernel.scratch = buffer_pool_take(pool, recurrence_scratch_width(op), false, 0);
        kernel.in2 = read_input(p, op->in2);
        kernel.in3 = read_input(p, op->in3);
    }
    kernel.in = read_input(p, op->in);
    add_kernel(add_stage(p, STAGE_RECURRENT, false), kernel);
}

static void plan_attention(struct planner *p, const struct op *op)
{
    struct buffer_pool *pool = &p->plan->buffer_pool;
    int queries = p->buffer_of[op->in];
    if (p->config->kv_type != KV_F16) {
        struct kernel rotation = {op, .in = read_input(p, op->in)};
        queries = rotation.out = buffer_pool_take(pool, op->width, false, 1);
        add_kernel(rows_stage(p, false), rotation);
    }
    add_kernel(add_stage(p, STAGE_ATTENTION, false),
               (struct kernel){op, queries, .out = take_output(p, op)});
    buffer_pool_read(pool, queries);
}

/* Every kernel within a row can work in place, so its output may take an input's buffer. */
static void plan_row_op(struct planner *p, const struct op *op)
{
    struct kernel kernel = {.op = op};
    if (op_n_inputs(op->kind) > 0)
        kernel.in = read_input(p, op->in);
    if (op_n_inputs(op->kind) > 1)
        kernel.in2 = read_input(p, op->in2);
    if (op->width > 0)
        kernel.out = take_output(p, op);
    if (op->kind == OP_EMBED)
        kernel.packed = add_matrix(p, op, NULL);
    if (op->kind == OP_ROPE) {
        kernel.fills_rope_table = !p->has_rope_table[op->attributes.rope];
        p->has_rope_table[op->attributes.rope] = true;
    }
    add_kernel(rows_stage(p, op->per_output), kernel);
}

static void plan_op(struct planner *p, const struct op *op)
{
    struct swiglu swiglu = match_swiglu(p, op);
    const struct op *addend = match_addend(p, op);
    const struct op *conv = dataflow_conv_before_silu(&p->flow, op);
    if (addend && plan_accumulation(p, op, addend))
        return;
    if (addend)
        plan_matmul(p, addend);

    if (swiglu.silu)
        plan_swiglu(p, op, swiglu);
    else if (conv || op_has_state(op->kind))
        plan_recurrent(p, conv ?: op, op);
    else if (op->kind == OP_MATMUL)
        plan_matmul(p, op);
    else if (op->kind == OP_EXPERTS)
        plan_experts(p, op);
    else if (op->kind == OP_ATTENTION)
        plan_attention(p, op);
    else if (op->kind == OP_SAMPLE)
        add_kernel(add_stage(p, STAGE_SAMPLE, true),
                   (struct kernel){op, .in = read_input(p, op->in)});
    else
        plan_row_op(p, op);
}

void plan_build(struct plan *plan, const struct program *program, const struct loops *loops,
                const struct backend_config *config)
{
    *plan = (struct plan){
        .stages = xcalloc((size_t)2 * program->n_ops, sizeof *plan->stages),
        .matrices = xcalloc(program->n_ops, sizeof *plan->matrices),
    };
    CLEANUP(freep) int *buffer_of = xcalloc(program->n_ops, sizeof *buffer_of);
    CLEANUP(freep) bool *has_rope_table = xcalloc(program->n_ropes, sizeof *has_rope_table);
    struct planner p = {plan, loops, config, .buffer_of = buffer_of,
                        .has_rope_table = has_rope_table};
    dataflow_init(&p.flow, program, !config->unfused);

    for (int i = 0; i < program->n_ops; i++) {
        struct swiglu swiglu = match_swiglu(&p, &program->ops[i]);
        dataflow_absorb(&p.flow, swiglu.silu);
        dataflow_absorb(&p.flow, swiglu.gate);
        dataflow_absorb(&p.flow, swiglu.up);
        dataflow_absorb(&p.flow, match_addend(&p, &program->ops[i]));
        dataflow_absorb(&p.flow, dataflow_conv_before_silu(&p.flow, &program->ops[i]));
    }
    for (int i = 0; i < program->n_ops; i++)
        if (!p.flow.is_absorbed[i])
            plan_op(&p, &program->ops[i]);
    dataflow_destroy(&p.flow);
}

static float *read_vector(const struct tensor *tensor, int n)
{
    float *vector = xcalloc(n, sizeof *vector);
    if (tensor)
        tensor_read_row(tensor, 0, vector);
    return vector;
}

static void load_vectors(struct kernel *kernel, const struct program *program)
{
    const struct op *op = kernel->op;
    if (op->kind == OP_KV_STORE)
        kernel->vector = program_key_centre(program, op->attributes.layer);
    if ((op->kind == OP_ROUTE || op->kind == OP_ATTENTION) && op->weight)
        kernel->vector = read_vector(op->weight, op->weight->n_columns);
    if (op->kind != OP_NORM)
        return;
    int n = op->attributes.group_size;
    kernel->vector = read_vector(op->weight, n);
    for (int i = 0; i < n; i++)
        kernel->vector[i] += op->weight ? op->attributes.weight_offset : 1;
    kernel->bias = op->bias ? read_vector(op->bias, n) : NULL;
}

int plan_pack(struct plan *plan, const struct program *program, const struct loops *loops,
              struct thread_pool *pool, struct error *error)
{
    void *memory;
    int r = machine_map(plan->weight_bytes, "the weights", &memory, error);
    if (r < 0)
        return r;
    plan->weights = memory;

    /* In the order of use, so that prefetching past one matrix finds the next. */
    size_t offset = 0;
    for (struct packed_matrix *it = plan->matrices; it < plan->matrices + plan->n_matrices; it++) {
        matrix_pack(loops, pool, &it->source, plan->weights + offset, &it->matrix);
        offset += matrix_bytes(&it->matrix);
    }
    for (struct stage *it = plan->stages; it < plan->stages + plan->n_stages; it++) {
        if (it->kind == STAGE_EXPERTS) {
            packed_experts_pack(it->kernels[0].experts, loops, pool, plan->weights + offset);
            offset += packed_experts_bytes(it->kernels[0].experts);
        }
    }
    for (int i = 0; i < plan->n_stages; i++)
        for (int j = 0; j < plan->stages[i].n_kernels; j++)
            load_vectors(&plan->stages[i].kernels[j], program);
    return 0;
}

void plan_free(struct plan *plan)
{
    for (int i = 0; i < plan->n_stages; i++) {
        for (int j = 0; j < plan->stages[i].n_kernels; j++) {
            free(plan->stages[i].kernels[j].vector);
            free(plan->stages[i].kernels[j].bias);
            packed_experts_free(plan->stages[i].kernels[j].experts);
        }
    }
    for (int i = 0; i < plan->n_matrices; i++)
        free(plan->matrices[i].matrix.bias);
    machine_unmap(plan->weights, plan->weight_bytes);
    buffer_pool_free(&plan->buffer_pool);
    free(plan->stages);
    free(plan->matrices);
    *plan = (struct plan){0};
}
