#include "libkv/model/arch/moe.h"

#include "common/base/alloc.h"

struct matrix_shape {
    int n_outputs, n_inputs;
};

/* All the experts' matrices from one 3-D tensor. `biases` may be NULL. */
static struct expert_tensors load_together(struct builder *b, const struct experts *experts,
                                           const char *name, const char *biases,
                                           struct matrix_shape shape)
{
    int n = experts->n_experts;
    const struct tensor **matrices = checkpoint_allocate(b->checkpoint, sizeof *matrices);
    *matrices = experts->transposed
                    ? load_tensor(b, MODULE(name, name), n, shape.n_inputs, shape.n_outputs)
                    : load_tensor(b, MODULE(name, name), n, shape.n_outputs, shape.n_inputs);
    return (struct expert_tensors){
        matrices, 1, biases ? load_tensor(b, MODULE(biases, biases), 1, n, shape.n_outputs) : NULL};
}

static struct expert_tensors load_apart(struct builder *b, const char *module,
                                        const char *projection, struct matrix_shape shape)
{
    int n = b->hp.n_experts;
    const struct tensor **matrices = checkpoint_allocate(b->checkpoint, n * sizeof *matrices);
    for (int i = 0; i < n; i++) {
        CLEANUP(freep) char *name = xasprintf("%s.%d.%s", module, i, projection);
        matrices[i] = load_weight(b, MODULE(name, NULL), shape.n_outputs, shape.n_inputs);
        if (matrices[0] && matrices[i] && matrices[i]->format != matrices[0]->format)
            key_fail(&b->keys, ENOTSUP, "the experts of layer %d differ in type", b->layer);
    }
    return (struct expert_tensors){matrices, n, NULL};
}

static struct matrix_shape stored_shape(const struct experts *experts, enum projection projection)
{
    if (projection == PROJECTION_DOWN)
        return (struct matrix_shape){experts->width, experts->hidden_width};
    int n_fused = experts->gate_up == GATE_UP_APART ? 1 : 2;
    return (struct matrix_shape){n_fused * experts->hidden_width, experts->width};
}

