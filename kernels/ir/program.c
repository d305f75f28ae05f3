#include "kernels/ir/program.h"

#include "common/base/alloc.h"

/* A channel is centred if RoPE takes at least this many positions to turn it by a radian. */
enum { CENTRE_SPAN = 8192 };

void program_free(struct program *program)
{
    free(program->ops);
    free(program->layers);
    free(program->ropes);
    *program = (struct program){0};
}

void program_infer_shape(const struct program *program, struct op *op)
{
    if (op->kind == OP_EMBED) {
        op->width = op->weight->n_columns;
        op->per_output = false;
        return;
    }
    const struct op *in = &program->ops[op->in];
    op->per_output = in->per_output || op->kind == OP_SELECT;
    if (op->kind == OP_MATMUL)
        op->width = op->weight->n_rows;
    else if (op->kind == OP_ROUTE)
        op->width = 2 * op->attributes.n_active;
    else if (op->kind == OP_DELTA)
        op->width = op->attributes.delta.n_value_heads * op->attributes.delta.value_dim;
    else if (op->kind == OP_VIEW)
        op->width = in->width / MAX(op->attributes.group_size, 1) * op->attributes.n_columns;
    else
        op->width = op->kind == OP_KV_STORE || op->kind == OP_SAMPLE ? 0 : in->width;
}

int program_add(struct program *program, struct op op)
{
    program_infer_shape(program, &op);
    program->ops = xreallocarray(program->ops, program->n_ops + 1, sizeof op);
    program->ops[program->n_ops] = op;
    return program->n_ops++;
}

int program_add_layer(struct program *program, struct layer_shape shape)
{
    program->layers = xreallocarray(program->layers, program->n_layers + 1, sizeof shape);
    program->layers[program->n_layers] = shape;
    return program->n_layers++;
}

static bool ropes_are_equal(const struct rope_table *a, const struct rope_table *b)
{
    bool equal = a->dim == b->dim && a->gain == b->gain;
    for (size_t i = 0; i < ARRAY_SIZE(a->frequencies); i++)
        equal &= a->frequencies[i] == b->frequencies[i];
    return equal;
}

int program_add_rope(struct program *program, const struct rope_table *rope)
{
    for (int i = 0; i < program->n_ropes; i++)
        if (ropes_are_equal(&program->ropes[i], rope))
            return i;
    program->ropes = xreallocarray(program->ropes, program->n_ropes + 1, sizeof *rope);
    program->ropes[program->n_ropes] = *rope;
    return program->n_ropes++;
}

static void add_once(const struct tensor **list, const struct tensor *tensor)
{
    while (*list && *list != tensor)
        list++;
    *list = tensor;
}

/* Nothing shares the experts' tensors, and there are too many to search for repeats. */
static const struct tensor **append_experts(const struct tensor **list, size_t *n,
                                            const struct expert_tensors *stored)
{
    list = xreallocarray(list, *n + stored->n_matrices + 2, sizeof *list);
    for (int i = 0; i < stored->n_matrices; i++)
        list[(*n)++] = stored->matrices[i];
    if (stored->biases)
        list[(*n)++] = stored->biases;
    list[*n] = NULL;
    return list;
}

const struct tensor **program_tensors(const struct program *program)
{
    const struct tensor **list = xcalloc((size_t)2 * program->n_ops + 1, sizeof *list);
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op->weight)
            add_once(list, op->weight);
        if (op->bias)
            add_once(list, op->bias);
    }
    size_t n = 0;
    while (list[n])
        n++;
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++)
        for (int i = 0; op->kind == OP_EXPERTS && i < N_PROJECTIONS; i++)
            list = append_experts(list, &n, &op->experts->stored[i]);
    return list;
}

uint64_t program_n_parameters(const struct program *program)
{
    CLEANUP(freep) const struct tensor **tensors = program_tensors(program);
    uint64_t n = 0;
    for (int i = 0; tensors[i]; i++)
        n += (uint64_t)tensors[i]->n_rows * tensors[i]->n_columns;
    return n;
}

