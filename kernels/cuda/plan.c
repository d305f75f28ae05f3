/*
 * Builds a plan in two passes. find_fusions() marks the operations that another's launch will
 * absorb. Then the rest become launches, in program order, and plan_memory.c assigns their memory.
 */
#include "kernels/cuda/plan.h"

#include "common/base/alloc.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/plan_experts.h"
#include "kernels/cuda/segments.h"

struct planner {
    struct cuda_plan *plan;
    const struct program *program;
    const struct backend_config *config;
    struct plan_memory memory;
    struct dataflow flow;

    const struct op **fused_norms; /* [op]: the norm that runs with this add, or NULL */
    struct planned_layer {
        struct heads heads;
        const struct op *deferred_store; /* for the layer's first attention to run, or NULL */
    } * layers;
    const float **rope_tables; /* [rope] */
    float *partials;
    struct state_layout state_layout;
    struct experts_scratch experts;
};

static int value_of(const struct planner *p, const struct op *op)
{
    return (int)(op - p->program->ops);
}

static void add_launch(struct planner *p, bool per_output, struct launch launch)
{
    launch.per_output = per_output;
    p->plan->launches[p->plan->n_launches++] = launch;
}

/* Patterns to fuse. */

/* An add or a multiply, as f(in) with `other`. */
struct binary {
    const struct op *function; /* f, or NULL if `in` is taken as it is */
    int in, other;
};

static struct binary match_binary(const struct planner *p, const struct op *op)
{
    enum op_kind kind = op->kind == OP_MUL ? OP_ACTIVATION : OP_SCALE;
    for (int i = 0; i < 2; i++) {
        const struct op *function = dataflow_fusable(&p->flow, op_input(op, i), kind);
        if (function && !dataflow_conv_before_silu(&p->flow, function))
            return (struct binary){function, function->in, op_input(op, 1 - i)};
    }
    return (struct binary){NULL, op->in, op->in2};
}

/* Queries, keys or values, as position_scale(rope(norm(in))). Each step may be NULL. */
struct head_chain {
    const struct op *position_scale, *rope, *norm;
    int in;
};

static struct head_chain match_head_chain(const struct planner *p, int value, int layer)
{
    int head_dim = p->program->layers[layer].head_dim;
    struct head_chain chain = {dataflow_fusable(&p->flow, value, OP_POSITION_SCALE), .in = value};
    if (chain.position_scale)
        chain.in = chain.position_scale->in;

    const struct op *rope = dataflow_fusable(&p->flow, chain.in, OP_ROPE);
    if (rope && rope->attributes.group_size == head_dim) {
        chain.rope = rope;
        chain.in = rope->in;
    }
    const struct op *norm = dataflow_fusable(&p->flow, chain.in, OP_NORM);
    if (norm && norm->attributes.group_size == head_dim && norm->attributes.norm == NORM_RMS &&
        norm->weight && !norm->bias) {
        chain.norm = norm;
        chain.in = norm->in;
    }
    return chain;
}

static void absorb_producers(struct planner *p, const struct op *op)
{
    if (op->kind == OP_ADD || op->kind == OP_MUL)
        dataflow_absorb(&p->flow, match_binary(p, op).function);
    dataflow_absorb(&p->flow, dataflow_conv_before_silu(&p->flow, op));
    if (op->kind != OP_KV_STORE && op->kind != OP_ATTENTION)
        return;
    for (int i = 0; i < op_n_inputs(op->kind); i++) {
        struct head_chain chain = match_head_chain(p, op_input(op, i), op->attributes.layer);
        dataflow_absorb(&p->flow, chain.position_scale);
        dataflow_absorb(&p->flow, chain.rope);
        dataflow_absorb(&p->flow, chain.norm);
    }
}

static void find_fusions(struct planner *p)
{
    const struct op *ops = p->program->ops;
    for (int i = 0; i < p->program->n_ops; i++)
        absorb_producers(p, &ops[i]);
    /* A norm has one input, so it can run as soon as the add has. The sum is still written. */
    for (int i = 0; p->flow.may_fuse && i < p->program->n_ops; i++) {
        if (ops[i].kind == OP_NORM && !p->flow.is_absorbed[i] && ops[ops[i].in].kind == OP_ADD &&
            !p->fused_norms[ops[i].in]) {
            p->fused_norms[ops[i].in] = &ops[i];
            dataflow_absorb(&p->flow, &ops[i]);
        }
    }
}

/* Launches. */

