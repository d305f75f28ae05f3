/*
 * The reference back end: scalar, unfused, on one thread, with sums in double precision.
 *
 * It is the specification of each operation, and other back ends are tested against it.
 */
#include "common/base/alloc.h"
#include "kernels/formats/kv.h"
#include "kernels/pages.h"
#include "kernels/ref/sample.h"

struct ref {
    struct host_backend host; /* A page is [token][layer][key, value][kv head]. */
    const struct program *program;
    struct backend_config config;
    const struct batch *batch;

    float **buffers;                  /* [buffer][row][width] */
    size_t *layer_offsets;            /* [layer + 1], within a token; the last is its size */
    float **centres;                  /* [layer] */
    float *weights, *inputs;          /* [widest]; [row][widest] */
    double *scores;                   /* [context] */
    struct ref_candidate *candidates; /* [n_choices] */
};

static int width_of(const struct ref *ref, int buffer)
{
    return ref->program->buffers[buffer].width;
}

static int rows_of(const struct ref *ref, int buffer)
{
    return ref->program->buffers[buffer].per_output ? ref->batch->n_outputs : ref->batch->n_tokens;
}

static float *row_of(const struct ref *ref, int buffer, int row)
{
    return ref->buffers[buffer] + (size_t)row * width_of(ref, buffer);
}

static const struct batch_seq *seq_of(const struct ref *ref, int row)
{
    const struct batch_seq *seq = ref->batch->seqs;
    while (row >= seq->first_row + seq->n_rows)
        seq++;
    return seq;
}

static int position_of(const struct ref *ref, int row)
{
    return seq_of(ref, row)->position + row - seq_of(ref, row)->first_row;
}

/* One of a position's heads in a layer: first come the keys, then the values. */
static uint8_t *cached(const struct ref *ref, const struct batch_seq *seq, int layer, int position,
                       int head)
{
    size_t token =
        (size_t)seq->pages[position / PAGE_TOKENS] * PAGE_TOKENS + position % PAGE_TOKENS;
    return ref->host.pages + token * ref->layer_offsets[ref->program->n_layers] +
           ref->layer_offsets[layer] +
           head * kv_head_bytes(ref->config.kv_type, ref->program->layers[layer].head_dim);
}

static enum format format_of(const struct ref *ref, const struct tensor *matrix)
{
    return program_matrix_format(ref->program, matrix, ref->config.weights);
}

static void read_matrix_row(const struct ref *ref, const struct tensor *matrix, int row, float *out)
{
    enum format format = format_of(ref, matrix);
    tensor_read_row(matrix, row, out);
    for (int i = 0; format != matrix->format && i < matrix->n_columns; i += Q8_BLOCK) {
        int n = MIN(Q8_BLOCK, matrix->n_columns - i);
        struct quant_block block;
        quant_encode(format, out + i, n, &block);
        quant_decode(format, &block, n, out + i);
    }
}

/* Quantised weights meet activations of eight bits, in blocks as long as their own. */
static void round_inputs(float *values, int n, int block)
{
    for (int start = 0; start < n; start += block) {
        int8_t codes[QUANT_BLOCK_MAX];
        int size = MIN(block, n - start);
        float scale = q8_quantise(values + start, size, codes);
        for (int i = 0; i < size; i++)
            values[start + i] = scale * (float)codes[i];
    }
}

static void embed(struct ref *ref, const struct op *op, int row)
{
    read_matrix_row(ref, op->weight, ref->batch->tokens[row], row_of(ref, op->out, row));
}

static void norm(struct ref *ref, const struct op *op, int row)
{
    int n = op->weight->n_columns;
    tensor_read_row(op->weight, 0, ref->weights);
    for (int start = 0; start < width_of(ref, op->in); start += n) {
        const float *in = row_of(ref, op->in, row) + start;
        float *out = row_of(ref, op->out, row) + start;
        double squares = 0;
        for (int i = 0; i < n; i++)
            squares += (double)in[i] * in[i];
        double rms = sqrt(squares / n + ref->program->norm_epsilon);
        for (int i = 0; i < n; i++)
            out[i] = (float)(in[i] / rms * ref->weights[i]);
    }
}

