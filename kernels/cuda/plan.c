#include "kernels/cuda/plan.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "kernels/formats/kv.h"

enum { ALIGNMENT = 256, STAGING_MAX = 32 << 20 };

/* The forms that one of the program's buffers takes on the device. Each is made when first needed.
 */
enum form { RESIDUAL, OPERAND, SUMS, QUERIES, N_FORMS };

struct binding {
    void *memory[N_FORMS];
    bool made[N_FORMS];
    struct sums sums; /* the last product that wrote it, or is to be added to it */
    bool pending;
};

struct planner {
    struct cuda_plan *plan;
    const struct program *program;
    const struct backend_config *config;
    struct regions regions;
    struct binding *bindings;
    const struct op *op, *end; /* the next to plan */
    bool f16;
    float *rope, *partials;
    struct heads heads;
    size_t layer_offset;
};

static void *carve(char *region, size_t *used, size_t size)
{
    void *memory = region ? region + *used : NULL;
    *used += ROUND_UP(size, (size_t)ALIGNMENT);
    return memory;
}

static void *scratch(struct planner *p, size_t size)
{
    return carve(p->regions.scratch, &p->plan->scratch_bytes, size);
}

static void *weights(struct planner *p, size_t size)
{
    return carve(p->regions.weights, &p->plan->weight_bytes, size);
}

static int width_of(const struct planner *p, int buffer)
{
    return p->program->buffers[buffer].width;
}

static void *memory_of(struct planner *p, int buffer, enum form form, size_t row_bytes)
{
    struct binding *binding = &p->bindings[buffer];
    int n_rows =
        p->program->buffers[buffer].per_output ? p->config->max_outputs : p->config->max_tokens;
    if (!binding->made[form])
        binding->memory[form] = scratch(p, n_rows * row_bytes);
    binding->made[form] = true;
    return binding->memory[form];
}

static float *residual_of(struct planner *p, int buffer)
{
    return memory_of(p, buffer, RESIDUAL, width_of(p, buffer) * sizeof(float));
}

static struct operand operand_of(struct planner *p, int buffer)
{
    int stride = ROUND_UP(width_of(p, buffer), COLUMN_UNIT);
    return (struct operand){memory_of(p, buffer, OPERAND, stride * sizeof(uint16_t)), stride,
                            p->f16};
}

static void place(struct planner *p, struct placement placement)
{
    const struct tensor *tensor = placement.tensor;
    size_t strip_bytes = sizeof(float) * TILE_ROWS * ROUND_UP(tensor->n_columns, COLUMN_UNIT);
    size_t bytes = MIN(DIV_UP(tensor->n_rows, TILE_ROWS) * strip_bytes, STAGING_MAX);
    p->plan->staging_bytes = MAX(p->plan->staging_bytes, MAX(bytes, strip_bytes));
    p->plan->placements[p->plan->n_placements++] = placement;
}

static const float *add_vector(struct planner *p, const struct tensor *tensor)
{
    float *vector = weights(p, tensor->n_columns * sizeof(float));
    place(p, (struct placement){tensor, .vector = vector});
    return vector;
}

static enum format format_of(const struct planner *p, const struct tensor *matrix)
{
    enum format format = program_matrix_format(p->program, matrix, p->config->weights);
    return format_is_quantised(format) ? format : p->f16 ? FORMAT_F16 : FORMAT_BF16;
}

/* The weights of `n` operations, one above the other. */
static struct device_matrix add_matrix(struct planner *p, const struct op *ops, int n)
{
    for (int i = 0; n == 1 && i < p->plan->n_placements; i++)
        if (p->plan->placements[i].tensor == ops->weight)
            return p->plan->placements[i].matrix;

    struct device_matrix matrix = {.format = format_of(p, ops->weight),
                                   .stride = ROUND_UP(ops->weight->n_columns, COLUMN_UNIT)};
    for (int i = 0; i < n; i++)
        matrix.n_rows += ops[i].weight->n_rows;
    matrix.data = weights(p, layout_bytes(matrix, matrix.n_rows));
    for (int i = 0, row = 0; i < n; row += ops[i++].weight->n_rows)
        place(p, (struct placement){ops[i].weight,
                                    .matrix = layout_rows(matrix, row, ops[i].weight->n_rows)});
    return matrix;
}

/* Whether one matrix can hold both. */
static bool can_stack(const struct planner *p, const struct tensor *upper,
                      const struct tensor *lower)
{
    enum format format = format_of(p, upper);
    return format == format_of(p, lower) &&
           (!format_is_quantised(format) || upper->n_rows % TILE_ROWS == 0);
}

static struct launch *add_launch(struct planner *p, enum launch_kind kind, int buffer)
{
    struct launch *launch = &p->plan->launches[p->plan->n_launches++];
    launch->kind = kind;
    launch->per_output = p->program->buffers[buffer].per_output;
    return launch;
}

/* The next operation, if it is of this kind. */
static const struct op *take(struct planner *p, enum op_kind kind)
{
    return p->op < p->end && p->op->kind == kind ? p->op++ : NULL;
}