static struct elementwise_args copy_of(int width)
{
    return (struct elementwise_args){OP_SCALE, {.factor = 1}, .width = width};
}

static void add_elementwise(struct planner *p, bool per_output, struct elementwise_args args)
{
    add_launch(p, per_output, (struct launch){LAUNCH_ELEMENTWISE, .elementwise = args});
}

/* Follows a kernel that could not write every form in which its value is read. */
static void plan_conversion(struct planner *p, const struct op *op)
{
    struct elementwise_args copy = copy_of(op->width);
    if (memory_take_missing(&p->memory, op, &copy.out)) {
        copy.in = memory_read_floats(&p->memory, value_of(p, op));
        add_elementwise(p, op->per_output, copy);
    }
}

static void plan_embed(struct planner *p, const struct op *op)
{
    struct embed_args args = {memory_place_matrices(&p->memory, &op, 1), .width = op->width};
    args.out = memory_take(&p->memory, op);
    add_launch(p, false, (struct launch){LAUNCH_EMBED, .embed = args});
}

static void plan_unary(struct planner *p, const struct op *op)
{
    struct elementwise_args args = {op->kind, op->attributes, .out = memory_take(&p->memory, op),
                                    .width = op->width};
    args.in = memory_read_floats(&p->memory, op->in);
    if (op->kind == OP_SCALE_ROWS) {
        args.in2 = memory_read_floats(&p->memory, op->in2);
        args.multiplies = true;
    }
    if (op->kind == OP_ROPE) {
        args.rope = p->rope_tables[op->attributes.rope];
        args.rope_dim = p->program->ropes[op->attributes.rope].dim;
    }
    add_elementwise(p, op->per_output, args);
}

static void plan_binary(struct planner *p, const struct op *op)
{
    struct binary binary = match_binary(p, op);
    struct elementwise_args args = copy_of(op->width);
    if (binary.function) {
        args.kind = binary.function->kind;
        args.attributes = binary.function->attributes;
    }
    args.multiplies = op->kind == OP_MUL;
    args.out = memory_take(&p->memory, op);
    args.in = memory_read_floats(&p->memory, binary.in);
    args.in2 = memory_read_floats(&p->memory, binary.other);
    add_elementwise(p, op->per_output, args);
}

/* `add` makes the norm's input in the same launch, unless it is NULL. */
static void plan_norm(struct planner *p, const struct op *op, const struct op *add)
{
    struct plan_memory *m = &p->memory;
    const struct op_attributes *a = &op->attributes;
    bool whole_rows = a->group_size == op->width;
    struct norm_args args = {.out =
                                 whole_rows ? memory_take(m, op) : memory_take_unquantised(m, op),
                             .width = op->width,
                             .group_size = a->group_size,
                             .kind = a->norm,
                             .epsilon = a->epsilon};
    args.weight = memory_place_vector(m, op->weight, a->weight_offset);
    args.bias = memory_place_vector(m, op->bias, 0);
    if (add)
        args.sum = memory_take_unquantised(m, add);
    args.in = memory_read_floats(m, op->in);
    if (add) {
        struct binary binary = match_binary(p, add);
        args.in = memory_read_floats(m, binary.other);
        args.addend = memory_read_floats(m, binary.in);
        args.addend_factor = binary.function ? binary.function->attributes.factor : 1;
    }
    add_launch(p, op->per_output, (struct launch){LAUNCH_NORM, .norm = args});
    plan_conversion(p, op);
    if (add)
        plan_conversion(p, add);
}

/* Later matmuls of the same input, in the same form, can run with the first. */
static int gather_matmuls(struct planner *p, const struct op *first, const struct op **ops)
{
    const struct op *end = p->program->ops + p->program->n_ops;
    int n = 0;
    ops[n++] = first;
    for (const struct op *op = first + 1; p->flow.may_fuse && op < end; op++) {
        if (n < MATMUL_PARTS_MAX && op->kind == OP_MATMUL && op->in == first->in &&
            op->attributes.keeps_format == first->attributes.keeps_format &&
            memory_input_form(&p->memory, op) == memory_input_form(&p->memory, first)) {
            dataflow_absorb(&p->flow, op);
            ops[n++] = op;
        }
    }
    return n;
}

/*
 * Some files keep the output matrix in floats. If it is a model's only float matrix besides
 * routers, then using the GEMV for it at every batch size makes the whole model batch-invariant.
 * Only sampled rows reach it.
 */
