#include "tests/support/random_model.h"

#include "common/base/alloc.h"
#include "libkv/selftest/one_table.h"
#include "libkv/selftest/random_block.h"
#include "libkv/selftest/transformer.h"

static void *random_floats(struct random_model *model, enum format format, int n_rows,
                           int n_columns, const char *name)
{
    char *data = xcalloc((size_t)n_rows * n_columns, format_size(format));
    for (int i = 0; i < n_rows * n_columns; i++) {
        float value =
            random_signed(&model->random) * (n_rows > 1 ? 2 / sqrtf((float)n_columns) : 1);
        if (strstr(name, "rates"))
            value = strstr(name, "log_rates") ? 2 * value - 2 : -fabsf(value) / 2;
        if (strstr(name, "embed") && i / n_columns == N_VOCAB - 1)
            value = NAN;
        uint16_t half = format == FORMAT_F16 ? f16_from_f32(value) : f32_to_bits(value) >> 16;
        memcpy(data + i * format_size(format), format == FORMAT_F32 ? (void *)&value : &half,
               format_size(format));
    }
    return data;
}

/* Random codes, with scales and mins that centre the values and size them as random_floats(). */
static void *random_blocks(struct random_model *model, enum format format, int n_rows,
                           int n_columns, const char *name)
{
    struct block_shape shape = format_shape(format);
    size_t row_bytes = format_row_bytes(format, n_columns);
    uint8_t *data = xcalloc(n_rows, row_bytes);
    for (size_t at = 0; at < n_rows * row_bytes; at += shape.block_bytes) {
        for (int i = 0; i < shape.block_bytes; i++)
            data[at + i] = (uint8_t)random_below(&model->random, 256);
        float radius = (1.5F + random_signed(&model->random) / 2) / sqrtf((float)n_columns);
        random_block_scale(format, data + at,
                           strstr(name, "embed") && at / row_bytes == N_VOCAB - 1 ? NAN : radius);
    }
    return data;
}

static enum format choose_format(struct random_model *model, bool is_matrix)
{
    if (model->format == ANY_QUANTISED && is_matrix)
        return FORMAT_Q8_0 + random_below(&model->random, N_FORMATS - FORMAT_Q8_0);
    if (model->format < 0 || (format_is_quantised(model->format) && !is_matrix))
        return random_below(&model->random, FORMAT_Q8_0);
    return model->format;
}

static const struct tensor *make_tensor(struct random_model *model, enum format format, int n_rows,
                                        int n_columns, const char *name)
{
    if (strstr(name, "embed") && (format == FORMAT_MXFP4 || format == FORMAT_NVFP4))
        format = FORMAT_IQ4_NL; /* They have no NaN. */
    void *data = (format_is_quantised(format) ? random_blocks : random_floats)(
        model, format, n_rows, n_columns, name);
    assert_in_range(model->n_tensors, 0, ARRAY_SIZE(model->tensors) - 1);
    model->tensors[model->n_tensors] = random_block_tensor(data, format, n_rows, n_columns);
    return &model->tensors[model->n_tensors++];
}

const struct tensor *random_model_tensor(void *context, const char *name, int n_rows, int n_columns)
{
    bool is_matrix = n_rows > 1 && !strstr(name, "taps");
    return make_tensor(context, choose_format(context, is_matrix), n_rows, n_columns, name);
}