static void linear(struct ref *ref, const struct op *op)
{
    int n_rows = rows_of(ref, op->in), n = op->weight->n_columns;
    memcpy(ref->inputs, ref->buffers[op->in], (size_t)n_rows * n * sizeof(float));
    enum format format = format_of(ref, op->weight);
    for (int row = 0; format_is_quantised(format) && row < n_rows; row++)
        round_inputs(ref->inputs + (size_t)row * n, n, format_shape(format).block);

    for (int j = 0; n_rows > 0 && j < op->weight->n_rows; j++) {
        read_matrix_row(ref, op->weight, j, ref->weights);
        for (int row = 0; row < n_rows; row++) {
            float *out = row_of(ref, op->out, row) + j;
            double sum = op->accumulate ? *out : 0;
            for (int i = 0; i < n; i++)
                sum += (double)ref->weights[i] * ref->inputs[(size_t)row * n + i];
            *out = (float)sum;
        }
    }

    if (op->bias) {
        tensor_read_row(op->bias, 0, ref->weights);
        for (int row = 0; row < n_rows; row++)
            for (int j = 0; j < op->weight->n_rows; j++)
                row_of(ref, op->out, row)[j] += ref->weights[j];
    }
}

static void gate(struct ref *ref, const struct op *op, int row)
{
    const float *gates = row_of(ref, op->in, row), *values = row_of(ref, op->in2, row);
    for (int i = 0; i < width_of(ref, op->out); i++)
        row_of(ref, op->out, row)[i] = (float)(gates[i] / (1 + exp(-(double)gates[i])) * values[i]);
}

static void rope(struct ref *ref, const struct op *op, int row)
{
    int half = ref->program->rope_dim / 2;
    float table[PROGRAM_HEAD_DIM_MAX];
    program_rope_table(ref->program, position_of(ref, row), table);
    for (int head = 0; head < width_of(ref, op->in); head += 2 * half) {
        const float *in = row_of(ref, op->in, row) + head;
        float *out = row_of(ref, op->out, row) + head;
        for (int i = 0; i < half; i++) {
            double x = in[i], y = in[half + i], cosine = table[i], sine = table[half + i];
            out[i] = (float)(x * cosine - y * sine);
            out[half + i] = (float)(y * cosine + x * sine);
        }
    }
}

static void store(struct ref *ref, const struct op *op, int row)
{
    struct layer_shape shape = ref->program->layers[op->layer];
    const struct batch_seq *seq = seq_of(ref, row);
    enum kv_type type = ref->config.kv_type;
    int position = position_of(ref, row), dim = shape.head_dim;

    for (int head = 0; head < shape.n_kv_heads; head++) {
        kv_encode_key(type, row_of(ref, op->in, row) + head * dim,
                      ref->centres[op->layer] + head * dim, dim,
                      cached(ref, seq, op->layer, position, head));
        kv_encode(type, row_of(ref, op->in2, row) + head * dim, dim,
                  cached(ref, seq, op->layer, position, shape.n_kv_heads + head));
    }
}

static void attend(struct ref *ref, const struct op *op, int row)
{
    struct layer_shape shape = ref->program->layers[op->layer];
    const struct batch_seq *seq = seq_of(ref, row);
    enum kv_type type = ref->config.kv_type;
    int n_keys = position_of(ref, row) + 1, dim = shape.head_dim;

    for (int head = 0; head < shape.n_heads; head++) {
        int kv_head = head / (shape.n_heads / shape.n_kv_heads);
        float query[PROGRAM_HEAD_DIM_MAX], key[PROGRAM_HEAD_DIM_MAX], value[PROGRAM_HEAD_DIM_MAX];
        memcpy(query, row_of(ref, op->in, row) + head * dim, dim * sizeof *query);
        if (type != KV_F16)
            kv_rotate(query, dim);

        double peak = -INFINITY;
        for (int t = 0; t < n_keys; t++) {
            kv_decode(type, cached(ref, seq, op->layer, t, kv_head), dim, key);
            double dot = 0;
            for (int i = 0; i < dim; i++)
                dot += (double)query[i] * key[i];
            ref->scores[t] = dot / sqrt(dim);
            peak = fmax(peak, ref->scores[t]);
        }

        double total = 0, mix[PROGRAM_HEAD_DIM_MAX] = {0};
        for (int t = 0; t < n_keys; t++) {
            kv_decode(type, cached(ref, seq, op->layer, t, shape.n_kv_heads + kv_head), dim, value);
            double weight = exp(ref->scores[t] - peak);
            total += weight;
            for (int i = 0; i < dim; i++)
                mix[i] += weight * value[i];
        }
        for (int i = 0; i < dim; i++)
            row_of(ref, op->out, row)[head * dim + i] = (float)(mix[i] / total);
    }
}

static void select_row(struct ref *ref, const struct op *op, int row)
{
    memcpy(row_of(ref, op->out, row), row_of(ref, op->in, ref->batch->outputs[row].row),
           width_of(ref, op->in) * sizeof(float));
}

