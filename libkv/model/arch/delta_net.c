/*
 * With x normed, the block is
 *
 *     output(norm(delta_rule(silu(conv(qkv(x))), a(x), b(x))) * silu(z(x)))
 *
 * Files arrange the heads in several ways. No weight is moved for any of them, so quantised
 * matrices need no special case: fused rows are read through a view, and OP_DELTA is told which key
 * head each value head has.
 */
#include "libkv/model/arch/delta_net.h"

#include "common/base/alloc.h"

enum { N_HEADS_MAX = 1024, VALUE_DIM_MAX = 1024 };

#define QKV MODULE("linear_attn.in_proj_qkv", "attn_qkv")
#define FUSED_QKVZ MODULE("linear_attn.in_proj_qkvz", "ssm_in")
#define FUSED_BA MODULE("linear_attn.in_proj_ba", "ssm_ba")
#define CONV MODULE("linear_attn.conv1d.weight", "ssm_conv1d.weight")

/* GGUF borrows the names of Mamba's keys, and has no defaults. */
static int read_count(struct builder *b, const char *json, const char *gguf, int fallback, int max)
{
    return key_count(&b->keys, KEY(json, gguf), b->keys.gguf ? KEY_REQUIRED : (double)fallback,
                     max);
}

struct delta_net_size read_delta_net_size(struct builder *b)
{
    struct key_reader *keys = &b->keys;
    struct delta_shape s = {0};
    s.n_key_heads = read_count(b, "linear_num_key_heads", "ssm.group_count", 16, N_HEADS_MAX);
    s.n_value_heads =
        read_count(b, "linear_num_value_heads", "ssm.time_step_rank", 32, N_HEADS_MAX);
    if (s.n_value_heads % s.n_key_heads != 0)
        key_fail(keys, EINVAL, "%s (%d) does not divide %s (%d)",
                 key_name(keys, KEY("linear_num_key_heads", "ssm.group_count")), s.n_key_heads,
                 key_name(keys, KEY("linear_num_value_heads", "ssm.time_step_rank")),
                 s.n_value_heads);

    s.key_dim = read_count(b, "linear_key_head_dim", "ssm.state_size", 128, DELTA_KEY_DIM_MAX);
    if (s.key_dim % DELTA_KEY_DIM_UNIT != 0)
        key_fail(keys, ENOTSUP, "%s is %d, not a multiple of %d",
                 key_name(keys, KEY("linear_key_head_dim", "ssm.state_size")), s.key_dim,
                 DELTA_KEY_DIM_UNIT);

    /* GGUF gives the size of all the value heads together. */
    int n_counted = keys->gguf ? s.n_value_heads : 1;
    s.value_dim = DIV_UP(
        read_count(b, "linear_value_head_dim", "ssm.inner_size", 128, n_counted * VALUE_DIM_MAX),
        n_counted);

    int n_taps = read_count(b, "linear_conv_kernel_dim", "ssm.conv_kernel", 4, CONV_TAPS_MAX);
    if (n_taps < 2)
        key_fail(keys, ENOTSUP, "%s is 1, and a convolution needs at least 2 taps",
                 key_name(keys, KEY("linear_conv_kernel_dim", "ssm.conv_kernel")));
    return (struct delta_net_size){s, n_taps};
}

bool has_gguf_delta_net(const struct builder *b)
{
    return has_tensor(b, CONV);
}

/* The projections. */

struct projections {
    int qkv, z, a, b;
    bool tiles_heads; /* as in struct delta_shape */
};

/* Appends `n` rows, from `first` on, of each key head's group of `group_rows`. */
static int32_t *list_rows(int32_t *rows, struct delta_shape s, int group_rows, int first, int n)
{
    for (int head = 0; head < s.n_key_heads; head++)
        for (int i = 0; i < n; i++)
            *rows++ = head * group_rows + first + i;
    return rows;
}

/* Each key head has a group of rows: its query, its key, its value heads, and their z. */
static void load_fused_qkvz(struct builder *b, struct delta_shape s, struct linear *qkv,
                            struct linear *z)
{
    int n_values = s.n_value_heads / s.n_key_heads * s.value_dim;
    int group_rows = 2 * s.key_dim + 2 * n_values, n_rows = s.n_key_heads * group_rows;
    const struct tensor *fused = load_weight(b, FUSED_QKVZ, n_rows, b->hp.width);
    if (!fused)
        return;
    int32_t *rows = checkpoint_allocate(b->checkpoint, n_rows * sizeof *rows);
    int32_t *key_rows = list_rows(rows, s, group_rows, 0, s.key_dim);
    int32_t *value_rows = list_rows(key_rows, s, group_rows, s.key_dim, s.key_dim);
    int32_t *z_rows = list_rows(value_rows, s, group_rows, 2 * s.key_dim, n_values);
    list_rows(z_rows, s, group_rows, 2 * s.key_dim + n_values, n_values);
    qkv->weight = checkpoint_pick_rows(b->checkpoint, fused, rows, delta_in_width(&s));
    z->weight = checkpoint_pick_rows(b->checkpoint, fused, z_rows, s.n_key_heads * n_values);
}