static void plan_embed(struct planner *p, const struct op *op)
{
    const struct program *program = p->program;
    p->plan->frequencies =
        (struct tensor){program->rope_frequencies, FORMAT_F32, 1, program->rope_dim / 2, false, 0};
    p->rope = scratch(p, (size_t)p->config->max_tokens * program->rope_dim * sizeof(float));
    struct embed_args *args = &add_launch(p, LAUNCH_EMBED, op->out)->embed;
    *args = (struct embed_args){add_matrix(p, op, 1), .width = width_of(p, op->out),
                                .rope_dim = program->rope_dim, .rope_gain = program->rope_gain,
                                .rope = p->rope};
    args->residual = residual_of(p, op->out);
    args->frequencies = add_vector(p, &p->plan->frequencies);
}

static void plan_norm(struct planner *p, const struct op *op)
{
    struct binding *in = &p->bindings[op->in];
    struct norm_args *args = &add_launch(p, LAUNCH_NORM, op->in)->norm;
    args->residual = residual_of(p, op->in);
    args->delta = in->pending ? in->sums : (struct sums){0};
    args->weight = add_vector(p, op->weight);
    args->out = operand_of(p, op->out);
    args->width = width_of(p, op->in);
    args->epsilon = p->program->norm_epsilon;
    in->pending = false;
}

/* All the products that follow with the same input. The first one's buffer stands for them all. */
static bool plan_products(struct planner *p, const struct op *ops)
{
    while (p->op < p->end && p->op->kind == OP_LINEAR && p->op->in == ops->in)
        p->op++;
    int n = (int)(p->op - ops), n_outputs = 0;
    if (n > PRODUCT_PARTS_MAX)
        return false;
    struct product_args *args = &add_launch(p, LAUNCH_PRODUCT, ops->in)->product;
    for (int first = 0, i = 0; i < n; i++) {
        n_outputs += ops[i].weight->n_rows;
        if (i + 1 < n && can_stack(p, ops[i].weight, ops[i + 1].weight))
            continue;
        args->parts[args->n_parts++] = add_matrix(p, ops + first, i + 1 - first);
        first = i + 1;
    }
    args->in = operand_of(p, ops->in);
    args->out.stride = ROUND_UP(n_outputs, 8);
    args->out.data = memory_of(p, ops->out, SUMS, args->out.stride * sizeof(float));

    float *bias = ops->bias ? weights(p, n_outputs * sizeof(float)) : NULL;
    for (int i = 0, row = 0; ops->bias && i < n; row += ops[i++].weight->n_rows)
        place(p, (struct placement){ops[i].bias, .vector = bias ? bias + row : NULL});
    args->out.bias = bias;
    p->bindings[ops->out].sums = args->out;
    p->bindings[ops->out].pending = ops->accumulate;
    return true;
}

static int padded_dim(struct layer_shape shape)
{
    return shape.head_dim <= 64 ? 64 : HEAD_DIM_MAX;
}

static int slab_bytes(struct layer_shape shape, enum kv_type type)
{
    return PAGE_TOKENS * (int)kv_head_bytes(type, padded_dim(shape));
}

static size_t layer_bytes(struct layer_shape shape, enum kv_type type)
{
    return (size_t)shape.n_kv_heads * 2 * slab_bytes(shape, type);
}

/* A plan that only measures reads no tensor. */
static const float *add_centre(struct planner *p, int layer)
{
    struct layer_shape shape = p->program->layers[layer];
    struct tensor *centre = &p->plan->centres[p->plan->n_centres++];
    *centre = (struct tensor){p->regions.weights ? kv_key_centre(p->program, layer) : NULL,
                              FORMAT_F32,
                              1,
                              shape.n_kv_heads * shape.head_dim,
                              false,
                              0};
    return add_vector(p, centre);
}

static bool plan_rope(struct planner *p)
{
    const struct op *q_norm = take(p, OP_NORM), *k_norm = take(p, OP_NORM);
    const struct op *q = take(p, OP_ROPE), *k = take(p, OP_ROPE), *store = take(p, OP_STORE);
    if (!q || !k || !store)
        return false;
    struct layer_shape shape = p->program->layers[store->layer];
    enum kv_type type = p->config->kv_type;
    p->heads = (struct heads){
        shape.n_heads,
        shape.n_kv_heads,
        shape.head_dim,
        padded_dim(shape),
        memory_of(p, q->out, QUERIES, (size_t)shape.n_heads * padded_dim(shape) * sizeof(uint16_t)),
        p->regions.pages ? (uint8_t *)p->regions.pages + p->layer_offset : NULL,
        p->plan->page_bytes,
        slab_bytes(shape, type),
        type,
    };
    p->layer_offset += layer_bytes(shape, type);
    struct rope_args *args = &add_launch(p, LAUNCH_ROPE, q->in)->rope;
    *args = (struct rope_args){p->bindings[q->in].sums, p->heads, p->rope,
                               .epsilon = p->program->norm_epsilon};
    args->q_norm = q_norm ? add_vector(p, q_norm->weight) : NULL;
    args->k_norm = k_norm ? add_vector(p, k_norm->weight) : NULL;
    args->centre = type != KV_F16 ? add_centre(p, store->layer) : NULL;
    return true;
}

