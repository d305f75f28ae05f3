#include "tests/support/random_program.h"

enum { OPS_MAX = 400, LENGTH = 21 };

/* Values are kept to about this size, so that no program magnifies rounding without bound. */
#define SIZE_MAX_OF_INPUT 3.0F

struct generator {
    struct random_model *model;
    struct program *program;
    float sizes[OPS_MAX]; /* a rough estimate of each value's magnitude */
    bool is_read[OPS_MAX];
    int window;      /* of the layers that slide */
    bool per_output; /* The rows to sample from have been selected. */
};

static int below(struct generator *g, int n)
{
    return (int)random_below(&g->model->random, n);
}

static bool one_in(struct generator *g, int n)
{
    return below(g, n) == 0;
}

static float between(struct generator *g, float low, float high)
{
    return low + (high - low) * (random_signed(&g->model->random) + 1) / 2;
}

static int width_of(const struct generator *g, int value)
{
    return g->program->ops[value].width;
}

static int add(struct generator *g, float size, struct op op)
{
    int value = program_add(g->program, op);
    assert_in_range(value, 0, OPS_MAX - 1);
    g->sizes[value] = size;
    for (int i = 0; i < op_n_inputs(op.kind); i++)
        g->is_read[op_input(&op, i)] = true;
    return value;
}

#define ADD(g, size, ...) add(g, size, (struct op){.kind = __VA_ARGS__})

static const struct tensor *maybe_vector(struct generator *g, int odds, int n)
{
    return one_in(g, odds) ? random_model_tensor(g->model, "", 1, n) : NULL;
}

/* Few, so that values often have the same width and buffers are often reused. */
static int random_width(struct generator *g)
{
    static const int widths[] = {24, 24, 36, 70};
    return widths[below(g, ARRAY_SIZE(widths))];
}

static int random_divisor(struct generator *g, int n)
{
    int divisor = one_in(g, 2) ? n : 1 + below(g, n);
    while (n % divisor != 0)
        divisor++;
    return divisor;
}

static int scale(struct generator *g, int in, float factor)
{
    return ADD(g, g->sizes[in] * fabsf(factor), OP_SCALE, .in = in, .attributes.factor = factor);
}

static int matmul(struct generator *g, int in, int width)
{
    const struct tensor *weight = NULL;
    /* Now and then, a matrix is tied to an earlier one. */
    for (int i = one_in(g, 4) ? g->model->n_tensors - 1 : -1; i >= 0; i--)
        if (g->model->tensors[i].n_rows == width &&
            g->model->tensors[i].n_columns == width_of(g, in))
            weight = &g->model->tensors[i];
    weight = weight ?: random_model_tensor(g->model, "", width, width_of(g, in));
    const struct tensor *bias = maybe_vector(g, 3, width);
    return ADD(g, g->sizes[in] * 1.2F + (bias ? 0.2F : 0), OP_MATMUL, .in = in, .weight = weight,
               .bias = bias, .attributes.at_least_q8 = one_in(g, 4));
}

/* A recent value, or any, of this width unless that is 0. It makes one if there is none. */
static int pick(struct generator *g, int width)
{
    int n_ops = g->program->n_ops, start = below(g, one_in(g, 2) ? MIN(n_ops, 3) : n_ops);
    for (int i = 0; i < n_ops; i++) {
        int value = n_ops - 1 - (start + i) % n_ops;
        const struct op *op = &g->program->ops[value];
        if (op->width == 0 || op->kind == OP_ROUTE || (width && op->width != width))
            continue;
        if (g->per_output && !op->per_output)
            value = ADD(g, g->sizes[value], OP_SELECT, .in = value);
        return g->sizes[value] > SIZE_MAX_OF_INPUT ? scale(g, value, 1 / g->sizes[value]) : value;
    }
    /* A matrix of one row is drawn as a vector is, with larger weights. */
    int in = pick(g, 0), value = matmul(g, in, width);
    return width == 1 ? scale(g, value, 1 / sqrtf((float)width_of(g, in))) : value;
}

