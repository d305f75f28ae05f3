#include "kernels/cuda/plan_experts.h"

#include "common/base/alloc.h"

static void add_launch(struct plan_memory *m, const struct op *op, struct launch launch)
{
    launch.per_output = op->per_output;
    m->plan->launches[m->plan->n_launches++] = launch;
}

void plan_route(struct plan_memory *m, const struct op *op)
{
    struct route_args args = {.out = memory_take(m, op).floats,
                              .scales = memory_place_vector(m, op->weight, 0),
                              .n_experts = m->program->ops[op->in].width,
                              .n_active = op->attributes.n_active,
                              .renormalises = op->attributes.renormalises};
    args.logits = memory_read_floats(m, op->in);
    add_launch(m, op, (struct launch){LAUNCH_ROUTE, .route = args});
}

static struct expert_pairs pairs_of(const struct op *op)
{
    return (struct expert_pairs){.n_experts = op->experts->n_experts,
                                 .n_active = op->attributes.n_active,
                                 .per_output = op->per_output};
}

static enum value_form form_of(const struct plan_memory *m, const struct op *op,
                               enum projection projection)
{
    return memory_form_for(memory_projection_format(m, op, projection));
}

struct experts_scratch plan_experts_scratch(struct plan_memory *m)
{
    size_t n_pairs = 0, n_chunks = 0, input_bytes[2] = {0}, n_outputs = 0;
    for (const struct op *op = m->program->ops; op < m->program->ops + m->program->n_ops; op++) {
        if (op->kind != OP_EXPERTS)
            continue;
        struct expert_pairs pairs = pairs_of(op);
        int n_rows = backend_max_rows(m->config, op->per_output);
        size_t n_slots = expert_chunking_for(&pairs, n_rows).n_slots;
        n_pairs = MAX(n_pairs, (size_t)n_rows * pairs.n_active);
        n_chunks = MAX(n_chunks, n_slots / INPUT_TILE_ROWS);
        n_outputs = MAX(n_outputs, n_slots * MAX(op->width, 2 * op->experts->hidden_width));
        for (int i = 0; i < N_PROJECTIONS; i++) {
            enum value_form form = form_of(m, op, i);
            size_t *bytes =
                &input_bytes[i == PROJECTION_UP && form != form_of(m, op, PROJECTION_GATE)];
            *bytes = MAX(*bytes,
                         memory_form_bytes(form, experts_shape(op->experts, i).n_columns, n_slots));
        }
    }
    struct experts_scratch scratch = {.slots = memory_scratch(m, n_pairs * sizeof *scratch.slots)};
    scratch.chunks = memory_scratch(m, n_chunks * sizeof *scratch.chunks);
    for (int i = 0; i < 2; i++)
        scratch.inputs[i] = memory_scratch(m, input_bytes[i]);
    scratch.outputs = memory_scratch(m, n_outputs * sizeof *scratch.outputs);
    return scratch;
}

/* Adds a projection to `matmul`, and the form of its input, in `memory`, to `in`. */
static void add_projection(struct plan_memory *m, const struct op *op, enum projection projection,
                           void *memory, struct destination *in, struct matmul_args *matmul)
{
    enum value_form form = form_of(m, op, projection);
    memory_add_form(m, form, memory, experts_shape(op->experts, projection).n_columns, in);
    memory_choose_form(form, in, matmul);
    matmul->parts[matmul->n_parts++] = memory_place_experts(m, op, projection);
}

void plan_experts(struct plan_memory *m, const struct experts_scratch *scratch, const struct op *op)
{
    const struct op_attributes *a = &op->attributes;
    int n = op->experts->hidden_width;
    float *outputs = scratch->outputs;
    struct experts_args args = {
        .pairs = pairs_of(op),
        .gate = {outputs, NULL, 2 * n},
        .up = {outputs ? outputs + n : NULL, NULL, 2 * n},
        .down = {outputs, NULL, op->width},
        .out = memory_take(m, op),
        .width = op->width,
        .hidden_width = n,
        .activation = a->activation,
        .cap = a->cap,
        .alpha = a->factor,
    };
    args.pairs.slots = scratch->slots;
    args.pairs.chunks = scratch->chunks;
    args.pairs.routes = memory_read_floats(m, op->in2);
    args.in = memory_read_floats(m, op->in);

    /* Gate and up share a launch, unless they need their input in different forms. */
    bool is_apart = form_of(m, op, PROJECTION_GATE) != form_of(m, op, PROJECTION_UP);
    struct matmul_args gate = {.out = args.gate}, up = {.out = args.up}, down = {.out = args.down};
    add_projection(m, op, PROJECTION_GATE, scratch->inputs[0], &args.slot_in, &gate);
    add_projection(m, op, PROJECTION_UP, scratch->inputs[is_apart], &args.slot_in,
                   is_apart ? &up : &gate);
    add_projection(m, op, PROJECTION_DOWN, scratch->inputs[0], &args.hidden, &down);
    args.gate.bias = memory_place_expert_biases(m, op, PROJECTION_GATE);
    args.up.bias = memory_place_expert_biases(m, op, PROJECTION_UP);
    args.down.bias = memory_place_expert_biases(m, op, PROJECTION_DOWN);

    add_launch(m, op, (struct launch){LAUNCH_SORT_PAIRS, .experts = args});
    add_launch(m, op, (struct launch){LAUNCH_GATHER_PAIRS, .experts = args});
    add_launch(m, op, (struct launch){LAUNCH_GROUPED_MATMUL, .grouped = {args.pairs, gate}});
    if (is_apart)
        add_launch(m, op, (struct launch){LAUNCH_GROUPED_MATMUL, .grouped = {args.pairs, up}});
    add_launch(m, op, (struct launch){LAUNCH_GATE_PAIRS, .experts = args});
    add_launch(m, op, (struct launch){LAUNCH_GROUPED_MATMUL, .grouped = {args.pairs, down}});
    add_launch(m, op, (struct launch){LAUNCH_COMBINE_PAIRS, .experts = args});
}