static bool is_lone_float_output(const struct planner *p, const struct op *matmul)
{
    int n_quantised = 0;
    for (const struct op *op = p->program->ops; op < p->program->ops + p->program->n_ops; op++) {
        if (op->kind != OP_MATMUL || op == matmul || op->attributes.keeps_format)
            continue;
        if (memory_input_form(&p->memory, op) == FORM_HALVES)
            return false;
        n_quantised++;
    }
    return matmul->per_output && n_quantised > 0;
}

static void plan_matmuls(struct planner *p, const struct op *first)
{
    struct plan_memory *m = &p->memory;
    const struct op *ops[MATMUL_PARTS_MAX];
    int n = gather_matmuls(p, first, ops);
    /* A router is small, and would be all that kept a quantised model from batch invariance. */
    struct matmul_args args = {.batch_invariant = first->attributes.keeps_format ||
                                                  is_lone_float_output(p, first)};
    for (int start = 0, i = 0; i < n; i++) {
        memory_read_for_matmul(m, ops[i], &args);
        if (i + 1 < n && memory_can_stack(m, ops[i], ops[i + 1]))
            continue;
        args.parts[args.n_parts++] = memory_place_matrices(m, ops + start, i + 1 - start);
        start = i + 1;
    }
    args.out = memory_take_for_matmuls(m, ops, n);
    add_launch(p, first->per_output, (struct launch){LAUNCH_MATMUL, .matmul = args});
    for (int i = 0; i < n; i++)
        plan_conversion(p, ops[i]);
}

static struct head_input read_heads(struct planner *p, int value, int layer)
{
    struct head_chain chain = match_head_chain(p, value, layer);
    struct head_input input = {.in = memory_read_floats(&p->memory, chain.in)};
    if (chain.norm) {
        const struct op_attributes *a = &chain.norm->attributes;
        input.norm = memory_place_vector(&p->memory, chain.norm->weight, a->weight_offset);
        input.epsilon = a->epsilon;
    }
    if (chain.rope) {
        input.rope = p->rope_tables[chain.rope->attributes.rope];
        input.rope_dim = p->program->ropes[chain.rope->attributes.rope].dim;
    }
    if (chain.position_scale) {
        input.position_factor = chain.position_scale->attributes.factor;
        input.period = chain.position_scale->attributes.period;
    }
    return input;
}

/* Writes the queries of `attention`, and the keys and values of `store`. One may be NULL. */
static void plan_heads(struct planner *p, int layer, const struct op *attention,
                       const struct op *store)
{
    struct heads h = p->layers[layer].heads;
    struct heads_args args = {h, .first_head = attention ? 0 : h.n_heads,
                              .end_head = h.n_heads + (store ? 2 * h.n_kv_heads : 0)};
    if (attention)
        args.queries = read_heads(p, attention->in, layer);
    if (store) {
        args.keys = read_heads(p, store->in, layer);
        args.values = read_heads(p, store->in2, layer);
    }
    if (store && h.kv_type != KV_F16) {
        /* A plan that is only being measured reads no tensor. */
        float *centre = p->memory.regions.weights ? program_key_centre(p->program, layer) : NULL;
        args.key_centre = memory_place_constants(&p->memory, centre, h.n_kv_heads * h.dim);
    }
    add_launch(p, false, (struct launch){LAUNCH_HEADS, .heads = args});
}

/* Only the layer's attention reads what is stored, so the store can wait for that. */
static void plan_kv_store(struct planner *p, const struct op *op)
{
    if (p->flow.may_fuse)
        p->layers[op->attributes.layer].deferred_store = op;
    else
        plan_heads(p, op->attributes.layer, NULL, op);
}

static void plan_attention(struct planner *p, const struct op *op)
{
    struct planned_layer *layer = &p->layers[op->attributes.layer];
    plan_heads(p, op->attributes.layer, op, TAKE(layer->deferred_store));
    struct attention_args args = {layer->heads, memory_take_unquantised(&p->memory, op),
                                  op->attributes.factor, p->partials,
                                  memory_place_vector(&p->memory, op->weight, 0)};
    add_launch(p, false, (struct launch){LAUNCH_ATTENTION, .attention = args});
    plan_conversion(p, op);
}

static struct state_pages state_pages_of(const struct planner *p, const struct op *op)
{
    return (struct state_pages){(float *)p->memory.regions.pages,
                                p->state_layout.ops[value_of(p, op)]};
}