static void ref_submit(struct backend *backend, const struct batch *batch)
{
    CONTAINER_OF(backend, struct ref, host.backend)->batch = batch;
}

static int ref_collect(struct backend *backend, struct sampled_token *sampled, struct error *error)
{
    static void (*const by_row[])(struct ref *, const struct op *, int) = {
        [OP_EMBED] = embed, [OP_NORM] = norm,     [OP_GATE] = gate,         [OP_ROPE] = rope,
        [OP_STORE] = store, [OP_ATTEND] = attend, [OP_SELECT] = select_row,
    };
    struct ref *ref = CONTAINER_OF(backend, struct ref, host.backend);
    const struct program *program = ref->program;

    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op->kind == OP_LINEAR) {
            linear(ref, op);
            continue;
        }
        for (int row = 0; row < rows_of(ref, op->out ? op->out : op->in); row++) {
            if (op->kind == OP_SAMPLE)
                sampled[row] =
                    ref_sample(&ref->batch->outputs[row], row_of(ref, op->in, row),
                               width_of(ref, op->in), program->vocab_size, ref->candidates);
            else
                by_row[op->kind](ref, op, row);
        }
    }
    return 0;
}

static size_t token_bytes(struct layer_shape shape, enum kv_type type)
{
    return (size_t)2 * shape.n_kv_heads * kv_head_bytes(type, shape.head_dim);
}

static struct backend_needs ref_measure(const struct program *program,
                                        const struct backend_config *config)
{
    struct backend_needs needs = {0}; /* The weights stay in their files. */
    for (int i = 0; i < program->n_layers; i++)
        needs.page_bytes += PAGE_TOKENS * token_bytes(program->layers[i], config->kv_type);
    return needs;
}

static void ref_close(struct backend *backend)
{
    struct ref *ref = CONTAINER_OF(backend, struct ref, host.backend);
    for (int i = 0; i < ref->program->n_buffers; i++)
        free(ref->buffers[i]);
    for (int i = 0; i < ref->program->n_layers; i++)
        free(ref->centres[i]);
    pages_unmap(&ref->host);
    free(ref->buffers);
    free(ref->layer_offsets);
    free(ref->centres);
    free(ref->weights);
    free(ref->inputs);
    free(ref->scores);
    free(ref->candidates);
    free(ref);
}

static int ref_open(const struct program *program, const struct backend_config *config,
                    struct backend **out, struct error *error)
{
    struct host_backend host = {.backend = {&backend_ref}};
    int r = pages_map(&host, config->n_pages, ref_measure(program, config).page_bytes, error);
    if (r < 0)
        return r;

    struct ref *ref = xmalloc(sizeof *ref);
    *ref = (struct ref){
        .host = host,
        .program = program,
        .config = *config,
        .buffers = xcalloc(program->n_buffers, sizeof(float *)),
        .layer_offsets = xcalloc(program->n_layers + 1, sizeof(size_t)),
        .centres = xcalloc(program->n_layers, sizeof(float *)),
        .scores = xcalloc(config->context, sizeof(double)),
        .candidates = xcalloc(program->vocab_size, sizeof(struct ref_candidate)),
    };
    size_t widest = 0, largest = 0;
    for (int i = 0; i < program->n_buffers; i++) {
        struct buffer buffer = program->buffers[i];
        size_t size =
            (size_t)buffer.width * (buffer.per_output ? config->max_outputs : config->max_tokens);
        ref->buffers[i] = xcalloc(size, sizeof(float));
        widest = MAX(widest, (size_t)buffer.width);
        largest = MAX(largest, size);
    }
    ref->weights = xcalloc(widest, sizeof(float));
    ref->inputs = xcalloc(largest, sizeof(float));
    for (int i = 0; i < program->n_layers; i++) {
        ref->layer_offsets[i + 1] =
            ref->layer_offsets[i] + token_bytes(program->layers[i], config->kv_type);
        ref->centres[i] = kv_key_centre(program, i);
    }
    *out = &ref->host.backend;
    return 0;
}

static int ref_probe(const struct backend_config *config, const char **isa, struct error *error)
{
    *isa = "scalar";
    return 0;
}

const struct backend_class backend_ref = {
    .name = "ref",
    .probe = ref_probe,
    .measure = ref_measure,
    .open = ref_open,
    .close = ref_close,
    .submit = ref_submit,
    .collect = ref_collect,
    .copy_page = pages_copy,
    .read_page = pages_read,
    .write_page = pages_write,
    .release_page = pages_release,
};
