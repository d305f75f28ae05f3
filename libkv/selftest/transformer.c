#include "libkv/selftest/transformer.h"

#include <stdio.h>

struct builder {
    const struct transformer_spec *spec;
    struct program program;
};

#define ADD(b, ...) program_add(&(b)->program, (struct op){.kind = __VA_ARGS__})

static const struct tensor *tensor(struct builder *b, const char *module, const char *kind,
                                   int n_rows, int n_columns)
{
    char name[64];
    snprintf(name, sizeof name, "%s.%s", module, kind);
    return b->spec->make_tensor(b->spec->context, name, n_rows, n_columns);
}

static int norm(struct builder *b, const char *module, int in, int size, enum norm_kind kind)
{
    return ADD(b, OP_NORM, .in = in, .weight = tensor(b, module, "weight", 1, size),
               .attributes = {.group_size = size, .norm = kind, .epsilon = b->spec->norm_epsilon});
}

static int linear(struct builder *b, const char *module, int in, int width)
{
    const struct tensor *weight = tensor(b, module, "weight", width, b->program.ops[in].width);
    return ADD(b, OP_MATMUL, .in = in, .weight = weight,
               .bias = b->spec->has_biases ? tensor(b, module, "bias", 1, width) : NULL);
}

static int rope(struct builder *b, int in)
{
    int head_dim = b->spec->attention.head_dim;
    struct rope_table table = {.dim = b->spec->has_extras ? head_dim / 4 * 2 : head_dim,
                               .gain = b->spec->rope_gain};
    for (int i = 0; i < table.dim / 2; i++)
        table.frequencies[i] = 1 / powf(1e4F, (float)(2 * i) / (float)table.dim);
    return ADD(
        b, OP_ROPE, .in = in,
        .attributes = {.group_size = head_dim, .rope = program_add_rope(&b->program, &table)});
}

/* Up to the output projection. */
static int attention(struct builder *b, int residual)
{
    const struct transformer_spec *spec = b->spec;
    struct layer_shape shape = spec->attention;
    int x = norm(b, "input_norm", residual, spec->width, NORM_RMS);
    int q = linear(b, "q_proj", x, shape.n_heads * shape.head_dim);
    int k = linear(b, "k_proj", x, shape.n_kv_heads * shape.head_dim);
    int v = linear(b, "v_proj", x, shape.n_kv_heads * shape.head_dim);
    if (spec->has_qk_norm) {
        q = norm(b, "q_norm", q, shape.head_dim, NORM_RMS);
        k = norm(b, "k_norm", k, shape.head_dim, NORM_RMS);
    }
    if (spec->rope_gain != 0) {
        q = rope(b, q);
        k = rope(b, k);
    }
    if (spec->has_extras)
        q = ADD(b, OP_POSITION_SCALE, .in = q, .attributes = {.factor = 0.3F, .period = 4});

    if (spec->n_layers > 2 && b->program.n_layers == spec->n_layers - 1)
        shape.window = 0;
    int layer = program_add_layer(&b->program, shape);
    float scale = (spec->has_extras ? 0.5F : 1) / sqrtf((float)shape.head_dim);
    ADD(b, OP_KV_STORE, .in = k, .in2 = v, .attributes.layer = layer);
    const struct tensor *sinks =
        spec->has_sinks ? tensor(b, "sinks", "weight", 1, shape.n_heads) : NULL;
    return ADD(b, OP_ATTENTION, .in = q, .weight = sinks,
               .attributes = {.factor = scale, .layer = layer});
}