static void load_from_gguf(struct builder *b, struct moe_names names, struct experts *experts)
{
    const char *modules[N_PROJECTIONS] = {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
    if (has_weight(b, MODULE(NULL, "ffn_gate_up_exps"))) {
        experts->gate_up = names.interleaved ? GATE_UP_INTERLEAVED : GATE_UP_STACKED;
        modules[PROJECTION_GATE] = "ffn_gate_up_exps";
        modules[PROJECTION_UP] = NULL;
    }
    for (int i = 0; i < N_PROJECTIONS; i++) {
        if (!modules[i])
            continue;
        CLEANUP(freep) char *name = xasprintf("%s.weight", modules[i]);
        CLEANUP(freep) char *biases = xasprintf("%s.bias", modules[i]);
        experts->stored[i] =
            load_together(b, experts, name, has_tensor(b, MODULE(NULL, biases)) ? biases : NULL,
                          stored_shape(experts, i));
    }
}

static void load_from_folder(struct builder *b, struct moe_names names, struct experts *experts)
{
    CLEANUP(freep) char *first_expert = xasprintf("%s.0.down_proj", names.experts);
    if (!names.has_bias && has_weight(b, MODULE(first_expert, NULL))) {
        static const char *const projections[] = {"gate_proj", "up_proj", "down_proj"};
        for (int i = 0; i < N_PROJECTIONS; i++)
            experts->stored[i] =
                load_apart(b, names.experts, projections[i], stored_shape(experts, i));
        return;
    }
    experts->gate_up = names.interleaved ? GATE_UP_INTERLEAVED : GATE_UP_STACKED;
    experts->transposed = names.transposed;
    for (int is_down = 0; is_down < 2; is_down++) {
        enum projection projection = is_down ? PROJECTION_DOWN : PROJECTION_GATE;
        const char *given = is_down ? names.down : names.gate_up;
        CLEANUP(freep)
        char *name = given ? xstrdup(given)
                           : xasprintf("%s.%s_proj", names.experts, is_down ? "down" : "gate_up");
        CLEANUP(freep) char *biases = names.has_bias ? xasprintf("%s_bias", name) : NULL;
        experts->stored[projection] =
            load_together(b, experts, name, biases, stored_shape(experts, projection));
    }
}

struct moe_block load_moe(struct builder *b, struct moe_names names)
{
    const struct hparams *hp = &b->hp;
    struct experts *experts = checkpoint_allocate(b->checkpoint, sizeof *experts);
    *experts = (struct experts){hp->n_experts, hp->width, .hidden_width = hp->expert_width};
    struct linear router = load_linear(b, MODULE(names.router, "ffn_gate_inp"), hp->n_experts,
                                       hp->width, names.has_bias);
    if (b->checkpoint->gguf)
        load_from_gguf(b, names, experts);
    else
        load_from_folder(b, names, experts);
    return (struct moe_block){router, .renormalises = true, .experts = experts,
                              .activation = ACTIVATION_SILU};
}

/* A router is tiny, and its rounding would change which experts run. */
static int build_router(struct builder *b, struct linear router, int x)
{
    return EMIT(b, OP_MATMUL, .in = x, .weight = router.weight, .bias = router.bias,
                .attributes.keeps_format = true);
}

int build_moe(struct builder *b, struct moe_block block, int x, int router_input)
{
    int n_active = b->hp.n_active_experts, logits = build_router(b, block.router, router_input);
    int route = EMIT(b, OP_ROUTE, .in = logits, .weight = block.expert_scales,
                     .attributes = {.n_active = n_active, .renormalises = block.renormalises});
    return EMIT(b, OP_EXPERTS, .in = x, .in2 = route, .experts = block.experts,
                .attributes = {.n_active = n_active,
                               .activation = block.activation,
                               .cap = (float)block.clamp,
                               .factor = (float)block.alpha});
}

int build_gated_shared_expert(struct builder *b, int hidden_width, int x)
{
    int n = hidden_width, width = b->hp.width;
    struct mlp_block mlp = {.activation = ACTIVATION_SILU};
    mlp.gate =
        load_linear(b, MODULE("mlp.shared_expert.gate_proj", "ffn_gate_shexp"), n, width, false);
    mlp.up = load_linear(b, MODULE("mlp.shared_expert.up_proj", "ffn_up_shexp"), n, width, false);
    mlp.down =
        load_linear(b, MODULE("mlp.shared_expert.down_proj", "ffn_down_shexp"), width, n, false);
    struct linear router =
        load_linear(b, MODULE("mlp.shared_expert_gate", "ffn_gate_inp_shexp"), 1, width, false);

    int logit = build_router(b, router, x), output = build_mlp(b, mlp, x);
    int weight = EMIT(b, OP_ACTIVATION, .in = logit, .attributes.activation = ACTIVATION_SIGMOID);
    return EMIT(b, OP_SCALE_ROWS, .in = output, .in2 = weight);
}

/* transformers saves the count under its second name, and lets that outrank the first. */
struct expert_keys qwen_expert_keys(const struct key_reader *keys, int count, int active, int width)
{
    bool has_alias = key_json(keys, JSON_KEY("num_local_experts"));
    return (struct expert_keys){{has_alias ? "num_local_experts" : "num_experts", count},
                                {"num_experts_per_tok", active},
                                {"moe_intermediate_size", width}};
}

bool qwen_layer_has_experts(struct builder *b)
{
    if (b->checkpoint->gguf)
        return !has_weight(b, MODULE(NULL, "ffn_down"));
    struct key key = JSON_KEY("mlp_only_layers");
    int n = (int)MIN(json_length(key_json(&b->keys, key)), N_LAYERS_MAX);
    float dense[N_LAYERS_MAX];
    if (key_list(&b->keys, key, n, 0, INFINITY, dense))
        for (int i = 0; i < n; i++)
            if (dense[i] == (float)b->layer)
                return false;
    return (b->layer + 1) % key_count(&b->keys, JSON_KEY("decoder_sparse_step"), 1, INT32_MAX) == 0;
}