static int norm(struct generator *g, int in, int group_size)
{
    struct op op = {OP_NORM, in, .attributes.group_size = group_size};
    op.attributes.norm = one_in(g, 2) ? NORM_RMS : below(g, N_NORM_KINDS);
    op.attributes.epsilon = between(g, 0.05F, 0.5F);
    op.weight = one_in(g, 5) ? NULL : random_model_tensor(g->model, "", 1, group_size);
    op.attributes.weight_offset = op.weight && one_in(g, 2) ? 1 : 0;
    op.bias = maybe_vector(g, 5, group_size);
    return add(g, 1.2F, op);
}

static int activation(struct generator *g, int in)
{
    enum activation kind = one_in(g, 2) ? ACTIVATION_SILU : below(g, N_ACTIVATIONS);
    float size = g->sizes[in] * (kind == ACTIVATION_RELU_SQUARED ? 2 * g->sizes[in] : 1);
    return ADD(g, MAX(size, 0.5F), OP_ACTIVATION, .in = in, .attributes.activation = kind);
}

static int binary(struct generator *g, enum op_kind kind, int a, int b)
{
    float size = kind == OP_ADD ? hypotf(g->sizes[a], g->sizes[b]) : 2 * g->sizes[a] * g->sizes[b];
    return one_in(g, 2) ? ADD(g, size, kind, .in = a, .in2 = b)
                        : ADD(g, size, kind, .in = b, .in2 = a);
}

/* `head_dim` is even. */
static int rope(struct generator *g, int in, int head_dim)
{
    int index = below(g, g->program->n_ropes + 1);
    if (index == g->program->n_ropes || g->program->ropes[index].dim > head_dim) {
        struct rope_table table = {one_in(g, 2) ? head_dim : 2 + 2 * below(g, head_dim / 2),
                                   .gain = between(g, 0.8F, 1.2F)};
        for (int i = 0; i < table.dim / 2; i++)
            table.frequencies[i] = one_in(g, 8) ? 1e-5F : between(g, 0, 1);
        index = program_add_rope(g->program, &table);
    }
    return ADD(g, g->sizes[in], OP_ROPE, .in = in,
               .attributes = {.group_size = head_dim, .rope = index});
}

static int position_scale(struct generator *g, int in)
{
    struct op_attributes attributes = {.factor = between(g, 0.1F, 0.3F)};
    attributes.period = 1 + below(g, 8);
    return ADD(g, g->sizes[in] * 1.3F, OP_POSITION_SCALE, .in = in, .attributes = attributes);
}

static void add_view(struct generator *g, int in)
{
    struct op_attributes a = {.group_size = random_divisor(g, width_of(g, in))};
    a.first_column = below(g, a.group_size);
    a.n_columns = 1 + below(g, a.group_size - a.first_column);
    ADD(g, g->sizes[in], OP_VIEW, .in = in, .attributes = a);
}

static void add_embedding(struct generator *g)
{
    int width = random_width(g);
    int value = ADD(g, 1.2F / sqrtf((float)width), OP_EMBED,
                    .weight = random_model_tensor(g->model, "", N_VOCAB, width));
    scale(g, value, sqrtf((float)width));
}

/* Queries, keys or values. */
static int heads(struct generator *g, int in, int n_heads, int head_dim, int odds)
{
    int width = n_heads * head_dim;
    int x = one_in(g, 6) ? pick(g, width) : matmul(g, in, width);
    if (one_in(g, odds))
        x = norm(g, x, one_in(g, 5) ? width : head_dim);
    if (one_in(g, odds))
        x = rope(g, x, one_in(g, 5) ? 2 : head_dim);
    return one_in(g, 2 * odds) ? position_scale(g, x) : x;
}

/* Over a new layer, or an earlier one's keys and values. */
static void add_attention(struct generator *g)
{
    static const struct layer_shape shapes[] = {
        {2, 2, 12, 0}, {4, 2, 6, 0}, {6, 1, 6, 0}, {1, 1, 70, 0}};
    bool is_new = g->program->n_layers == 0 || !one_in(g, 4);
    int layer = is_new ? program_add_layer(g->program, shapes[below(g, ARRAY_SIZE(shapes))])
                       : below(g, g->program->n_layers);
    if (is_new && one_in(g, 2))
        g->program->layers[layer].window = g->window;
    struct layer_shape s = g->program->layers[layer];
    int in = pick(g, 0), queries = heads(g, in, s.n_heads, s.head_dim, 2);
    if (is_new) {
        int keys = heads(g, in, s.n_kv_heads, s.head_dim, 2);
        int values = one_in(g, 8) ? keys : heads(g, in, s.n_kv_heads, s.head_dim, 6);
        ADD(g, 0, OP_KV_STORE, .in = keys, .in2 = values, .attributes.layer = layer);
    }
    float factor = between(g, 0.5F, 1.5F) / sqrtf((float)s.head_dim) / MAX(g->sizes[queries], 1);
    ADD(g, 1.5F, OP_ATTENTION, .in = queries, .weight = maybe_vector(g, 3, s.n_heads),
        .attributes = {.factor = factor, .layer = layer});
}