static void plan_select(struct planner *p, const struct op *op)
{
    struct select_args *args = &add_launch(p, LAUNCH_SELECT, op->out)->select;
    if (p->bindings[op->in].made[RESIDUAL]) {
        args->in = (uint32_t *)residual_of(p, op->in);
        args->out = (uint32_t *)residual_of(p, op->out);
        args->n_words = width_of(p, op->in);
    } else {
        args->in = (uint32_t *)operand_of(p, op->in).data;
        args->out = (uint32_t *)operand_of(p, op->out).data;
        args->n_words = operand_of(p, op->in).stride / 2;
    }
}

static void plan_sample(struct planner *p, const struct op *op)
{
    struct sums logits = p->bindings[op->in].sums;
    p->plan->sampled = scratch(p, p->config->max_outputs * sizeof(struct sampled_token));
    add_launch(p, LAUNCH_SAMPLE, op->in)->sample = (struct sample_args){
        logits, scratch(p, (size_t)p->config->max_outputs * logits.stride * sizeof(float)),
        width_of(p, op->in), p->program->vocab_size, p->plan->sampled};
}

/* False if the operations are not in an order that the kernels fuse. */
static bool plan_next(struct planner *p)
{
    const struct op *op = p->op;
    if (op->kind == OP_ROPE || (op->kind == OP_NORM && op->in == op->out))
        return plan_rope(p);
    p->op++;
    switch (op->kind) {
    case OP_EMBED:
        plan_embed(p, op);
        return true;
    case OP_NORM:
        plan_norm(p, op);
        return true;
    case OP_LINEAR:
        return plan_products(p, op);
    case OP_GATE:
        add_launch(p, LAUNCH_GATE, op->in)->gate = (struct gate_args){
            p->bindings[op->in].sums, operand_of(p, op->out), width_of(p, op->out)};
        return true;
    case OP_ATTEND:
        add_launch(p, LAUNCH_ATTEND, op->in)->attend =
            (struct attend_args){p->heads, operand_of(p, op->out), p->partials};
        return true;
    case OP_SELECT:
        plan_select(p, op);
        return !p->bindings[op->in].pending;
    case OP_SAMPLE:
        plan_sample(p, op);
        return true;
    default:
        return false;
    }
}

/* Only where all are, since bf16 has the range for any model's operands. */
static bool matrices_are_f16(const struct program *program)
{
    for (int i = 0; i < program->n_ops; i++)
        if (program->ops[i].kind == OP_LINEAR && program->ops[i].weight->format != FORMAT_F16)
            return false;
    return true;
}

int cuda_plan_build(struct cuda_plan *plan, const struct program *program,
                    const struct backend_config *config, struct regions regions,
                    struct error *error)
{
    *plan = (struct cuda_plan){
        .launches = xcalloc(program->n_ops, sizeof *plan->launches),
        .placements = xcalloc((size_t)2 * program->n_ops, sizeof *plan->placements),
        .centres = xcalloc(program->n_layers, sizeof *plan->centres),
    };
    CLEANUP(freep) struct binding *bindings = xcalloc(program->n_buffers, sizeof *bindings);
    struct planner p = {plan,
                        program,
                        config,
                        regions,
                        bindings,
                        program->ops,
                        program->ops + program->n_ops,
                        .f16 = !config->weights && matrices_are_f16(program)};
    size_t piece_floats = 0;
    int widest_head = 0;
    for (int i = 0; i < program->n_layers; i++) {
        struct layer_shape shape = program->layers[i];
        plan->page_bytes += layer_bytes(shape, config->kv_type);
        piece_floats = MAX(piece_floats, (size_t)shape.n_heads * (padded_dim(shape) + 2));
        widest_head = MAX(widest_head, shape.head_dim);
    }
    if (widest_head > HEAD_DIM_MAX)
        return error_set(error, ENOTSUP,
                         "heads of %d values are over the %d that CUDA takes; use --backend cpu",
                         widest_head, HEAD_DIM_MAX);
    p.partials = scratch(&p, (size_t)(config->max_seqs + SPARE_SPLITS_MAX) * DECODE_PIECES *
                                 piece_floats * sizeof(float));

    while (p.op < p.end)
        if (!plan_next(&p))
            return error_set(error, ENOTSUP,
                             "CUDA has no kernel for this model's operation %d; use --backend cpu",
                             (int)(p.op - program->ops));
    plan->staging = scratch(&p, plan->staging_bytes);
    return 0;
}

void cuda_plan_free(struct cuda_plan *plan)
{
    for (int i = 0; i < plan->n_centres; i++)
        free((void *)plan->centres[i].data);
    free(plan->centres);
    free(plan->launches);
    free(plan->placements);
    *plan = (struct cuda_plan){0};
}