const struct experts *random_model_experts(struct random_model *model, int n_experts, int width,
                                           int hidden_width)
{
    assert_in_range(model->n_experts, 0, ARRAY_SIZE(model->experts) - 1);
    struct random_experts *made = &model->experts[model->n_experts++];
    struct experts *experts = &made->experts;
    uint64_t *random = &model->random;
    bool has_floats =
        model->format == ANY_FORMAT || (model->format >= 0 && !format_is_quantised(model->format));
    *experts = (struct experts){n_experts, width, hidden_width, .gate_up = random_below(random, 3)};
    experts->transposed = has_floats && random_below(random, 3) == 0;
    int n_matrices = n_experts <= N_SEPARATE_EXPERTS_MAX && random_below(random, 2) ? n_experts : 1;
    int n_fused = experts->gate_up == GATE_UP_APART ? 1 : 2;

    for (int i = 0; i < N_PROJECTIONS; i += i == PROJECTION_GATE ? n_fused : 1) {
        int n_out = i == PROJECTION_DOWN ? width : n_fused * hidden_width;
        int n_in = i == PROJECTION_DOWN ? hidden_width : width;
        enum format format = choose_format(model, true);
        for (int j = 0; j < n_matrices; j++)
            made->matrices[i][j] = make_tensor(
                model, format, n_experts / n_matrices * (experts->transposed ? n_in : n_out),
                experts->transposed ? n_out : n_in, "");
        experts->stored[i] = (struct expert_tensors){made->matrices[i], n_matrices, NULL};
        if (random_below(random, 3) == 0)
            experts->stored[i].biases =
                make_tensor(model, choose_format(model, false), n_experts, n_out, "");
    }
    return experts;
}

const struct tensor *random_model_router(struct random_model *model, int n_experts)
{
    /* A matmul may be tied to it. In any other format, CUDA would then leave f16 for bf16. */
    const struct tensor *table = make_tensor(model, FORMAT_F16, N_VOCAB, n_experts, "");
    for (int i = 0; i < N_VOCAB * n_experts; i++)
        ((uint16_t *)table->data)[i] =
            f16_from_f32(((float)random_below(&model->random, 7) - 3) / 4);
    return table;
}

void random_model_init(struct random_model *model, uint64_t seed, int format)
{
    static const int head_dims[] = {2, 10, 16, 34, 64, 80};
    *model = (struct random_model){.random = seed << 32, .format = format};
    uint64_t *random = &model->random;
    struct transformer_spec spec = {
        .n_layers = 2,
        .n_logits = N_VOCAB,
        .vocab_size = N_VOCAB - 2,
        .norm_epsilon = 1e-5F,
        .rope_gain = 1,
        .has_biases = seed % 2,
        .has_qk_norm = seed_has_qk_norm(seed),
        .make_tensor = random_model_tensor,
        .context = model,
    };
    spec.width = 5 + (int)random_below(random, 70);
    spec.mlp_width = 1 + (int)random_below(random, 100);
    spec.attention.n_kv_heads = 1 + (int)random_below(random, 2);
    spec.attention.n_heads =
        spec.attention.n_kv_heads * (seed == SEED_WIDE_GROUP ? 19 : 1 + (int)(seed * 3 % 7));
    spec.attention.head_dim = head_dims[seed % ARRAY_SIZE(head_dims)];
    model->program = transformer_build(&spec);
    random_model_make_sequences(model, LENGTH_MAX - (int)seed);
}

void random_model_init_hybrid(struct random_model *model, int shape, int format)
{
    /* The last has Qwen3.5's size of head. The others end inside a tile, a vector and a block. */
    static const struct {
        struct delta_shape heads;
        int n_taps;
    } shapes[N_HYBRID_SHAPES] = {
        {{2, 4, .key_dim = 12, .value_dim = 5}, 3},
        {{2, 6, .key_dim = 36, .value_dim = 37, .tiles_heads = true, .has_log_rates = true}, 2},
        {{1, 2, .key_dim = 128, .value_dim = 128, .has_log_rates = true}, 4},
    };
    *model = (struct random_model){.random = (uint64_t)shape << 32, .format = format};
    model->program = transformer_build(&(struct transformer_spec){
        .n_layers = 1,
        .width = 32,
        .mlp_width = 8,
        .n_logits = N_VOCAB,
        .vocab_size = N_VOCAB - 2,
        .attention = {1, 1, 10, 0},
        .delta = shapes[shape].heads,
        .n_taps = shapes[shape].n_taps,
        .norm_epsilon = 1e-2F,
        .has_biases = shape == 0,
        .make_tensor = random_model_tensor,
        .context = model,
    });
    random_model_make_sequences(model, HYBRID_LENGTH);
    for (int s = 1; s < N_SEQS; s++)
        model->lengths[s] = 5 * s;
}