static int convolution(struct generator *g, int in)
{
    int width = width_of(g, in), n_taps = 2 + below(g, CONV_TAPS_MAX - 1);
    const struct tensor *taps = random_model_tensor(g->model, "taps", width, n_taps);
    int x = ADD(g, g->sizes[in] * 1.2F + 0.2F, OP_CONV, .in = in, .weight = taps,
                .bias = maybe_vector(g, 2, width));
    return one_in(g, 3) ? x : activation(g, x);
}

static void add_delta_rule(struct generator *g)
{
    static const struct delta_shape shapes[] = {
        {1, 1, 8, .value_dim = 8}, {2, 4, 4, .value_dim = 5}, {1, 2, 4, .value_dim = 14}};
    struct op op = {OP_DELTA, .attributes.delta = shapes[below(g, ARRAY_SIZE(shapes))]};
    struct delta_shape *s = &op.attributes.delta;
    s->tiles_heads = one_in(g, 2);
    s->has_log_rates = one_in(g, 2);
    op.attributes.epsilon = between(g, 0.05F, 0.5F);
    op.attributes.factor = between(g, 0.5F, 2);
    op.weight = random_model_tensor(g->model, s->has_log_rates ? "log_rates" : "rates", 1,
                                    s->n_value_heads);
    op.bias = random_model_tensor(g->model, "", 1, s->n_value_heads);
    op.in = pick(g, delta_in_width(s));
    op.in = one_in(g, 2) ? convolution(g, op.in) : op.in;
    op.in2 = matmul(g, pick(g, 0), s->n_value_heads);
    op.in3 = pick(g, s->n_value_heads);
    add(g, g->sizes[op.in], op);
}

static void add_gated_mlp(struct generator *g)
{
    int in = pick(g, 0), width = random_width(g);
    int gate = activation(g, matmul(g, in, width));
    binary(g, OP_MUL, gate, matmul(g, one_in(g, 5) ? pick(g, 0) : in, width));
}

static void add_experts(struct generator *g)
{
    int in = pick(g, random_width(g)), n_experts = 2 + below(g, 8),
        n_active = 1 + below(g, MIN(n_experts, 4));
    int logits = ADD(g, 0.5F, OP_EMBED, .weight = random_model_router(g->model, n_experts),
                     .attributes.keeps_format = true);
    if (g->per_output)
        logits = ADD(g, 0.5F, OP_SELECT, .in = logits);
    struct op route = {OP_ROUTE, logits, .weight = maybe_vector(g, 3, n_experts)};
    route.attributes = (struct op_attributes){.n_active = n_active, .renormalises = !one_in(g, 3)};

    struct op op = {OP_EXPERTS, in, add(g, 1, route), .attributes.n_active = n_active};
    op.experts = random_model_experts(g->model, n_experts, width_of(g, in), random_width(g));
    op.attributes.activation = one_in(g, 2) ? ACTIVATION_SILU : ACTIVATION_GELU_TANH;
    if (one_in(g, 3)) {
        op.attributes.cap = between(g, 0.3F, 1);
        op.attributes.factor = between(g, 1, 2);
    }
    /* Transposed weights are sized by their outputs, and so may magnify their input. */
    float gain = op.experts->transposed ? 4 : 2;
    add(g, gain * g->sizes[in] * MAX(g->sizes[in], 1) + 0.2F, op);
}

static void add_scaled_rows(struct generator *g)
{
    int in = pick(g, 0), factors = pick(g, 1);
    ADD(g, 2 * g->sizes[in] * g->sizes[factors], OP_SCALE_ROWS, .in = in, .in2 = factors);
}