static int delta_net(struct builder *b, int residual)
{
    const struct transformer_spec *spec = b->spec;
    struct delta_shape s = spec->delta;
    int width = delta_in_width(&s), x = norm(b, "delta_norm", residual, spec->width, NORM_RMS);
    struct op conv = {OP_CONV, .in = linear(b, "in_proj", x, width)};
    struct op delta = {OP_DELTA, .attributes = {.delta = s, .epsilon = 1e-2F, .factor = 2}};
    delta.in2 = linear(b, "a_proj", x, s.n_value_heads);
    delta.in3 = linear(b, "b_proj", x, s.n_value_heads);
    conv.weight = tensor(b, "conv", "taps", width, spec->n_taps);
    conv.bias = spec->has_biases ? tensor(b, "conv", "bias", 1, width) : NULL;
    delta.weight = tensor(b, "delta", s.has_log_rates ? "log_rates" : "rates", 1, s.n_value_heads);
    delta.bias = tensor(b, "delta", "bias", 1, s.n_value_heads);
    delta.in = ADD(b, OP_ACTIVATION, .in = program_add(&b->program, conv),
                   .attributes.activation = ACTIVATION_SILU);
    return linear(b, "out_proj", program_add(&b->program, delta), spec->width);
}

static int mlp(struct builder *b, int residual)
{
    const struct transformer_spec *spec = b->spec;
    bool extras = spec->has_extras;
    int x = norm(b, "mlp_norm", residual, spec->width, extras ? NORM_LAYER : NORM_RMS);
    int gate = linear(b, "gate_proj", x, spec->mlp_width);
    int up = linear(b, "up_proj", x, spec->mlp_width * (extras ? 2 : 1));
    if (extras)
        up = ADD(b, OP_VIEW, .in = up,
                 .attributes = {.group_size = 2, .first_column = 1, .n_columns = 1});
    gate = ADD(b, OP_ACTIVATION, .in = gate,
               .attributes.activation = extras ? ACTIVATION_GELU_TANH : ACTIVATION_SILU);
    int down = linear(b, "down_proj", ADD(b, OP_MUL, .in = gate, .in2 = up), spec->width);
    return extras ? ADD(b, OP_SCALE, .in = down, .attributes.factor = 0.7F) : down;
}

/* Scaled row by row, as a shared expert is. */
static int experts(struct builder *b, int residual)
{
    int x = norm(b, "mlp_norm", residual, b->spec->width, NORM_RMS);
    int routed = test_experts_add(b->spec->experts, &b->program, x);
    int gate = ADD(b, OP_ACTIVATION, .in = linear(b, "shared_gate", x, 1),
                   .attributes.activation = ACTIVATION_SIGMOID);
    return ADD(b, OP_SCALE_ROWS, .in = routed, .in2 = gate);
}

struct program transformer_build(const struct transformer_spec *spec)
{
    struct builder builder = {spec, {.vocab_size = spec->vocab_size}}, *b = &builder;
    const struct tensor *embedding = tensor(b, "embed", "weight", spec->n_logits, spec->width);
    const struct tensor *head = tensor(b, "lm_head", "weight", spec->n_logits, spec->width);

    int residual = ADD(b, OP_EMBED, .weight = embedding, .attributes.at_least_q8 = true);
    for (int i = 0; i < spec->n_layers; i++) {
        if (spec->delta.n_value_heads > 0)
            residual = ADD(b, OP_ADD, .in = residual, .in2 = delta_net(b, residual));
        int x = attention(b, residual);
        if (i == spec->n_layers - 1) {
            residual = ADD(b, OP_SELECT, .in = residual);
            x = ADD(b, OP_SELECT, .in = x);
        }
        residual = ADD(b, OP_ADD, .in = residual, .in2 = linear(b, "o_proj", x, spec->width));
        x = i == 0 && spec->experts ? experts(b, residual) : mlp(b, residual);
        residual = ADD(b, OP_ADD, .in = residual, .in2 = x);
    }
    int x = norm(b, "norm", residual, spec->width, NORM_RMS);
    int logits = ADD(b, OP_MATMUL, .in = x, .weight = head, .attributes.at_least_q8 = true);
    if (spec->has_extras)
        logits = ADD(b, OP_SOFTCAP, .in = logits, .attributes.cap = 8);
    ADD(b, OP_SAMPLE, .in = logits);
    return builder.program;
}
