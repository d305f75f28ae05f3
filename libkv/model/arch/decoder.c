#include "libkv/model/arch/decoder.h"

#define EMBEDDING MODULE("model.embed_tokens", "token_embd")
#define OUTPUT MODULE("lm_head", "output")

/* RoPE. */

#define DIVISOR_MIN 1e-3F

static bool load_gguf_divisors(struct builder *b, const char *name, float *out)
{
    int n = b->hp.rope.dim / 2;
    const struct tensor *tensor = load_weight(b, MODULE(NULL, name), 1, n);
    if (!tensor)
        return false;
    tensor_read_row(tensor, 0, out);
    for (int i = 0; i < n; i++)
        if (!(out[i] >= DIVISOR_MIN))
            key_fail(&b->keys, EINVAL, "it is damaged: %s.weight holds %g", name, out[i]);
    return true;
}

static bool load_longrope_divisors(struct builder *b, const char *json_name, const char *gguf_name,
                                   float *out)
{
    if (b->checkpoint->gguf) {
        bool is_loaded = load_gguf_divisors(b, gguf_name, out);
        rope_require_original_context(&b->keys, "LongRoPE");
        return is_loaded;
    }
    struct key key = rope_key(&b->keys, json_name, NULL);
    if (key_list(&b->keys, key, b->hp.rope.dim / 2, DIVISOR_MIN, 1e30, out))
        return true;
    key_fail(&b->keys, EINVAL, "the RoPE scaling 'longrope' has no %s", json_name);
    return false;
}

/*
 * LongRoPE has two sets of divisors. transformers changes to the long set when a sequence outgrows
 * the original context, which makes a token's keys depend on how the prompt was chunked. Like
 * llama.cpp, this chooses once, by the context that the daemon allows.
 */
int load_rope(struct builder *b)
{
    struct rope rope = b->hp.rope;
    float short_set[KV_HEAD_DIM_MAX / 2], long_set[KV_HEAD_DIM_MAX / 2];
    const float *divisors = NULL;
    bool is_gguf = b->checkpoint->gguf;

    /* A GGUF file of Phi names no scaling, and shows LongRoPE only by its tensors. */
    if (rope.scaling == ROPE_LONGROPE ||
        (is_gguf && has_weight(b, MODULE(NULL, "rope_factors_long")))) {
        if (load_longrope_divisors(b, "long_factor", "rope_factors_long", long_set) &&
            load_longrope_divisors(b, "short_factor", "rope_factors_short", short_set))
            divisors = b->hp.context > rope.original_context ? long_set : short_set;
    } else if (is_gguf && has_weight(b, MODULE(NULL, "rope_freqs"))) {
        divisors = load_gguf_divisors(b, "rope_freqs", long_set) ? long_set : NULL;
    }
    struct rope_table table = rope_make_table(&rope, divisors);
    return program_add_rope(&b->program, &table);
}

/* Attention. */

struct attention_block load_attention_without_qkv(struct builder *b, int rope)
{
    const struct hparams *hp = &b->hp;
    struct layer_shape shape = hp->attention;
    struct attention_block block = {.rope = rope, .scale = 1 / sqrtf((float)shape.head_dim)};
    block.norm = load_weight(b, MODULE("input_layernorm", "attn_norm"), 1, hp->width);
    block.output = load_linear(b, MODULE("self_attn.o_proj", "attn_output"), hp->width,
                               shape.n_heads * shape.head_dim, hp->has_output_bias);
    return block;
}

struct linear load_heads(struct builder *b, struct module module, int n_heads)
{
    return load_linear(b, module, n_heads * b->hp.attention.head_dim, b->hp.width,
                       b->hp.has_qkv_bias);
}

static void deinterleave(struct builder *b, struct linear *linear)
{
    int head_dim = b->hp.attention.head_dim;
    if (linear->weight)
        linear->weight = checkpoint_deinterleave(b->checkpoint, linear->weight, head_dim);
    if (linear->bias)
        linear->bias = checkpoint_deinterleave(b->checkpoint, linear->bias, head_dim);
}