static void add_residual(struct generator *g)
{
    int residual = pick(g, 0), width = width_of(g, residual);
    for (int n = 1 + one_in(g, 3); n > 0 && width > 1; n--) {
        int branch = matmul(g, pick(g, 0), width);
        residual = binary(g, OP_ADD, residual, one_in(g, 4) ? scale(g, branch, 0.6F) : branch);
    }
    if (one_in(g, 2))
        norm(g, residual, random_divisor(g, width));
}

static void add_lone_operation(struct generator *g)
{
    int in = pick(g, 0), width = width_of(g, in);
    enum op_kind kind = below(g, OP_ROPE + 1);
    if (kind == OP_EMBED)
        add_embedding(g);
    else if (kind == OP_NORM)
        norm(g, in, random_divisor(g, width));
    else if (kind == OP_ADD || kind == OP_MUL)
        binary(g, kind, in, pick(g, width));
    else if (kind == OP_SCALE)
        scale(g, in, between(g, -1.5F, 1.5F));
    else if (kind == OP_ACTIVATION)
        activation(g, in);
    else if (kind == OP_SOFTCAP)
        ADD(g, g->sizes[in], OP_SOFTCAP, .in = in, .attributes.cap = between(g, 0.5F, 2));
    else if (kind == OP_VIEW)
        add_view(g, in);
    else if (kind == OP_POSITION_SCALE && !g->per_output)
        position_scale(g, in);
    else if (kind == OP_ROPE && !g->per_output && width % 2 == 0)
        rope(g, in, 2 * random_divisor(g, width / 2));
    else
        matmul(g, in, random_width(g));
}

static void add_something(struct generator *g)
{
    int choice = below(g, 11);
    if (one_in(g, 14))
        add_experts(g);
    if (one_in(g, 24))
        add_scaled_rows(g);
    if (!g->per_output && one_in(g, 24))
        convolution(g, pick(g, 0));
    if (!g->per_output && one_in(g, 24))
        add_delta_rule(g);
    if (choice == 0 && !g->per_output)
        add_attention(g);
    else if (choice == 1 || choice == 10)
        add_gated_mlp(g);
    else if (choice <= 3)
        add_residual(g);
    else
        add_lone_operation(g);
}

/* Projects each value that nothing reads yet, and samples from the sum. */
static void add_logits(struct generator *g)
{
    int logits = -1;
    for (int value = 0, end = g->program->n_ops; value < end; value++) {
        if (g->is_read[value] || width_of(g, value) == 0)
            continue;
        int x = value;
        if (g->sizes[x] > SIZE_MAX_OF_INPUT / 2)
            x = scale(g, x, 1 / g->sizes[x]);
        if (!g->program->ops[x].per_output)
            x = ADD(g, g->sizes[x], OP_SELECT, .in = x);
        x = matmul(g, x, N_VOCAB);
        logits = logits < 0 ? x : binary(g, OP_ADD, logits, x);
    }
    if (one_in(g, 3))
        logits = matmul(g, logits, N_VOCAB);
    ADD(g, 0, OP_SAMPLE, .in = logits);
}

void random_program_init(struct random_model *model, uint64_t seed, int format)
{
    *model = (struct random_model){.random = seed << 32, .format = format};
    model->program.vocab_size = N_VOCAB - 2;
    struct generator g = {model, .program = &model->program};
    g.window = 1 + below(&g, one_in(&g, 2) ? 4 : LENGTH);
    add_embedding(&g);
    for (int n = below(&g, 6); n > 0; n--)
        add_something(&g);
    add_attention(&g);
    for (int n = below(&g, 8); n > 0; n--)
        add_something(&g);
    g.per_output = true;
    for (int n = below(&g, 4); n > 0; n--)
        add_something(&g);
    add_logits(&g);

    struct error error;
    if (program_check(&model->program, &error) < 0)
        fail_msg("seed %d: %s", (int)seed, error.message);
    random_model_make_sequences(model, LENGTH);
    for (int s = 1; s < N_SEQS; s++)
        model->lengths[s] = s;
}

float results_distance(const struct random_model *model, results a, results b)
{
    float distance = 0;
    for (int s = 0; s < N_SEQS; s++) {
        for (int i = 0; i < model->lengths[s]; i++) {
            float difference = fabsf(a[s][i].logprob - b[s][i].logprob);
            bool is_finite = a[s][i].token >= 0 && b[s][i].token >= 0 && !isnan(difference);
            distance = is_finite ? MAX(distance, difference) : INFINITY;
        }
    }
    return distance;
}
