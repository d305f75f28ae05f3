#include "libkv/model/arch/builder.h"

#include "common/base/alloc.h"

static bool has_failed(const struct builder *b)
{
    return b->keys.result < 0;
}

bool builder_next_layer(struct builder *b)
{
    b->layer = has_failed(b) || b->layer + 1 == b->hp.n_layers ? NO_LAYER : b->layer + 1;
    if (b->layer == NO_LAYER)
        return false;
    b->hp.attention.window = b->hp.is_sliding[b->layer] ? b->hp.window : 0;
    return true;
}

/* The caller frees the name. */
static char *tensor_name(const struct builder *b, struct module module, const char *suffix)
{
    bool is_gguf = b->checkpoint->gguf;
    const char *name = is_gguf ? module.gguf : module.hf;
    if (b->layer == NO_LAYER)
        return xasprintf("%s%s", name, suffix);
    return xasprintf("%s.%d.%s%s", is_gguf ? "blk" : "model.layers", b->layer, name, suffix);
}

static bool has(const struct builder *b, struct module module, const char *suffix)
{
    CLEANUP(freep) char *name = tensor_name(b, module, suffix);
    return checkpoint_has(b->checkpoint, name);
}

static const struct tensor *load(struct builder *b, struct module module, const char *suffix,
                                 struct stored_shape shape)
{
    CLEANUP(freep) char *name = tensor_name(b, module, suffix);
    const struct tensor *tensor = NULL;
    if (!has_failed(b))
        b->keys.result = checkpoint_get(b->checkpoint, name, shape, &tensor, b->keys.error);
    return tensor;
}

bool has_tensor(const struct builder *b, struct module name)
{
    return has(b, name, "");
}

const struct tensor *load_tensor(struct builder *b, struct module name, int n_matrices, int n_rows,
                                 int n_columns)
{
    return load(b, name, "", (struct stored_shape){n_matrices, n_rows, n_columns});
}

bool has_weight(const struct builder *b, struct module module)
{
    return has(b, module, ".weight");
}

const struct tensor *load_weight(struct builder *b, struct module module, int n_rows, int n_columns)
{
    return load(b, module, ".weight", (struct stored_shape){1, n_rows, n_columns});
}

struct linear load_linear(struct builder *b, struct module module, int n_out, int n_in,
                          bool has_bias)
{
    struct linear linear = {.weight = load_weight(b, module, n_out, n_in)};
    if (b->checkpoint->gguf ? has(b, module, ".bias") : has_bias)
        linear.bias = load(b, module, ".bias", (struct stored_shape){1, 1, n_out});
    return linear;
}

struct linear slice_linear(struct builder *b, const struct tensor *fused, int first, int n_out)
{
    return (struct linear){
        .weight = fused ? checkpoint_slice_rows(b->checkpoint, fused, first, n_out) : NULL};
}

int builder_add(struct builder *b, struct op op)
{
    return has_failed(b) ? 0 : program_add(&b->program, op);
}

int build_linear(struct builder *b, struct linear linear, int x)
{
    return EMIT(b, OP_MATMUL, .in = x, .weight = linear.weight, .bias = linear.bias);
}

int build_rms_norm(struct builder *b, const struct tensor *weight, int x)
{
    if (has_failed(b))
        return 0;
    return EMIT(b, OP_NORM, .in = x, .weight = weight,
                .attributes = {.group_size = weight->n_columns,
                               .epsilon = b->hp.norm_epsilon,
                               .weight_offset = b->hp.norm_offset});
}

int build_view(struct builder *b, int group_size, int first, int n, int x)
{
    return EMIT(b, OP_VIEW, .in = x,
                .attributes = {.group_size = group_size, .first_column = first, .n_columns = n});
}

int build_scale(struct builder *b, double factor, int x)
{
    return factor == 1 ? x : EMIT(b, OP_SCALE, .in = x, .attributes.factor = (float)factor);
}

int build_residual(struct builder *b, int residual, int branch)
{
    const struct op *ops = b->program.ops;
    if (!has_failed(b) && ops[branch].per_output && !ops[residual].per_output)
        residual = EMIT(b, OP_SELECT, .in = residual);
    return EMIT(b, OP_ADD, .in = residual, .in2 = branch);
}
