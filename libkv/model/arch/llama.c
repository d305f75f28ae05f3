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

/* The buffers that a layer works in. */
struct stream {
    int residual, normed, attended, gate, up, mixed;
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

static int buffer(struct builder *b, int width, bool per_output)
{
    return program_add_buffer(&b->program, width, per_output);
}

#define EMIT(b, ...) program_add_op(&(b)->program, (struct op){.kind = __VA_ARGS__})

static void norm(struct builder *b, const char *module, int size, int in, int out)
{
    EMIT(b, OP_NORM, .in = in, .out = out, .weight = tensor(b, module, "weight", 1, size));
}

static void linear(struct builder *b, const char *module, bool biased, int in, int out,
                   bool accumulate)
{
    int n_rows = b->program.buffers[out].width, n_columns = b->program.buffers[in].width;
    const struct tensor *weight = tensor(b, module, "weight", n_rows, n_columns);
    EMIT(b, OP_LINEAR, .in = in, .out = out, .accumulate = accumulate, .weight = weight,
         .bias = biased ? tensor(b, module, "bias", 1, n_rows) : NULL);
}

static struct stream add_stream(struct builder *b, bool per_output)
{
    const struct config *c = b->config;
    struct stream s;
    s.residual = buffer(b, c->width, per_output);
    s.normed = buffer(b, c->width, per_output);
    s.attended = buffer(b, c->attention.n_heads * c->attention.head_dim, per_output);
    s.gate = buffer(b, c->mlp_width, per_output);
    s.up = buffer(b, c->mlp_width, per_output);
    s.mixed = buffer(b, c->mlp_width, per_output);
    return s;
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

    int head_dim = c->attention.head_dim;
    struct stream s = add_stream(b, false), outputs = add_stream(b, true);
    int q = buffer(b, c->attention.n_heads * head_dim, false);
    int k = buffer(b, c->attention.n_kv_heads * head_dim, false);
    int v = buffer(b, c->attention.n_kv_heads * head_dim, false);
    int logits = buffer(b, c->n_vocab, true);

    EMIT(b, OP_EMBED, .out = s.residual, .weight = embedding);
    for (int i = 0; i < c->n_layers; i++) {
        int layer = program_add_layer(&b->program, c->attention);
        snprintf(b->prefix, sizeof b->prefix, "model.layers.%d.", i);

        norm(b, "input_layernorm", c->width, s.residual, s.normed);
        linear(b, "self_attn.q_proj", c->qkv_bias, s.normed, q, false);
        linear(b, "self_attn.k_proj", c->qkv_bias, s.normed, k, false);
        linear(b, "self_attn.v_proj", c->qkv_bias, s.normed, v, false);
        if (c->qk_norm) {
            norm(b, "self_attn.q_norm", head_dim, q, q);
            norm(b, "self_attn.k_norm", head_dim, k, k);
        }
        EMIT(b, OP_ROPE, .in = q, .out = q);
        EMIT(b, OP_ROPE, .in = k, .out = k);
        EMIT(b, OP_STORE, .in = k, .in2 = v, .layer = layer);
        EMIT(b, OP_ATTEND, .in = q, .out = s.attended, .layer = layer);

        /* After the last attention, only the rows that are sampled from matter. */
        if (i == c->n_layers - 1) {
            EMIT(b, OP_SELECT, .in = s.residual, .out = outputs.residual);
            EMIT(b, OP_SELECT, .in = s.attended, .out = outputs.attended);
            s = outputs;
        }
        linear(b, "self_attn.o_proj", c->output_bias, s.attended, s.residual, true);

        norm(b, "post_attention_layernorm", c->width, s.residual, s.normed);
        linear(b, "mlp.gate_proj", c->mlp_bias, s.normed, s.gate, false);
        linear(b, "mlp.up_proj", c->mlp_bias, s.normed, s.up, false);
        EMIT(b, OP_GATE, .in = s.gate, .in2 = s.up, .out = s.mixed);
        linear(b, "mlp.down_proj", c->mlp_bias, s.mixed, s.residual, true);
    }
    b->prefix[0] = '\0';
    norm(b, "model.norm", c->width, s.residual, s.normed);
    EMIT(b, OP_LINEAR, .in = s.normed, .out = logits, .weight = head);
    EMIT(b, OP_SAMPLE, .in = logits);
}

int llama_build(const struct config *config, const struct tensor_source *source, int vocab_size,
                struct program *out, struct error *error)
{
    struct builder builder = {
        .config = config,
        .source = source,
        .program = {.norm_epsilon = config->norm_epsilon,
                    .vocab_size = MIN(vocab_size, config->n_vocab)},
        .error = error,
    };
    rope_apply(&config->rope, config->attention.head_dim, &builder.program);
    forward(&builder);
    if (builder.result < 0)
        program_free(&builder.program);
    else
        *out = builder.program;
    return builder.result;
}
