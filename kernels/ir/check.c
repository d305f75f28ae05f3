/*
 * The checker of programs. Back ends trust a program's shapes and indices, so a mistake in a model
 * family's file must become an error here, and not a wrong number or an overrun there.
 */
#include <errno.h>

#include "common/base/alloc.h"
#include "kernels/ir/program.h"

static const char *const op_names[N_OP_KINDS] = {
    [OP_EMBED] = "embed",
    [OP_MATMUL] = "matmul",
    [OP_NORM] = "norm",
    [OP_ADD] = "add",
    [OP_MUL] = "mul",
    [OP_SCALE] = "scale",
    [OP_POSITION_SCALE] = "position scale",
    [OP_ACTIVATION] = "activation",
    [OP_SOFTCAP] = "softcap",
    [OP_VIEW] = "view",
    [OP_ROPE] = "RoPE",
    [OP_KV_STORE] = "KV store",
    [OP_ATTENTION] = "attention",
    [OP_SCALE_ROWS] = "scale rows",
    [OP_ROUTE] = "route",
    [OP_EXPERTS] = "experts",
    [OP_CONV] = "convolution",
    [OP_DELTA] = "delta rule",
    [OP_SELECT] = "select",
    [OP_SAMPLE] = "sample",
};

enum layer_state { LAYER_EMPTY, LAYER_STORED, LAYER_ATTENDED };

struct checker {
    const struct program *program;
    bool *is_read;            /* [op] */
    enum layer_state *layers; /* [layer], after the operations that have been checked */
};

static bool is_index(int index, int n)
{
    return index >= 0 && index < n;
}

static bool is_absent_or_vector(const struct tensor *tensor, int n)
{
    return !tensor || (tensor->n_rows == 1 && tensor->n_columns == n);
}

static bool is_positive(float value)
{
    return isfinite(value) && value > 0;
}

/* The width that an operation's second input, and any third, must have. */
static int in2_width(const struct op *ops, const struct op *op)
{
    if (op->kind == OP_DELTA)
        return op->attributes.delta.n_value_heads;
    if (op->kind == OP_EXPERTS)
        return 2 * op->attributes.n_active;
    return op->kind == OP_SCALE_ROWS ? 1 : ops[op->in].width;
}

/* Each of the following returns what is wrong with the operation, or NULL. */

static const char *check_inputs(struct checker *c, const struct op *op)
{
    const struct op *ops = c->program->ops;
    for (int i = 0; i < op_n_inputs(op->kind); i++) {
        int in = op_input(op, i);
        if (!is_index(in, (int)(op - ops)) || ops[in].width == 0)
            return "an input is not the value of an earlier operation";
        if (i > 0 &&
            (ops[in].width != in2_width(ops, op) || ops[in].per_output != ops[op->in].per_output))
            return "its two inputs differ in shape";
        if ((ops[in].kind == OP_ROUTE) != (op->kind == OP_EXPERTS && i == 1))
            return "a route must be the second input of experts";
        c->is_read[in] = true;
    }
    bool needs_tokens = op->kind == OP_POSITION_SCALE || op->kind == OP_ROPE ||
                        op->kind == OP_KV_STORE || op->kind == OP_ATTENTION ||
                        op->kind == OP_SELECT || op_has_state(op->kind);
    if (needs_tokens && ops[op->in].per_output)
        return "it needs a row for each token, but its input's rows have been selected";
    return NULL;
}

static const char *check_tensors(const struct op *op, int in_width)
{
    bool has_matrix = op->kind == OP_EMBED || op->kind == OP_MATMUL;
    if (has_matrix && (!op->weight || op->weight->n_rows < 1 || op->weight->n_columns < 1))
        return "it has no matrix";
    if (op->kind == OP_MATMUL) {
        bool fits =
            op->weight->n_columns == in_width && is_absent_or_vector(op->bias, op->weight->n_rows);
        return fits ? NULL : "its matrix does not fit its input or its bias";
    }
    if (op->kind == OP_NORM) {
        bool fits = is_absent_or_vector(op->weight, op->attributes.group_size) &&
                    is_absent_or_vector(op->bias, op->attributes.group_size);
        return fits ? NULL : "its weight or bias is not the size of a group";
    }
    if (op->kind == OP_CONV) {
        bool fits = op->weight && op->weight->n_rows == in_width && op->weight->n_columns >= 2 &&
                    op->weight->n_columns <= CONV_TAPS_MAX &&
                    is_absent_or_vector(op->bias, in_width);
        return fits ? NULL : "its taps or its bias do not fit its input, or it has too many taps";
    }
    if (op->kind == OP_DELTA) {
        int n = op->attributes.delta.n_value_heads;
        bool fits = op->weight && op->bias && is_absent_or_vector(op->weight, n) &&
                    is_absent_or_vector(op->bias, n);
        return fits ? NULL : "it lacks a rate or a bias for each value head";
    }
    if (op->kind == OP_ATTENTION && !op->bias)
        return NULL; /* check_layer() knows how many sinks there must be. */
    if (op->kind == OP_ROUTE && !op->bias)
        return is_absent_or_vector(op->weight, in_width) ? NULL
                                                         : "it lacks a scale for each expert";
    return op->bias || (op->weight && !has_matrix) ? "it has a tensor that it cannot use" : NULL;
}