static const float *place_recurrent_constants(struct planner *p, const struct op *op)
{
    /* A plan that is only being measured reads no tensor. */
    float *constants = p->memory.regions.weights ? op_recurrent_constants(op) : NULL;
    return memory_place_constants(&p->memory, constants, op_n_recurrent_constants(op));
}

/* `result` is the convolution itself, or the SiLU that is fused into it. */
static void plan_conv(struct planner *p, const struct op *op, const struct op *result)
{
    struct conv_args args = {state_pages_of(p, op), place_recurrent_constants(p, op),
                             .width = op->width, .n_taps = op->weight->n_columns,
                             .applies_silu = result != op};
    args.out = memory_take_unquantised(&p->memory, result);
    args.in = memory_read_floats(&p->memory, op->in);
    add_launch(p, false, (struct launch){LAUNCH_CONV, .conv = args});
    plan_conversion(p, result);
}

static void plan_delta(struct planner *p, const struct op *op)
{
    const struct op_attributes *a = &op->attributes;
    struct delta_args args = {state_pages_of(p, op), place_recurrent_constants(p, op),
                              .shape = a->delta, .epsilon = a->epsilon, .query_factor = a->factor};
    args.out = memory_take_unquantised(&p->memory, op);
    args.in = memory_read_floats(&p->memory, op->in);
    args.a = memory_read_floats(&p->memory, op->in2);
    args.b = memory_read_floats(&p->memory, op->in3);
    add_launch(p, false, (struct launch){LAUNCH_DELTA, .delta = args});
    plan_conversion(p, op);
}

static void plan_sample(struct planner *p, const struct op *op)
{
    struct plan_memory *m = &p->memory;
    const struct op *logits = &p->program->ops[op->in];
    struct sample_args args = {memory_read_floats(m, op->in), .n_logits = logits->width,
                               .vocab_size = p->program->vocab_size};
    size_t size = (size_t)p->config->max_outputs * args.logits.stride * sizeof(float);
    /* The sampler reads the logits many times, so their bias is added beforehand. */
    if (logits->kind == OP_MATMUL && logits->bias) {
        struct elementwise_args copy = copy_of(logits->width);
        copy.in = args.logits;
        args.logits = copy.out.floats =
            (struct float_rows){memory_scratch(m, size), NULL, args.logits.stride};
        add_elementwise(p, true, copy);
    }
    args.scores = memory_scratch(m, size);
    args.sampled = memory_scratch(m, p->config->max_outputs * sizeof(struct sampled_token));
    p->plan->sample = args;
}

static void plan_op(struct planner *p, const struct op *op)
{
    const struct op *fused_norm = p->fused_norms[value_of(p, op)];
    const struct op *fused_conv = dataflow_conv_before_silu(&p->flow, op);
    switch (fused_conv ? OP_CONV : op->kind) {
    case OP_EMBED:
        plan_embed(p, op);
        break;
    case OP_MATMUL:
        plan_matmuls(p, op);
        break;
    case OP_NORM:
        plan_norm(p, op, NULL);
        break;
    case OP_ADD:
    case OP_MUL:
        if (fused_norm)
            plan_norm(p, fused_norm, op);
        else
            plan_binary(p, op);
        break;
    case OP_SCALE:
    case OP_SCALE_ROWS:
    case OP_POSITION_SCALE:
    case OP_ACTIVATION:
    case OP_SOFTCAP:
    case OP_VIEW:
    case OP_ROPE:
    case OP_SELECT:
        plan_unary(p, op);
        break;
    case OP_ROUTE:
        plan_route(&p->memory, op);
        break;
    case OP_EXPERTS:
        plan_experts(&p->memory, &p->experts, op);
        break;
    case OP_KV_STORE:
        plan_kv_store(p, op);
        break;
    case OP_ATTENTION:
        plan_attention(p, op);
        break;
    case OP_CONV:
        plan_conv(p, fused_conv ?: op, op);
        break;
    case OP_DELTA:
        plan_delta(p, op);
        break;
    case OP_SAMPLE:
        plan_sample(p, op);
        break;
    }
}

/* A step starts by computing each table's sines and cosines, once for all layers. */
static void plan_rope_tables(struct planner *p)
{
    for (int i = 0; i < p->program->n_ropes; i++) {
        const struct rope_table *rope = &p->program->ropes[i];
        float *frequencies =
            memcpy(xmalloc(sizeof rope->frequencies), rope->frequencies, sizeof rope->frequencies);
        struct rope_table_args args = {
            memory_place_constants(&p->memory, frequencies, rope->dim / 2), rope->gain, rope->dim,
            memory_scratch(&p->memory, (size_t)p->config->max_tokens * rope->dim * sizeof(float))};
        p->rope_tables[i] = args.out;
        add_launch(p, false, (struct launch){LAUNCH_ROPE_TABLE, .rope_table = args});
    }
}

