#include "kernels/cuda/plan_memory.h"

#include "common/base/alloc.h"

enum { ALIGNMENT = 256, STAGING_MAX = 32 << 20 };

/* f16 only if every matmul's weights are, since bf16 has the range for any model's activations. */
static bool matrices_are_f16(const struct program *program)
{
    for (int i = 0; i < program->n_ops; i++)
        if (program->ops[i].kind == OP_MATMUL && program->ops[i].weight->format != FORMAT_F16)
            return false;
    return true;
}

void plan_memory_init(struct plan_memory *m, struct cuda_plan *plan, const struct program *program,
                      const struct backend_config *config, struct regions regions)
{
    *m = (struct plan_memory){
        .plan = plan,
        .program = program,
        .config = config,
        .regions = regions,
        .f16 = config->weights == WEIGHTS_NATIVE && matrices_are_f16(program),
        .values = xcalloc(program->n_ops, sizeof *m->values),
    };
    for (int form = 0; form < N_FORMS; form++)
        m->buffers[form] = xcalloc(program->n_ops, sizeof *m->buffers[form]);
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++)
        for (int i = 0; i < op_n_inputs(op->kind); i++)
            m->values[op_input(op, i)].n_reads[op->kind == OP_MATMUL ? FORM_HALVES : FORM_FLOATS]++;
}

void plan_memory_destroy(struct plan_memory *m)
{
    for (int form = 0; form < N_FORMS; form++) {
        buffer_pool_free(&m->pools[form]);
        free(m->buffers[form]);
    }
    free(m->values);
}

static void *carve(char *region, size_t *used, size_t size)
{
    void *memory = region ? region + *used : NULL;
    *used += ROUND_UP(size, (size_t)ALIGNMENT);
    return memory;
}

void *memory_scratch(struct plan_memory *m, size_t size)
{
    return carve(m->regions.scratch, &m->plan->scratch_bytes, size);
}

/* Weights. */

static void *carve_weights(struct plan_memory *m, size_t size)
{
    return carve(m->regions.weights, &m->plan->weight_bytes, size);
}

static void place(struct plan_memory *m, struct placement placement)
{
    const struct tensor *tensor = placement.tensor;
    size_t panel_bytes = sizeof(float) * TILE_ROWS * ROUND_UP(tensor->n_columns, COLUMN_UNIT);
    size_t bytes = MIN(DIV_UP(tensor->n_rows, TILE_ROWS) * panel_bytes, STAGING_MAX);
    m->plan->staging_bytes = MAX(m->plan->staging_bytes, MAX(bytes, panel_bytes));
    m->plan->placements[m->plan->n_placements++] = placement;
}

const float *memory_place_vector(struct plan_memory *m, const struct tensor *tensor, float offset)
{
    if (!tensor)
        return NULL;
    float *vector = carve_weights(m, tensor->n_columns * sizeof(float));
    place(m, (struct placement){tensor, .is_vector = true, .vector = vector, .offset = offset});
    return vector;
}

const float *memory_place_constants(struct plan_memory *m, float *values, int n)
{
    struct tensor *tensor = &m->plan->constants[m->plan->n_constants++];
    *tensor = (struct tensor){values, FORMAT_F32, .n_rows = 1, .n_columns = n};
    return memory_place_vector(m, tensor, 0);
}

static enum format format_of(const struct plan_memory *m, const struct op *op)
{
    enum format format = op_matrix_format(op, m->config->weights);
    return format_is_quantised(format) ? format : m->f16 ? FORMAT_F16 : FORMAT_BF16;
}

bool memory_can_stack(const struct plan_memory *m, const struct op *upper, const struct op *lower)
{
    enum format format = format_of(m, upper);
    return format == format_of(m, lower) &&
           (!format_is_quantised(format) || upper->weight->n_rows % TILE_ROWS == 0);
}

