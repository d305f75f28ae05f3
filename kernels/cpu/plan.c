#include "kernels/cpu/plan.h"

#include <assert.h>

#include "common/base/alloc.h"
#include "common/base/machine.h"

struct planner {
    struct plan *plan;
    const struct program *program;
    const struct loops *loops;
    enum weights weights;
};

static struct stage *last_stage(const struct planner *planner)
{
    struct plan *plan = planner->plan;
    return plan->n_stages ? &plan->stages[plan->n_stages - 1] : NULL;
}

static struct stage *add_stage(struct planner *planner, enum stage_kind kind, int buffer)
{
    struct stage *stage = &planner->plan->stages[planner->plan->n_stages++];
    stage->kind = kind;
    stage->per_output = planner->program->buffers[buffer].per_output;
    return stage;
}

/* The last stage, if work of this kind on `buffer` can join it. */
static struct stage *open_stage(const struct planner *planner, enum stage_kind kind, int buffer)
{
    struct stage *stage = last_stage(planner);
    bool open = stage && stage->kind == kind && stage->n_parts < STAGE_PARTS_MAX &&
                stage->per_output == planner->program->buffers[buffer].per_output;
    return open ? stage : NULL;
}

static struct stage *rows_stage(struct planner *planner, int buffer)
{
    struct stage *stage = open_stage(planner, STAGE_ROWS, buffer);
    return stage ? stage : add_stage(planner, STAGE_ROWS, buffer);
}

static struct stage *products_stage(struct planner *planner, const struct part *part)
{
    const struct op *op = &part->op;
    enum format format = part->packed->matrix.format;
    struct stage *stage = open_stage(planner, STAGE_PRODUCTS, op->in);
    if (!stage || stage->parts[0].op.in != op->in || op->accumulate) {
        rows_stage(planner, op->in)->input = op->in;
        stage = add_stage(planner, STAGE_PRODUCTS, op->in);
    }
    if (format_is_quantised(format))
        stage[-1].input_formats |= 1U << plan_input_format(format);
    return stage;
}

static enum format format_of(const struct planner *planner, const struct tensor *matrix)
{
    return program_matrix_format(planner->program, matrix, planner->weights);
}

static struct packed *add_matrix(struct planner *planner, struct matrix_source source)
{
    struct plan *plan = planner->plan;
    for (int i = 0; i < plan->n_matrices; i++)
        if (memcmp(&plan->matrices[i].source, &source, sizeof source) == 0)
            return &plan->matrices[i];
    struct packed *packed = &plan->matrices[plan->n_matrices++];
    enum format format = format_of(planner, source.weights[0]);
    *packed = (struct packed){source, matrix_describe(planner->loops, &source, format)};
    plan->weight_bytes += matrix_bytes(&packed->matrix);
    return packed;
}

/* Adds the operation at `op`, and returns how many that took. */
static int add_operation(struct planner *planner, const struct op *op, int n_left)
{
    struct part part = {.op = *op};
    struct matrix_source source = {{op->weight}, {op->bias}};
    struct stage *stage;
    int n_taken = 1;

    if (n_left > 2 && op[2].kind == OP_GATE &&
        format_of(planner, op[0].weight) == format_of(planner, op[1].weight)) {
        assert(op[0].kind == OP_LINEAR && op[0].out == op[2].in);
        assert(op[1].kind == OP_LINEAR && op[1].out == op[2].in2 && op[1].in == op[0].in);
        source.weights[1] = op[1].weight;
        source.biases[1] = op[1].bias;
        part.op.out = op[2].out;
        n_taken = 3;
    }
    if (op->kind == OP_EMBED || op->kind == OP_LINEAR)
        part.packed = add_matrix(planner, source);
    if (op->kind == OP_ATTEND) {
        stage = rows_stage(planner, op->in);
        stage->parts[stage->n_parts++] = part;
    }

    if (op->kind == OP_LINEAR)
        stage = products_stage(planner, &part);
    else if (op->kind == OP_ATTEND)
        stage = add_stage(planner, STAGE_ATTEND, op->in);
    else if (op->kind == OP_SAMPLE)
        stage = add_stage(planner, STAGE_SAMPLE, op->in);
    else
        stage = rows_stage(planner, op->out ? op->out : op->in);
    stage->parts[stage->n_parts++] = part;
    return n_taken;
}

void plan_build(struct plan *plan, const struct program *program, const struct loops *loops,
                enum weights weights)
{
    *plan = (struct plan){
        .stages = xcalloc((size_t)2 * program->n_ops, sizeof *plan->stages),
        .matrices = xcalloc(program->n_ops, sizeof *plan->matrices),
    };
    struct planner planner = {plan, program, loops, weights};
    for (int i = 0; i < program->n_ops;)
        i += add_operation(&planner, &program->ops[i], program->n_ops - i);
}

int plan_pack(struct plan *plan, const struct program *program, const struct loops *loops,
              struct pool *pool, struct error *error)
{
    void *memory;
    int r = machine_map(plan->weight_bytes, "the weights", &memory, error);
    if (r < 0)
        return r;
    plan->weights = memory;

    /* In the order of use, so that prefetching past one matrix finds the next. */
    size_t offset = 0;
    for (struct packed *it = plan->matrices; it < plan->matrices + plan->n_matrices; it++) {
        matrix_pack(loops, pool, &it->source, plan->weights + offset, &it->matrix);
        offset += matrix_bytes(&it->matrix);
    }
    for (struct stage *stage = plan->stages; stage < plan->stages + plan->n_stages; stage++) {
        for (struct part *part = stage->parts; part < stage->parts + stage->n_parts; part++) {
            if (part->op.kind == OP_NORM) {
                part->vector = xcalloc(part->op.weight->n_columns, sizeof(float));
                tensor_read_row(part->op.weight, 0, part->vector);
            } else if (part->op.kind == OP_STORE) {
                part->vector = kv_key_centre(program, part->op.layer);
            }
        }
    }
    return 0;
}

void plan_free(struct plan *plan)
{
    for (int i = 0; i < plan->n_stages; i++)
        for (int j = 0; j < plan->stages[i].n_parts; j++)
            free(plan->stages[i].parts[j].vector);
    for (int i = 0; i < plan->n_matrices; i++)
        free(plan->matrices[i].matrix.bias);
    machine_unmap(plan->weights, plan->weight_bytes);
    free(plan->stages);
    free(plan->matrices);
    *plan = (struct plan){0};
}