static const char *check_layer(struct checker *c, const struct op *op, int in_width)
{
    if (!is_index(op->attributes.layer, c->program->n_layers))
        return "there is no such layer";
    struct layer_shape shape = c->program->layers[op->attributes.layer];
    enum layer_state *state = &c->layers[op->attributes.layer];
    bool is_store = op->kind == OP_KV_STORE;
    if (in_width != (is_store ? shape.n_kv_heads : shape.n_heads) * shape.head_dim)
        return "its input does not have the layer's heads";
    if (!is_absent_or_vector(op->weight, shape.n_heads))
        return "it lacks a sink for each head";
    if (is_store != (*state == LAYER_EMPTY))
        return is_store ? "the layer is stored twice" : "the layer has not been stored";
    *state = is_store ? LAYER_STORED : LAYER_ATTENDED;
    return is_store || is_positive(op->attributes.factor) ? NULL : "its scale is not positive";
}

static const char *check_experts(const struct op *ops, const struct op *op)
{
    const struct op_attributes *a = &op->attributes;
    if (!op->experts || !experts_are_valid(op->experts) || op->experts->width != ops[op->in].width)
        return "its experts' tensors do not fit each other or its input";
    if (op->experts->n_experts != ops[ops[op->in2].in].width)
        return "its router does not have a logit for each expert";
    if (a->cap != 0 && !(is_positive(a->cap) && is_positive(a->factor)))
        return "its cap or factor is not positive";
    return is_index(a->activation, N_ACTIVATIONS) ? NULL : "there is no such activation";
}

static const char *check_delta(const struct op_attributes *a, int in_width)
{
    const struct delta_shape *s = &a->delta;
    if (s->n_key_heads < 1 || s->n_value_heads % s->n_key_heads != 0 || s->value_dim < 1 ||
        !is_index(s->key_dim - 1, DELTA_KEY_DIM_MAX) || s->key_dim % DELTA_KEY_DIM_UNIT != 0)
        return "it cannot have such heads";
    if (in_width != delta_in_width(s))
        return "its input does not have its heads";
    return is_positive(a->epsilon) && isfinite(a->factor) ? NULL
                                                          : "its epsilon or factor is out of range";
}

static const char *check_attributes(struct checker *c, const struct op *op, int in_width)
{
    const struct program *program = c->program;
    const struct op_attributes *a = &op->attributes;
    bool has_groups = op->kind == OP_NORM || op->kind == OP_VIEW || op->kind == OP_ROPE;
    if (has_groups && (a->group_size < 1 || in_width % a->group_size != 0))
        return "its groups do not divide its input";

    switch (op->kind) {
    case OP_EMBED:
        return op->weight->n_rows >= program->vocab_size ? NULL : "some tokens have no row";
    case OP_NORM:
        if (!is_index(a->norm, N_NORM_KINDS))
            return "there is no such kind of norm";
        if (!isfinite(a->weight_offset) || (a->weight_offset != 0 && !op->weight))
            return "its weight offset is not finite, or has no weight";
        return a->epsilon == 0 || is_positive(a->epsilon) ? NULL : "its epsilon is out of range";
    case OP_SCALE:
        return isfinite(a->factor) ? NULL : "its factor is not finite";
    case OP_POSITION_SCALE:
        return isfinite(a->factor) && a->period > 0 ? NULL : "its factor or period is out of range";
    case OP_ACTIVATION:
        return is_index(a->activation, N_ACTIVATIONS) ? NULL : "there is no such activation";
    case OP_SOFTCAP:
        return is_positive(a->cap) ? NULL : "its cap is not positive";
    case OP_VIEW:
        return is_index(a->first_column, a->group_size) &&
                       is_index(a->n_columns - 1, a->group_size - a->first_column)
                   ? NULL
                   : "its columns are not within a group";
    case OP_ROPE:
        if (!is_index(a->rope, program->n_ropes))
            return "there is no such RoPE table";
        return program->ropes[a->rope].dim <= a->group_size ? NULL : "it rotates more than a head";
    case OP_KV_STORE:
    case OP_ATTENTION:
        return check_layer(c, op, in_width);
    case OP_ROUTE:
        return in_width <= N_EXPERTS_MAX && is_index(a->n_active - 1, MIN(in_width, N_ACTIVE_MAX))
                   ? NULL
                   : "it has too many experts, or cannot choose that many";
    case OP_EXPERTS:
        return check_experts(program->ops, op);
    case OP_DELTA:
        return check_delta(a, in_width);
    case OP_SAMPLE:
        if (op != &program->ops[program->n_ops - 1])
            return "it is not the last operation";
        return program->ops[op->in].per_output && is_index(program->vocab_size - 1, in_width)
                   ? NULL
                   : "its input is not the selected rows of logits for the whole vocabulary";
    case OP_MATMUL:
    case OP_ADD:
    case OP_MUL:
    case OP_SCALE_ROWS:
    case OP_CONV:
    case OP_SELECT:
        break;
    }
    return NULL;
}

