#include "libkv/model/arch/llama.h"

#include <stdio.h>

#define EMBEDDING "model.embed_tokens"
#define HEAD "lm_head"

struct builder {
    const struct config *config;
    const struct tensor_source *source;
    struct program program;
    char prefix[32]; /* of the names in the current layer */
    struct error *error;
    int result; /* the first failure */
};

static const struct tensor *tensor(struct builder *b, const char *module, const char *kind,
                                   int n_rows, int n_columns)
{
    char name[128];
    snprintf(name, sizeof name, "%s%s.%s", b->prefix, module, kind);
    const struct tensor *found = NULL;
    if (b->result >= 0)
        b->result = b->source->get(b->source->context, name, n_rows, n_columns, &found, b->error);
    return found;
}

/* After a failure it adds nothing, and returns a value that is never used. */
static int add(struct builder *b, struct op op)
{
    return b->result < 0 ? 0 : program_add(&b->program, op);
}

#define EMIT(b, ...) add(b, (struct op){.kind = __VA_ARGS__})

static int norm(struct builder *b, const char *module, int size, int in)
{
    return EMIT(b, OP_NORM, .in = in, .weight = tensor(b, module, "weight", 1, size),
                .attributes = {.group_size = size, .epsilon = b->config->norm_epsilon});
}

static int linear(struct builder *b, const char *module, bool biased, int in, int n_rows)
{
    if (b->result < 0)
        return 0;
    const struct tensor *weight = tensor(b, module, "weight", n_rows, b->program.ops[in].width);
    return EMIT(b, OP_MATMUL, .in = in, .weight = weight,
                .bias = biased ? tensor(b, module, "bias", 1, n_rows) : NULL);
}

/* Whether two matrices agree on rows taken from all over them. */
static bool look_equal(const struct tensor *a, const struct tensor *b)
{
    bool equal = a->format == b->format;
    for (int row = 0; equal && row < a->n_rows; row += DIV_UP(a->n_rows, 16))
        equal = memcmp(tensor_row(a, row), tensor_row(b, row), tensor_row_bytes(a)) == 0;
    tensor_release_rows(a, 0, a->n_rows);
    tensor_release_rows(b, 0, b->n_rows);
    return equal;
}

/* Tied weights are saved under either name or both. Copies that differ were not really tied. */
static void find_ends(struct builder *b, const struct tensor **embedding,
                      const struct tensor **head)
{
    const struct config *c = b->config;
    bool has_head = b->source->has(b->source->context, HEAD ".weight");
    bool has_embedding = b->source->has(b->source->context, EMBEDDING ".weight");
    *embedding = tensor(b, c->tied && has_head && !has_embedding ? HEAD : EMBEDDING, "weight",
                        c->n_vocab, c->width);
    *head = tensor(b, c->tied && !has_head ? EMBEDDING : HEAD, "weight", c->n_vocab, c->width);
    if (c->tied && *embedding && *head && *head != *embedding && look_equal(*embedding, *head))
        *head = *embedding;
}

static void forward(struct builder *b)
{
    const struct config *c = b->config;
    const struct tensor *embedding, *head;
    find_ends(b, &embedding, &head);

    int head_dim = c->attention.head_dim, kv_width = c->attention.n_kv_heads * head_dim;
    struct rope_table table = rope_make_table(&c->rope, head_dim);
    struct op_attributes rope = {.group_size = head_dim,
                                 .rope = program_add_rope(&b->program, &table)};

    int residual = EMIT(b, OP_EMBED, .weight = embedding, .attributes.at_least_q8 = true);
    for (int i = 0; i < c->n_layers; i++) {
        int layer = program_add_layer(&b->program, c->attention);
        snprintf(b->prefix, sizeof b->prefix, "model.layers.%d.", i);

        int x = norm(b, "input_layernorm", c->width, residual);
        int q = linear(b, "self_attn.q_proj", c->qkv_bias, x, c->attention.n_heads * head_dim);
        int k = linear(b, "self_attn.k_proj", c->qkv_bias, x, kv_width);
        int v = linear(b, "self_attn.v_proj", c->qkv_bias, x, kv_width);
        if (c->qk_norm) {
            q = norm(b, "self_attn.q_norm", head_dim, q);
            k = norm(b, "self_attn.k_norm", head_dim, k);
        }
        q = EMIT(b, OP_ROPE, .in = q, .attributes = rope);
        k = EMIT(b, OP_ROPE, .in = k, .attributes = rope);
        EMIT(b, OP_KV_STORE, .in = k, .in2 = v, .attributes.layer = layer);
        x = EMIT(b, OP_ATTENTION, .in = q,
                 .attributes = {.factor = 1 / sqrtf((float)head_dim), .layer = layer});

        /* After the last attention, only the rows that are sampled from matter. */
        if (i == c->n_layers - 1) {
            residual = EMIT(b, OP_SELECT, .in = residual);
            x = EMIT(b, OP_SELECT, .in = x);
        }
        x = linear(b, "self_attn.o_proj", c->output_bias, x, c->width);
        residual = EMIT(b, OP_ADD, .in = residual, .in2 = x);

        x = norm(b, "post_attention_layernorm", c->width, residual);
        int gate = linear(b, "mlp.gate_proj", c->mlp_bias, x, c->mlp_width);
        int up = linear(b, "mlp.up_proj", c->mlp_bias, x, c->mlp_width);
        gate = EMIT(b, OP_ACTIVATION, .in = gate, .attributes.activation = ACTIVATION_SILU);
        x = EMIT(b, OP_MUL, .in = gate, .in2 = up);
        x = linear(b, "mlp.down_proj", c->mlp_bias, x, c->width);
        residual = EMIT(b, OP_ADD, .in = residual, .in2 = x);
    }
    b->prefix[0] = '\0';
    int x = norm(b, "model.norm", c->width, residual);
    x = EMIT(b, OP_MATMUL, .in = x, .weight = head, .attributes.at_least_q8 = true);
    EMIT(b, OP_SAMPLE, .in = x);
}

int llama_build(const struct config *config, const struct tensor_source *source, int vocab_size,
                struct program *out, struct error *error)
{
    struct builder builder = {
        .config = config,
        .source = source,
        .program = {.vocab_size = MIN(vocab_size, config->n_vocab)},
        .error = error,
    };
    forward(&builder);
    if (builder.result >= 0)
        builder.result = program_check(&builder.program, error);
    if (builder.result < 0)
        program_free(&builder.program);
    else
        *out = builder.program;
    return builder.result;
}