void load_qkv(struct builder *b, struct attention_block *block)
{
    struct layer_shape shape = b->hp.attention;
    block->q = load_heads(b, MODULE("self_attn.q_proj", "attn_q"), shape.n_heads);
    block->k = load_heads(b, MODULE("self_attn.k_proj", "attn_k"), shape.n_kv_heads);
    block->v = load_heads(b, MODULE("self_attn.v_proj", "attn_v"), shape.n_kv_heads);
    if (b->checkpoint->gguf && b->family->gguf_interleaves_heads) {
        deinterleave(b, &block->q);
        deinterleave(b, &block->k);
    }
}

struct attention_block load_attention(struct builder *b, int rope)
{
    struct attention_block block = load_attention_without_qkv(b, rope);
    load_qkv(b, &block);
    return block;
}

/* Queries or keys. `norm` may be NULL. */
static int norm_and_rotate(struct builder *b, const struct tensor *norm, int rope, int x)
{
    if (norm)
        x = build_rms_norm(b, norm, x);
    if (rope == NO_ROPE)
        return x;
    return EMIT(b, OP_ROPE, .in = x,
                .attributes = {.group_size = b->hp.attention.head_dim, .rope = rope});
}

/* Stores the projections `k` and `v` in a new layer of the KV cache, and returns that layer. */
static int store_kv(struct builder *b, const struct attention_block *block, int k, int v)
{
    k = norm_and_rotate(b, block->k_norm, block->rope, k);
    if (block->norms_values)
        v = EMIT(
            b, OP_NORM, .in = v,
            .attributes = {.group_size = b->hp.attention.head_dim, .epsilon = b->hp.norm_epsilon});
    int layer = program_add_layer(&b->program, b->hp.attention);
    EMIT(b, OP_KV_STORE, .in = k, .in2 = v, .attributes.layer = layer);
    return layer;
}

int build_attention(struct builder *b, struct attention_block block, int x)
{
    x = build_rms_norm(b, block.norm, x);
    int q = build_linear(b, block.q, x);
    int k = block.shares_kv ? 0 : build_linear(b, block.k, x);
    int v = block.v.weight ? build_linear(b, block.v, x) : k;
    int head_dim = b->hp.attention.head_dim, gate = 0;
    if (block.has_output_gate) {
        gate = build_view(b, 2 * head_dim, head_dim, head_dim, q);
        q = build_view(b, 2 * head_dim, 0, head_dim, q);
    }
    q = norm_and_rotate(b, block.q_norm, block.rope, q);
    if (block.position_factor != 0)
        q = EMIT(b, OP_POSITION_SCALE, .in = q, .attributes.factor = (float)block.position_factor,
                 .attributes.period = block.position_period);

    int layer = block.shares_kv ? block.shared_layer : store_kv(b, &block, k, v);
    x = EMIT(b, OP_ATTENTION, .in = q, .weight = block.sinks,
             .attributes = {.factor = (float)block.scale, .layer = layer});
    if (block.has_output_gate) {
        gate = EMIT(b, OP_ACTIVATION, .in = gate, .attributes.activation = ACTIVATION_SIGMOID);
        x = EMIT(b, OP_MUL, .in = x, .in2 = gate);
    }

    /* After the last attention, only the rows that are sampled from matter. */
    if (b->layer == b->hp.n_layers - 1)
        x = EMIT(b, OP_SELECT, .in = x);
    return build_linear(b, block.output, x);
}

/* The MLP. */

const struct tensor *load_mlp_norm(struct builder *b)
{
    return load_weight(b, MODULE("post_attention_layernorm", "ffn_norm"), 1, b->hp.width);
}

static struct linear load_down(struct builder *b)
{
    const struct hparams *hp = &b->hp;
    return load_linear(b, MODULE("mlp.down_proj", "ffn_down"), hp->width, hp->mlp_width,
                       hp->has_mlp_bias);
}

struct mlp_block load_mlp_without_gate_up(struct builder *b)
{
    struct mlp_block block = {.norm = load_mlp_norm(b), .activation = ACTIVATION_SILU};
    block.down = load_down(b);
    return block;
}