static const char *check_op(struct checker *c, const struct op *op)
{
    const char *fault = check_inputs(c, op);
    if (fault)
        return fault;
    int in_width = op->kind == OP_EMBED ? 0 : c->program->ops[op->in].width;
    if ((fault = check_tensors(op, in_width) ?: check_attributes(c, op, in_width)))
        return fault;
    struct op inferred = *op;
    program_infer_shape(c->program, &inferred);
    bool same = inferred.width == op->width && inferred.per_output == op->per_output;
    return same ? NULL : "its shape does not follow from its inputs";
}

static bool is_head_size(int dim)
{
    return dim >= 2 && dim <= KV_HEAD_DIM_MAX && dim % 2 == 0;
}

static int check_tables(const struct program *program, struct error *error)
{
    for (int i = 0, window = 0; i < program->n_layers; i++) {
        struct layer_shape s = program->layers[i];
        window = window ?: s.window;
        if (s.window < 0 || (s.window > 0 && s.window != window))
            return error_set(error, EINVAL, "layer %d cannot have a window of %d", i, s.window);
        if (s.n_kv_heads < 1 || s.n_heads < 1 || s.n_heads % s.n_kv_heads ||
            !is_head_size(s.head_dim))
            return error_set(error, EINVAL, "layer %d cannot have %d heads and %d KV heads of %d",
                             i, s.n_heads, s.n_kv_heads, s.head_dim);
    }
    for (int i = 0; i < program->n_ropes; i++) {
        const struct rope_table *rope = &program->ropes[i];
        bool is_valid = is_head_size(rope->dim) && isfinite(rope->gain);
        for (int j = 0; is_valid && j < rope->dim / 2; j++)
            is_valid = isfinite(rope->frequencies[j]);
        if (!is_valid)
            return error_set(error, EINVAL,
                             "RoPE table %d has a bad size, or a number that is not finite", i);
    }
    return 0;
}

static int refuse(const struct program *program, int index, const char *fault, struct error *error)
{
    return error_set(error, EINVAL, "operation %d (%s) is invalid: %s", index,
                     op_names[program->ops[index].kind], fault);
}

int program_check(const struct program *program, struct error *error)
{
    if (program->n_layers < 1 || program->n_ops < 1 ||
        program->ops[program->n_ops - 1].kind != OP_SAMPLE)
        return error_set(error, EINVAL, "a program must have a layer, and must end by sampling");
    int r = check_tables(program, error);
    if (r < 0)
        return r;

    CLEANUP(freep) bool *is_read = xcalloc(program->n_ops, sizeof *is_read);
    CLEANUP(freep) enum layer_state *layers = xcalloc(program->n_layers, sizeof *layers);
    struct checker checker = {program, is_read, layers};
    for (int i = 0; i < program->n_ops; i++) {
        if (!is_index(program->ops[i].kind, N_OP_KINDS))
            return error_set(error, EINVAL, "operation %d is of no known kind", i);
        const char *fault = check_op(&checker, &program->ops[i]);
        if (fault)
            return refuse(program, i, fault, error);
    }
    for (int i = 0; i < program->n_ops; i++)
        if (program->ops[i].width > 0 && !is_read[i])
            return refuse(program, i, "nothing reads its value", error);
    for (int i = 0; i < program->n_layers; i++)
        if (layers[i] != LAYER_ATTENDED)
            return error_set(error, EINVAL, "nothing attends to layer %d", i);
    return 0;
}