uint64_t program_n_active_parameters(const struct program *program)
{
    uint64_t n = program_n_parameters(program);
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++)
        if (op->kind == OP_EXPERTS)
            n -= (op->experts->n_experts - op->attributes.n_active) *
                 experts_weights_each(op->experts);
    return n;
}

uint64_t program_file_bytes(const struct program *program)
{
    CLEANUP(freep) const struct tensor **tensors = program_tensors(program);
    uint64_t bytes = 0;
    for (int i = 0; tensors[i]; i++) {
        size_t scales;
        tensor_stored_scales(tensors[i], 0, tensors[i]->n_rows, &scales);
        bytes += tensors[i]->n_rows * tensor_stored_row_bytes(tensors[i]) + scales;
    }
    return bytes;
}

double program_attention_span(const struct program *program)
{
    double per_token = 0, per_key = 0;
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op->kind == OP_MATMUL && !op->per_output)
            per_token += (double)op->weight->n_rows * op->weight->n_columns;
        if (op->kind == OP_EXPERTS && !op->per_output)
            per_token += (double)(op->attributes.n_active * experts_weights_each(op->experts));
        if (op->kind == OP_DELTA)
            per_token += 4.0 * op->width * op->attributes.delta.key_dim;
        if (op->kind != OP_ATTENTION)
            continue;
        int window = program->layers[op->attributes.layer].window;
        per_token += 2.0 * op->width * window;
        per_key += window ? 0 : 2.0 * op->width;
    }
    return per_key > 0 ? per_token / per_key : INFINITY;
}

/* How much of a constant in this column comes through an OP_ROPE as a constant. */
static float constant_gain(const struct program *program, const struct op *op, int column)
{
    const struct rope_table *rope = &program->ropes[op->attributes.rope];
    int channel = column % op->attributes.group_size;
    if (channel >= rope->dim)
        return 1;
    return rope->frequencies[channel % (rope->dim / 2)] * CENTRE_SPAN <= 1 ? rope->gain : 0;
}

static bool has_sinks(const struct program *program, int layer)
{
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++)
        if (op->kind == OP_ATTENTION && op->attributes.layer == layer && op->weight)
            return true;
    return false;
}

float *program_key_centre(const struct program *program, int layer)
{
    const struct op *store = program->ops;
    while (store->kind != OP_KV_STORE || store->attributes.layer != layer)
        store++;
    const struct op *keys = &program->ops[store->in];
    const struct op *projection = keys->kind == OP_ROPE ? &program->ops[keys->in] : keys;

    float *centre = xcalloc(keys->width, sizeof *centre);
    if (projection->kind == OP_MATMUL && projection->bias && !has_sinks(program, layer))
        tensor_read_row(projection->bias, 0, centre);
    for (int i = 0; keys->kind == OP_ROPE && i < keys->width; i++)
        centre[i] *= constant_gain(program, keys, i);
    return centre;
}

static enum format loaded_format(const struct op *op, enum format stored, enum weights weights)
{
    enum format wanted =
        weights == WEIGHTS_Q4_0 && !op->attributes.at_least_q8 ? FORMAT_Q4_0 : FORMAT_Q8_0;
    bool narrows = format_shape(wanted).bits < format_shape(stored).bits;
    return weights != WEIGHTS_NATIVE && narrows && !op->attributes.keeps_format ? wanted : stored;
}

enum format op_matrix_format(const struct op *op, enum weights weights)
{
    return loaded_format(op, op->weight->format, weights);
}

enum format op_projection_format(const struct op *op, enum projection projection,
                                 enum weights weights)
{
    return loaded_format(op, experts_shape(op->experts, projection).format, weights);
}

void rope_table_fill(const struct rope_table *rope, int position, float *out)
{
    int half = rope->dim / 2;
    for (int i = 0; i < half; i++) {
        /* In single precision, as the models were trained. */
        float angle = (float)position * rope->frequencies[i];
        out[i] = cosf(angle) * rope->gain;
        out[half + i] = sinf(angle) * rope->gain;
    }
}
