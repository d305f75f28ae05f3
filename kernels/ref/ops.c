/* The specification of each operation: scalar code, with sums in double precision. */
#include "kernels/ref/ref.h"

static int n_rows_of(const struct ref *ref, const struct op *op)
{
    return op->per_output ? ref->batch->n_outputs : ref->batch->n_tokens;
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

/* The bytes of one head in the KV cache. Heads are numbered through the keys, then the values. */
static uint8_t *cached(const struct ref *ref, const struct batch_seq *seq, int layer, int position,
                       int head)
{
    struct layer_shape shape = ref->program->layers[layer];
    struct layer_place place = ref->places[layer];
    int32_t page = seq->block_tables[place.group][position / PAGE_TOKENS];
    int index = position % PAGE_TOKENS * 2 * shape.n_kv_heads + head;
    return ref->host.pages + page * ref->host.page_bytes + place.offset +
           index * kv_head_bytes(ref->config.kv_type, shape.head_dim);
}

/* A row of a matrix, with the rounding of any quantisation to `format` at load. */
static void read_matrix_row(const struct tensor *matrix, enum format format, int row, float *out)
{
    tensor_read_row(matrix, row, out);
    for (int i = 0; format != matrix->format && i < matrix->n_columns; i += Q8_BLOCK) {
        int n = MIN(Q8_BLOCK, matrix->n_columns - i);
        struct quant_block block;
        quant_encode(format, out + i, n, &block);
        quant_decode(format, &block, n, out + i);
    }
}

/* Quantised weights multiply 8-bit activations, in blocks as long as the weights' own. */
static void quantise_inputs(float *values, int n, int block)
{
    for (int start = 0; start < n; start += block) {
        int8_t codes[QUANT_BLOCK_MAX];
        int size = MIN(block, n - start);
        float scale = q8_quantise(values + start, size, codes);
        for (int i = 0; i < size; i++)
            values[start + i] = scale * (float)codes[i];
    }
}

void ref_multiply(struct ref *ref, const struct tensor *matrix, enum format format,
                  const float *bias, const float *in, int n_rows, float *out)
{
    int n = matrix->n_columns, width = matrix->n_rows;
    memcpy(ref->inputs, in, (size_t)n_rows * n * sizeof(float));
    for (int row = 0; format_is_quantised(format) && row < n_rows; row++)
        quantise_inputs(ref->inputs + (size_t)row * n, n, format_shape(format).block);

    for (int j = 0; n_rows > 0 && j < width; j++) {
        read_matrix_row(matrix, format, j, ref->weights);
        for (int row = 0; row < n_rows; row++) {
            double sum = 0;
            for (int i = 0; i < n; i++)
                sum += (double)ref->weights[i] * ref->inputs[(size_t)row * n + i];
            out[(size_t)row * width + j] = (float)(sum + (bias ? bias[j] : 0));
        }
    }
}

static void matmul(struct ref *ref, const struct op *op)
{
    if (op->bias)
        tensor_read_row(op->bias, 0, ref->biases);
    ref_multiply(ref, op->weight, op_matrix_format(op, ref->config.weights),
                 op->bias ? ref->biases : NULL, row_of(ref, op->in, 0), n_rows_of(ref, op),
                 out_row(ref, op, 0));
}

static void embed(struct ref *ref, const struct op *op, int row)
{
    read_matrix_row(op->weight, op_matrix_format(op, ref->config.weights), ref->batch->tokens[row],
                    out_row(ref, op, row));
}

static void norm(struct ref *ref, const struct op *op, int row)
{
    const struct op_attributes *a = &op->attributes;
    int n = a->group_size;
    if (op->weight)
        tensor_read_row(op->weight, 0, ref->weights);
    if (op->bias)
        tensor_read_row(op->bias, 0, ref->biases);

    for (int start = 0; start < op->width; start += n) {
        const float *in = row_of(ref, op->in, row) + start;
        double mean = 0, squares = 0;
        for (int i = 0; a->norm == NORM_LAYER && i < n; i++)
            mean += (double)in[i] / n;
        for (int i = 0; i < n; i++)
            squares += (in[i] - mean) * (in[i] - mean);
        double divisor = sqrt(squares / (a->norm == NORM_L2 ? 1 : n) + a->epsilon);
        for (int i = 0; i < n; i++) {
            double weight = op->weight ? (double)ref->weights[i] + a->weight_offset : 1;
            out_row(ref, op, row)[start + i] =
                (float)((in[i] - mean) / divisor * weight + (op->bias ? ref->biases[i] : 0));
        }
    }
}

double ref_activate(enum activation activation, double x)
{
    switch (activation) {
    case ACTIVATION_SILU:
        return x / (1 + exp(-x));
    case ACTIVATION_GELU:
        return x * (1 + erf(x / M_SQRT2)) / 2;
    case ACTIVATION_GELU_TANH:
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case ACTIVATION_RELU:
        return x < 0 ? 0 : x;
    case ACTIVATION_RELU_SQUARED:
        return x < 0 ? 0 : x * x;
    case ACTIVATION_SIGMOID:
        break;
    }
    return 1 / (1 + exp(-x));
}

static double element(const struct ref *ref, const struct op *op, int row, int i)
{
    const struct op_attributes *a = &op->attributes;
    const float *in =
        row_of(ref, op->in, op->kind == OP_SELECT ? ref->batch->outputs[row].row : row);
    switch (op->kind) {
    case OP_ADD:
        return (double)in[i] + row_of(ref, op->in2, row)[i];
    case OP_MUL:
        return (double)in[i] * row_of(ref, op->in2, row)[i];
    case OP_SCALE_ROWS:
        return (double)in[i] * row_of(ref, op->in2, row)[0];
    case OP_SCALE:
        return (double)in[i] * a->factor;
    case OP_POSITION_SCALE:
        return (double)in[i] * op_position_factor(a->factor, a->period, position_of(ref, row));
    case OP_ACTIVATION:
        return ref_activate(a->activation, in[i]);
    case OP_SOFTCAP:
        return a->cap * tanh((double)in[i] / a->cap);
    case OP_VIEW:
        return in[op_viewed_column(a, i)];
    default:
        return in[i];
    }
}

static void elementwise(struct ref *ref, const struct op *op, int row)
{
    for (int i = 0; i < op->width; i++)
        out_row(ref, op, row)[i] = (float)element(ref, op, row, i);
}

static void rope(struct ref *ref, const struct op *op, int row)
{
    const struct rope_table *rope = &ref->program->ropes[op->attributes.rope];
    int half = rope->dim / 2;
    float table[KV_HEAD_DIM_MAX];
    rope_table_fill(rope, position_of(ref, row), table);
    memcpy(out_row(ref, op, row), row_of(ref, op->in, row), op->width * sizeof(float));
    for (int start = 0; start < op->width; start += op->attributes.group_size) {
        float *head = out_row(ref, op, row) + start;
        for (int i = 0; i < half; i++) {
            double x = head[i], y = head[half + i], cosine = table[i], sine = table[half + i];
            head[i] = (float)(x * cosine - y * sine);
            head[half + i] = (float)(y * cosine + x * sine);
        }
    }
}

static void kv_store(struct ref *ref, const struct op *op, int row)
{
    int layer = op->attributes.layer;
    struct layer_shape shape = ref->program->layers[layer];
    const struct batch_seq *seq = seq_of(ref, row);
    enum kv_type type = ref->config.kv_type;
    int position = position_of(ref, row), dim = shape.head_dim;

    for (int head = 0; head < shape.n_kv_heads; head++) {
        kv_encode_key(type, row_of(ref, op->in, row) + head * dim,
                      ref->key_centres[layer] + head * dim, dim,
                      cached(ref, seq, layer, position, head));
        kv_encode(type, row_of(ref, op->in2, row) + head * dim, dim,
                  cached(ref, seq, layer, position, shape.n_kv_heads + head));
    }
}

static void attention(struct ref *ref, const struct op *op, int row)
{
    int layer = op->attributes.layer;
    struct layer_shape shape = ref->program->layers[layer];
    const struct batch_seq *seq = seq_of(ref, row);
    enum kv_type type = ref->config.kv_type;
    int position = position_of(ref, row), dim = shape.head_dim;
    int first = window_start(shape.window, position);
    if (op->weight)
        tensor_read_row(op->weight, 0, ref->weights);

    for (int head = 0; head < shape.n_heads; head++) {
        int kv_head = head / (shape.n_heads / shape.n_kv_heads);
        float query[KV_HEAD_DIM_MAX], key[KV_HEAD_DIM_MAX], value[KV_HEAD_DIM_MAX];
        memcpy(query, row_of(ref, op->in, row) + head * dim, dim * sizeof *query);
        if (type != KV_F16)
            kv_rotate(query, dim);

        double sink = op->weight ? ref->weights[head] : -INFINITY, max = sink;
        for (int t = first; t <= position; t++) {
            kv_decode(type, cached(ref, seq, layer, t, kv_head), dim, key);
            double dot = 0;
            for (int i = 0; i < dim; i++)
                dot += (double)query[i] * key[i];
            ref->scores[t] = dot * op->attributes.factor;
            max = fmax(max, ref->scores[t]);
        }

        double total = exp(sink - max), sums[KV_HEAD_DIM_MAX] = {0};
        for (int t = first; t <= position; t++) {
            kv_decode(type, cached(ref, seq, layer, t, shape.n_kv_heads + kv_head), dim, value);
            double weight = exp(ref->scores[t] - max);
            total += weight;
            for (int i = 0; i < dim; i++)
                sums[i] += weight * value[i];
        }
        for (int i = 0; i < dim; i++)
            out_row(ref, op, row)[head * dim + i] = (float)(sums[i] / total);
    }
}

static void route(struct ref *ref, const struct op *op, int row)
{
    ref_route(ref, op, row_of(ref, op->in, row), out_row(ref, op, row));
}

static void experts(struct ref *ref, const struct op *op, int row)
{
    ref_experts(ref, op, row_of(ref, op->in, row), row_of(ref, op->in2, row),
                out_row(ref, op, row));
}

static void sample(struct ref *ref, const struct op *op, int row)
{
    ref->sampled[row] =
        ref_sample(&ref->batch->outputs[row], row_of(ref, op->in, row),
                   ref->program->ops[op->in].width, ref->program->vocab_size, ref->candidates);
}

void ref_run(struct ref *ref, const struct op *op)
{
    static void (*const by_row[N_OP_KINDS])(struct ref *, const struct op *, int) = {
        [OP_EMBED] = embed,
        [OP_NORM] = norm,
        [OP_ADD] = elementwise,
        [OP_MUL] = elementwise,
        [OP_SCALE] = elementwise,
        [OP_POSITION_SCALE] = elementwise,
        [OP_ACTIVATION] = elementwise,
        [OP_SOFTCAP] = elementwise,
        [OP_VIEW] = elementwise,
        [OP_ROPE] = rope,
        [OP_KV_STORE] = kv_store,
        [OP_ATTENTION] = attention,
        [OP_SCALE_ROWS] = elementwise,
        [OP_ROUTE] = route,
        [OP_EXPERTS] = experts,
        [OP_SELECT] = elementwise,
        [OP_SAMPLE] = sample,
    };
    if (op->kind == OP_MATMUL)
        matmul(ref, op);
    else if (op_has_state(op->kind))
        ref_run_recurrent(ref, op);
    else
        for (int row = 0; row < n_rows_of(ref, op); row++)
            by_row[op->kind](ref, op, row);
}