/* A gate's matrix is tiny, and its rounding would compound from token to token. */
static int build_gate(struct builder *b, struct module module, int n_out, int x)
{
    return EMIT(b, OP_MATMUL, .in = x, .weight = load_weight(b, module, n_out, b->hp.width),
                .attributes.keeps_format = true);
}

static struct projections build_projections(struct builder *b, struct delta_shape s, bool is_fused,
                                            int x)
{
    bool is_gguf = b->checkpoint->gguf;
    struct linear qkv = {0}, z = {0};
    if (is_gguf ? has_weight(b, FUSED_QKVZ) : is_fused) {
        load_fused_qkvz(b, s, &qkv, &z);
    } else {
        qkv.weight = load_weight(b, QKV, delta_in_width(&s), b->hp.width);
        z.weight = load_weight(b, MODULE("linear_attn.in_proj_z", "attn_gate"),
                               s.n_value_heads * s.value_dim, b->hp.width);
    }
    struct projections p = {.qkv = build_linear(b, qkv, x)};
    p.z = build_linear(b, z, x);

    if (is_gguf ? has_weight(b, FUSED_BA) : is_fused) {
        /* Each key head has its value heads' b, and then their a. */
        int n = s.n_value_heads / s.n_key_heads;
        int ba = build_gate(b, FUSED_BA, 2 * s.n_value_heads, x);
        p.b = build_view(b, 2 * n, 0, n, ba);
        p.a = build_view(b, 2 * n, n, n, ba);
    } else {
        p.a = build_gate(b, MODULE("linear_attn.in_proj_a", "ssm_alpha"), s.n_value_heads, x);
        p.b = build_gate(b, MODULE("linear_attn.in_proj_b", "ssm_beta"), s.n_value_heads, x);
        p.tiles_heads = is_gguf; /* The converters reorder Qwen3.5's heads, and not Qwen3-Next's. */
    }
    p.tiles_heads = key_flag(&b->keys, GGUF_KEY("ssm.v_head_reordered"), p.tiles_heads);
    return p;
}

/* The recurrence. */

static int build_conv(struct builder *b, int n_channels, int n_taps, int x)
{
    const struct tensor *taps = b->checkpoint->gguf ? load_tensor(b, CONV, 1, n_channels, n_taps)
                                                    : load_tensor(b, CONV, n_channels, 1, n_taps);
    x = EMIT(b, OP_CONV, .in = x, .weight = taps);
    return EMIT(b, OP_ACTIVATION, .in = x, .attributes.activation = ACTIVATION_SILU);
}

static int build_delta_rule(struct builder *b, struct delta_shape s, struct projections p)
{
    bool is_gguf = b->checkpoint->gguf;
    struct module dt_bias = MODULE("linear_attn.dt_bias", "ssm_dt.bias");
    if (is_gguf && !has_tensor(b, dt_bias) && has_tensor(b, MODULE(NULL, "ssm_dt")))
        dt_bias.gguf = "ssm_dt"; /* Ollama's name */
    const struct tensor *bias = load_tensor(b, dt_bias, 1, 1, s.n_value_heads);
    const struct tensor *rates =
        load_tensor(b, MODULE("linear_attn.A_log", "ssm_a"), 1, 1, s.n_value_heads);
    s.tiles_heads = p.tiles_heads;
    s.has_log_rates = !is_gguf;
    return EMIT(
        b, OP_DELTA, .in = p.qkv, .in2 = p.a, .in3 = p.b, .weight = rates, .bias = bias,
        .attributes = {.delta = s, .epsilon = 1e-6F, .factor = 1 / sqrtf((float)s.key_dim)});
}

int build_delta_net(struct builder *b, struct delta_net_size size, bool is_fused, int x)
{
    struct delta_shape s = size.heads;
    int width = b->hp.width;
    x = build_rms_norm(b, load_weight(b, MODULE("input_layernorm", "attn_norm"), 1, width), x);
    struct projections p = build_projections(b, s, is_fused, x);
    p.qkv = build_conv(b, delta_in_width(&s), size.n_taps, p.qkv);
    x = build_delta_rule(b, s, p);

    /* Unlike the model's other norms, this one's weight has no offset. */
    x = EMIT(b, OP_NORM, .in = x,
             .weight = load_weight(b, MODULE("linear_attn.norm", "ssm_norm"), 1, s.value_dim),
             .attributes = {.group_size = s.value_dim, .epsilon = b->hp.norm_epsilon});
    int gate = EMIT(b, OP_ACTIVATION, .in = p.z, .attributes.activation = ACTIVATION_SILU);
    x = EMIT(b, OP_MUL, .in = x, .in2 = gate);

    if (b->layer == b->hp.n_layers - 1)
        x = EMIT(b, OP_SELECT, .in = x);
    const struct tensor *output = load_weight(b, MODULE("linear_attn.out_proj", "ssm_out"), width,
                                              s.n_value_heads * s.value_dim);
    return build_linear(b, (struct linear){.weight = output}, x);
}