/* Lays out a KV page, and the scratch memory that the layers' attention shares. */
static void plan_layers(struct planner *p)
{
    const struct backend_config *config = p->config;
    uint8_t *pages = (uint8_t *)p->memory.regions.pages;
    CLEANUP(freep) struct layer_place *places = xcalloc(p->program->n_layers, sizeof *places);
    size_t n_query_values = 0;
    for (int i = 0; i < p->program->n_layers; i++) {
        struct layer_shape shape = p->program->layers[i];
        int padded_dim = padded_head_dim(shape.head_dim);
        int slab_bytes = PAGE_TOKENS * (int)kv_head_bytes(config->kv_type, padded_dim);
        p->layers[i].heads = (struct heads){shape.n_heads,
                                            shape.n_kv_heads,
                                            shape.head_dim,
                                            padded_dim,
                                            .slab_bytes = slab_bytes,
                                            .kv_type = config->kv_type,
                                            .window = shape.window};
        places[i].bytes = (size_t)shape.n_kv_heads * 2 * slab_bytes;
        n_query_values = MAX(n_query_values, (size_t)shape.n_heads * padded_dim);
    }

    p->plan->layout = cache_layout_pack(p->program, places);
    struct attention_limits limits = attention_limits_for(p->program, config);
    p->partials = memory_scratch(&p->memory, limits.n_partials * limits.partial_bytes);
    uint16_t *queries =
        memory_scratch(&p->memory, config->max_tokens * n_query_values * sizeof *queries);
    for (int i = 0; i < p->program->n_layers; i++) {
        p->layers[i].heads.queries = queries;
        p->layers[i].heads.cache_group = places[i].group;
        p->layers[i].heads.cache = pages ? pages + places[i].offset : NULL;
        p->layers[i].heads.page_bytes = p->plan->layout.page_bytes;
    }
}

static void planner_destroy(struct planner *p)
{
    plan_memory_destroy(&p->memory);
    dataflow_destroy(&p->flow);
    state_layout_destroy(&p->state_layout);
    free(p->fused_norms);
    free(p->layers);
    free(p->rope_tables);
}

int cuda_plan_build(struct cuda_plan *plan, const struct program *program,
                    const struct backend_config *config, struct regions regions,
                    struct error *error)
{
    size_t capacity = (size_t)3 * program->n_ops + program->n_ropes;
    for (int i = 0; i < program->n_ops; i++)
        capacity += program->ops[i].kind == OP_EXPERTS ? EXPERTS_LAUNCHES_MAX : 0;
    *plan = (struct cuda_plan){
        .launches = xcalloc(capacity, sizeof *plan->launches),
        .placements = xcalloc(capacity, sizeof *plan->placements),
        .constants = xcalloc(program->n_ops + program->n_ropes, sizeof *plan->constants),
    };
    CLEANUP(planner_destroy)
    struct planner p = {
        .plan = plan,
        .program = program,
        .config = config,
        .fused_norms = xcalloc(program->n_ops, sizeof *p.fused_norms),
        .layers = xcalloc(program->n_layers, sizeof *p.layers),
        .rope_tables = xcalloc(program->n_ropes, sizeof *p.rope_tables),
    };
    plan_memory_init(&p.memory, plan, program, config, regions);
    dataflow_init(&p.flow, program, !config->unfused);
    plan_layers(&p);
    state_layout_init(&p.state_layout, program, plan->layout.page_bytes);
    plan_rope_tables(&p);
    p.experts = plan_experts_scratch(&p.memory);
    find_fusions(&p);
    for (int i = 0; i < program->n_ops; i++)
        if (!p.flow.is_absorbed[i])
            plan_op(&p, &program->ops[i]);
    plan->staging = memory_scratch(&p.memory, STAGING_SLOTS * plan->staging_bytes);
    return 0;
}

void cuda_plan_free(struct cuda_plan *plan)
{
    for (int i = 0; i < plan->n_constants; i++)
        free((void *)plan->constants[i].data);
    free(plan->constants);
    free(plan->launches);
    free(plan->placements);
    *plan = (struct cuda_plan){0};
}