struct mlp_block load_mlp_without_norm(struct builder *b)
{
    const struct hparams *hp = &b->hp;
    struct mlp_block block = {.activation = ACTIVATION_SILU};
    block.gate = load_linear(b, MODULE("mlp.gate_proj", "ffn_gate"), hp->mlp_width, hp->width,
                             hp->has_mlp_bias);
    block.up =
        load_linear(b, MODULE("mlp.up_proj", "ffn_up"), hp->mlp_width, hp->width, hp->has_mlp_bias);
    block.down = load_down(b);
    return block;
}

struct mlp_block load_mlp(struct builder *b)
{
    struct mlp_block block = load_mlp_without_norm(b);
    block.norm = load_mlp_norm(b);
    return block;
}

int build_mlp(struct builder *b, struct mlp_block block, int x)
{
    if (block.norm)
        x = build_rms_norm(b, block.norm, x);
    int gate = build_linear(b, block.gate, x);
    int up = build_linear(b, block.up, x);
    gate = EMIT(b, OP_ACTIVATION, .in = gate, .attributes.activation = block.activation);
    return build_linear(b, block.down, EMIT(b, OP_MUL, .in = gate, .in2 = up));
}

int build_dense_mlp(struct builder *b, int x)
{
    return build_mlp(b, load_mlp(b), x);
}

int build_layer(struct builder *b, struct attention_block attention, struct mlp_block mlp, int x)
{
    x = build_residual(b, x, build_attention(b, attention, x));
    return build_residual(b, x, build_mlp(b, mlp, x));
}

/* The two ends. */

static const struct tensor *load_vocab_matrix(struct builder *b, struct module module)
{
    return load_weight(b, module, b->hp.n_vocab, b->hp.width);
}

/* A folder may save tied embeddings under either name, or under both. */
int build_embedding(struct builder *b)
{
    bool is_under_output =
        b->hp.ties_embeddings && !has_weight(b, EMBEDDING) && has_weight(b, OUTPUT);
    return EMIT(b, OP_EMBED, .weight = load_vocab_matrix(b, is_under_output ? OUTPUT : EMBEDDING),
                .attributes.at_least_q8 = true);
}

/* Compares a sample of rows, taken from all over the two matrices. */
static bool look_equal(const struct tensor *a, const struct tensor *b)
{
    bool equal =
        a->format == b->format && a->encoding == ENCODING_PLAIN && b->encoding == ENCODING_PLAIN;
    for (int row = 0; equal && row < a->n_rows; row += DIV_UP(a->n_rows, 16))
        equal = memcmp(tensor_row(a, row), tensor_row(b, row), tensor_row_bytes(a)) == 0;
    tensor_release_rows(a, 0, a->n_rows);
    tensor_release_rows(b, 0, b->n_rows);
    return equal;
}

/* As in transformers, two copies that differ are not tied, whatever config.json says. */
static const struct tensor *load_output_matrix(struct builder *b)
{
    if (b->keys.result < 0)
        return NULL;
    const struct tensor *embedding = b->program.ops[0].weight;
    /* GGUF has no key for tying, and a multimodal config may leave its own out. */
    bool files_decide = b->checkpoint->gguf || (b->keys.outer_json && b->checkpoint->safetensors);
    if ((b->hp.ties_embeddings || files_decide) && !has_weight(b, OUTPUT))
        return embedding;
    const struct tensor *output = load_vocab_matrix(b, OUTPUT);
    return output && b->hp.ties_embeddings && look_equal(embedding, output) ? embedding : output;
}

int build_logits(struct builder *b, int x)
{
    x = build_rms_norm(b, load_weight(b, MODULE("model.norm", "output_norm"), 1, b->hp.width), x);
    return EMIT(b, OP_MATMUL, .in = x, .weight = load_output_matrix(b),
                .attributes.at_least_q8 = true);
}

void build_sample(struct builder *b, int logits)
{
    EMIT(b, OP_SAMPLE, .in = logits);
}

void build_llama(struct builder *b)
{
    int rope = load_rope(b), x = build_embedding(b);
    while (builder_next_layer(b)) {
        struct attention_block attention = load_attention(b, rope);
        x = build_layer(b, attention, load_mlp(b), x);
    }
    build_sample(b, build_logits(b, x));
}