struct device_matrix memory_place_matrices(struct plan_memory *m, const struct op *const *ops,
                                           int n)
{
    struct device_matrix matrix = {.format = format_of(m, ops[0]),
                                   .stride = ROUND_UP(ops[0]->weight->n_columns, COLUMN_UNIT)};
    /* Tied embeddings are held once. */
    for (int i = 0; n == 1 && i < m->plan->n_placements; i++) {
        const struct placement *it = &m->plan->placements[i];
        if (it->tensor == ops[0]->weight && !it->is_vector && it->matrix.format == matrix.format)
            return it->matrix;
    }
    for (int i = 0; i < n; i++)
        matrix.n_rows += ops[i]->weight->n_rows;
    matrix.data = carve_weights(m, layout_bytes(matrix, matrix.n_rows));
    for (int i = 0, row = 0; i < n; row += ops[i++]->weight->n_rows)
        place(m, (struct placement){ops[i]->weight,
                                    .matrix = layout_rows(matrix, row, ops[i]->weight->n_rows)});
    return matrix;
}

/* Values. */

static struct device_value *value_of(const struct plan_memory *m, const struct op *op)
{
    return &m->values[op - m->program->ops];
}

/* Only values of one width share a buffer, so the zeros that pad its rows are never overwritten. */
static int take_buffer(struct plan_memory *m, enum value_form form, struct buffer wanted,
                       size_t row_bytes)
{
    struct buffer_pool *pool = &m->pools[form];
    int n_before = pool->n_buffers;
    int buffer = buffer_pool_take(pool, wanted.width, wanted.per_output, wanted.n_reads_left);
    if (buffer == n_before)
        m->buffers[form][buffer] =
            memory_scratch(m, backend_max_rows(m->config, wanted.per_output) * row_bytes);
    return buffer;
}

struct half_rows memory_take_halves(struct plan_memory *m, const struct op *op)
{
    struct device_value *value = value_of(m, op);
    int stride = ROUND_UP(op->width, COLUMN_UNIT);
    struct buffer wanted = {op->width, op->per_output, value->n_reads[FORM_HALVES]};
    int buffer = take_buffer(m, FORM_HALVES, wanted, stride * sizeof(uint16_t));
    value->buffers[FORM_HALVES] = buffer;
    return value->rows.halves = (struct half_rows){m->buffers[FORM_HALVES][buffer], stride, m->f16};
}

struct destination memory_take(struct plan_memory *m, const struct op *op)
{
    struct device_value *value = value_of(m, op);
    if (value->n_reads[FORM_HALVES] > 0)
        memory_take_halves(m, op);
    if (value->n_reads[FORM_FLOATS] > 0) {
        struct buffer wanted = {op->width, op->per_output, value->n_reads[FORM_FLOATS]};
        int buffer = take_buffer(m, FORM_FLOATS, wanted, op->width * sizeof(float));
        value->buffers[FORM_FLOATS] = buffer;
        value->rows.floats = (struct float_rows){m->buffers[FORM_FLOATS][buffer], NULL, op->width};
    }
    return value->rows;
}

struct float_rows memory_take_for_matmuls(struct plan_memory *m, const struct op *const *ops, int n)
{
    struct buffer wanted = {.per_output = ops[0]->per_output};
    for (int i = 0; i < n; i++) {
        const int *n_reads = value_of(m, ops[i])->n_reads;
        wanted.width += ops[i]->width;
        wanted.n_reads_left += n_reads[FORM_FLOATS] + (n_reads[FORM_HALVES] > 0);
    }
    wanted.width = ROUND_UP(wanted.width, 8); /* for cuBLAS's fastest kernels */
    int buffer = take_buffer(m, FORM_FLOATS, wanted, wanted.width * sizeof(float));
    float *data = m->buffers[FORM_FLOATS][buffer];

    for (int i = 0, column = 0; i < n; column += ops[i++]->width) {
        struct device_value *value = value_of(m, ops[i]);
        value->buffers[FORM_FLOATS] = buffer;
        value->rows.floats = (struct float_rows){
            data ? data + column : NULL, memory_place_vector(m, ops[i]->bias, 0), wanted.width};
    }
    return (struct float_rows){data, NULL, wanted.width};
}

struct float_rows memory_read_floats(struct plan_memory *m, int value)
{
    buffer_pool_read(&m->pools[FORM_FLOATS], m->values[value].buffers[FORM_FLOATS]);
    return m->values[value].rows.floats;
}

struct half_rows memory_read_halves(struct plan_memory *m, int value)
{
    buffer_pool_read(&m->pools[FORM_HALVES], m->values[value].buffers[FORM_HALVES]);
    return m->values[value].rows.halves;
}