void random_model_make_sequences(struct random_model *model, int first_length)
{
    uint64_t *random = &model->random;
    for (int s = 0; s < N_SEQS; s++) {
        model->lengths[s] = s ? 1 + (int)random_below(random, 50) : first_length;
        for (int i = 0; i < LENGTH_MAX; i++)
            model->tokens[s][i] = (int32_t)random_below(random, N_VOCAB - 1);
        for (int i = 0; i < SEQ_PAGES; i++)
            model->block_tables[s][i] = (SEQ_PAGES - 1 - i) * N_SEQS + s;
    }
}

void random_model_destroy(struct random_model *model)
{
    program_free(&model->program);
    for (int i = 0; i < model->n_tensors; i++)
        free((void *)model->tensors[i].data);
}

struct batch_seq random_model_seq(const struct random_model *model, int s, int first_row,
                                  int n_rows, int position)
{
    return (struct batch_seq){first_row,
                              n_rows,
                              position,
                              .block_tables = {model->block_tables[s]},
                              .state_in = position > 0 ? model->state_pages[s] : NULL,
                              .state_out = model->state_pages[s]};
}

void random_model_run_chunks(struct random_model *model, struct backend *backend, int chunk,
                             results out)
{
    int done[N_SEQS] = {0};
    for (;;) {
        int32_t tokens[N_SEQS * N_ROWS_MAX];
        struct batch_seq seqs[N_SEQS];
        struct batch_output outputs[ARRAY_SIZE(tokens)];
        struct sampled_token sampled[ARRAY_SIZE(tokens)], *places[ARRAY_SIZE(tokens)] = {0};
        struct batch batch = {tokens, seqs, outputs, .n_tokens = 0};
        for (int s = 0; s < N_SEQS; s++) {
            int n = 1 + (int)random_below(&model->random, chunk);
            if ((n = MIN(n, model->lengths[s] - done[s])) > 0)
                seqs[batch.n_seqs++] = random_model_seq(model, s, batch.n_tokens, n, done[s]);
            for (; n > 0; n--) {
                int row = batch.n_tokens++;
                tokens[row] = model->tokens[s][done[s]];
                places[row] = &out[s][done[s]++];
                outputs[batch.n_outputs++] = (struct batch_output){
                    .row = row, .sampling = {.repeat_penalty = 1, .logprobs = true}};
            }
        }
        if (batch.n_tokens == 0)
            return;
        struct error error;
        backend->class->submit(backend, &batch);
        assert_int_equal(backend->class->collect(backend, sampled, &error), 0);
        for (int row = 0; row < batch.n_outputs && places[row]; row++)
            *places[row] = sampled[row];
    }
}

struct backend *random_model_open(struct random_model *model, const struct backend_class *class,
                                  const char *isa, enum weights weights, int n_threads)
{
    struct backend_config config = {.weights = weights,
                                    .kv_type = model->kv_type,
                                    .isa = isa,
                                    .n_threads = n_threads,
                                    .max_tokens = N_SEQS * N_ROWS_MAX,
                                    .unfused = model->unfused,
                                    .max_seqs = N_SEQS,
                                    .max_outputs = N_SEQS * N_ROWS_MAX,
                                    .context = LENGTH_MAX,
                                    .n_pages = N_SEQS * SEQ_PAGES};
    model->layout = class->measure(&model->program, &config).layout;
    assert_in_range(model->layout.n_state_pages, 0, STATE_PAGES_MAX);
    for (int i = 0; i < model->layout.n_state_pages; i++)
        for (int s = 0; s < N_SEQS; s++)
            model->state_pages[s][i] = config.n_pages++;
    model->n_pages = config.n_pages += model->n_spare_pages;

    struct backend *backend = NULL;
    struct error error;
    assert_int_equal(one_table_open(class, &model->program, &config, &backend, &error), 0);
    return backend;
}

void random_model_run(struct random_model *model, const struct backend_class *class,
                      const char *isa, enum weights weights, int n_threads, int chunk, results out)
{
    CLEANUP(backend_closep)
    struct backend *backend = random_model_open(model, class, isa, weights, n_threads);
    memset(out, 0, sizeof(results));
    random_model_run_chunks(model, backend, chunk, out);
}
