#include "kernels/cuda/plan_memory.h"

#include "common/base/alloc.h"

enum { ALIGNMENT = 256, STAGING_MAX = 32 << 20 };

/*
 * f16 only if every matmul's weights are, since bf16 has the range for any model's activations.
 * Routers do not count, as a GGUF file holds them in f32 whatever its other matrices are.
 */
static bool matrices_are_f16(const struct program *program)
{
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op->kind == OP_MATMUL && !op->attributes.keeps_format &&
            op->weight->format != FORMAT_F16)
            return false;
        for (int i = 0; op->kind == OP_EXPERTS && i < N_PROJECTIONS; i++)
            if (experts_shape(op->experts, i).format != FORMAT_F16)
                return false;
    }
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
            m->values[op_input(op, i)].n_reads[memory_input_form(m, op)]++;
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
    struct tensor tensor = placement.experts
                               ? experts_shape(placement.experts, placement.projection)
                               : *placement.tensor;
    if (placement.experts && placement.is_vector)
        tensor = (struct tensor){.n_rows = 1, .n_columns = tensor.n_rows}; /* an expert's bias */
    size_t panel_bytes = sizeof(float) * PANEL_ROWS * ROUND_UP(tensor.n_columns, SLICE_COLUMNS);
    size_t bytes = MIN(DIV_UP(tensor.n_rows, PANEL_ROWS) * panel_bytes, STAGING_MAX);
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

static enum format device_format(const struct plan_memory *m, enum format format)
{
    return format_is_quantised(format) ? format : m->f16 ? FORMAT_F16 : FORMAT_BF16;
}

static enum format format_of(const struct plan_memory *m, const struct op *op)
{
    return device_format(m, op_matrix_format(op, m->config->weights));
}

bool memory_can_stack(const struct plan_memory *m, const struct op *upper, const struct op *lower)
{
    enum format format = format_of(m, upper);
    return format == format_of(m, lower) &&
           (!format_is_quantised(format) || upper->weight->n_rows % PANEL_ROWS == 0);
}

struct device_matrix memory_place_matrices(struct plan_memory *m, const struct op *const *ops,
                                           int n)
{
    struct device_matrix matrix = {.format = format_of(m, ops[0])};
    matrix.stride = layout_stride(matrix.format, ops[0]->weight->n_columns);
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

enum format memory_projection_format(const struct plan_memory *m, const struct op *op,
                                     enum projection projection)
{
    return device_format(m, op_projection_format(op, projection, m->config->weights));
}

struct device_matrix memory_place_experts(struct plan_memory *m, const struct op *op,
                                          enum projection projection)
{
    struct tensor shape = experts_shape(op->experts, projection);
    struct device_matrix matrix = {.format = memory_projection_format(m, op, projection),
                                   .n_rows = shape.n_rows};
    matrix.stride = layout_stride(matrix.format, shape.n_columns);
    matrix.expert_bytes = layout_bytes(matrix, matrix.n_rows);
    matrix.data = carve_weights(m, op->experts->n_experts * matrix.expert_bytes);
    place(m,
          (struct placement){.matrix = matrix, .experts = op->experts, .projection = projection});
    return matrix;
}

const float *memory_place_expert_biases(struct plan_memory *m, const struct op *op,
                                        enum projection projection)
{
    const struct experts *experts = op->experts;
    if (!experts_have_bias(experts, projection))
        return NULL;
    float *biases = carve_weights(m, sizeof(float) * experts->n_experts *
                                         experts_shape(experts, projection).n_rows);
    place(m,
          (struct placement){
              .is_vector = true, .vector = biases, .experts = experts, .projection = projection});
    return biases;
}

/* Values. */

static struct device_value *value_of(const struct plan_memory *m, const struct op *op)
{
    return &m->values[op - m->program->ops];
}

enum value_form memory_form_for(enum format format)
{
    int block = format_shape(format).block;
    return block == 1 ? FORM_HALVES : block == Q8_BLOCK ? FORM_Q8_1 : FORM_Q8_K;
}

enum value_form memory_input_form(const struct plan_memory *m, const struct op *op)
{
    return op->kind == OP_MATMUL ? memory_form_for(format_of(m, op)) : FORM_FLOATS;
}

size_t memory_form_bytes(enum value_form form, int width, size_t n_rows)
{
    if (form == FORM_FLOATS)
        return n_rows * width * sizeof(float);
    if (form == FORM_HALVES)
        return n_rows * ROUND_UP(width, SLICE_COLUMNS) * sizeof(uint16_t);
    return layout_input_bytes(form == FORM_Q8_1 ? Q8_BLOCK : QUANT_BLOCK_MAX,
                              DIV_UP(width, SEGMENT_COLUMNS), n_rows);
}

void memory_add_form(const struct plan_memory *m, enum value_form form, void *data, int width,
                     struct destination *rows)
{
    if (form == FORM_FLOATS)
        rows->floats = (struct float_rows){data, NULL, width};
    else if (form == FORM_HALVES)
        rows->halves = (struct half_rows){data, ROUND_UP(width, SLICE_COLUMNS), m->f16};
    else
        *(form == FORM_Q8_1 ? &rows->q8_1 : &rows->q8_k) =
            (struct int8_rows){data, DIV_UP(width, SEGMENT_COLUMNS)};
}

/* Only values of one width share a buffer, so the zeros that pad its rows are never overwritten. */
static int take_buffer(struct plan_memory *m, enum value_form form, struct buffer wanted)
{
    struct buffer_pool *pool = &m->pools[form];
    int n_before = pool->n_buffers;
    int buffer = buffer_pool_take(pool, wanted.width, wanted.per_output, wanted.n_reads_left);
    if (buffer == n_before)
        m->buffers[form][buffer] =
            memory_scratch(m, memory_form_bytes(form, wanted.width,
                                                backend_max_rows(m->config, wanted.per_output)));
    return buffer;
}

/* Takes a buffer for each form in the bit set `forms`, and adds it to the value's rows. */
static struct destination take_forms(struct plan_memory *m, const struct op *op, unsigned forms)
{
    struct device_value *value = value_of(m, op);
    struct destination *rows = &value->rows;
    for (enum value_form form = 0; form < N_FORMS; form++) {
        if (!(forms >> form & 1) || value->n_reads[form] == 0)
            continue;
        value->buffers[form] =
            take_buffer(m, form, (struct buffer){op->width, op->per_output, value->n_reads[form]});
        memory_add_form(m, form, m->buffers[form][value->buffers[form]], op->width, rows);
    }
    return *rows;
}

/* Leaves the forms from `first` on to a conversion, which reads the f32 form once. */
static void leave_missing(struct device_value *value, enum value_form first)
{
    for (enum value_form form = first; form < N_FORMS; form++)
        value->missing |= (unsigned)(value->n_reads[form] > 0) << form;
    value->n_reads[FORM_FLOATS] += value->missing != 0;
}

struct destination memory_take(struct plan_memory *m, const struct op *op)
{
    return take_forms(m, op, ~0U);
}

struct destination memory_take_unquantised(struct plan_memory *m, const struct op *op)
{
    leave_missing(value_of(m, op), FORM_Q8_1);
    return take_forms(m, op, ~value_of(m, op)->missing);
}

struct float_rows memory_take_for_matmuls(struct plan_memory *m, const struct op *const *ops, int n)
{
    struct buffer wanted = {.per_output = ops[0]->per_output};
    for (int i = 0; i < n; i++) {
        leave_missing(value_of(m, ops[i]), FORM_HALVES);
        wanted.width += ops[i]->width;
        wanted.n_reads_left += value_of(m, ops[i])->n_reads[FORM_FLOATS];
    }
    wanted.width = ROUND_UP(wanted.width, 8); /* for cuBLAS's fastest kernels */
    int buffer = take_buffer(m, FORM_FLOATS, wanted);
    float *data = m->buffers[FORM_FLOATS][buffer];

    for (int i = 0, column = 0; i < n; column += ops[i++]->width) {
        struct device_value *value = value_of(m, ops[i]);
        value->buffers[FORM_FLOATS] = buffer;
        value->rows.floats = (struct float_rows){
            data ? data + column : NULL, memory_place_vector(m, ops[i]->bias, 0), wanted.width};
    }
    return (struct float_rows){data, NULL, wanted.width};
}

bool memory_take_missing(struct plan_memory *m, const struct op *op, struct destination *out)
{
    unsigned missing = value_of(m, op)->missing;
    *out = take_forms(m, op, missing);
    out->floats = (struct float_rows){0};
    if (!(missing >> FORM_HALVES & 1))
        out->halves = (struct half_rows){0};
    return missing != 0;
}

static const struct destination *read_form(struct plan_memory *m, int value, enum value_form form)
{
    buffer_pool_read(&m->pools[form], m->values[value].buffers[form]);
    return &m->values[value].rows;
}

struct float_rows memory_read_floats(struct plan_memory *m, int value)
{
    return read_form(m, value, FORM_FLOATS)->floats;
}

void memory_choose_form(enum value_form form, const struct destination *rows,
                        struct matmul_args *args)
{
    if (form == FORM_HALVES)
        args->in = rows->halves;
    else
        args->int8_in = form == FORM_Q8_1 ? rows->q8_1 : rows->q8_k;
}

void memory_read_for_matmul(struct plan_memory *m, const struct op *op, struct matmul_args *args)
{
    enum value_form form = memory_input_form(m, op);
    memory_choose_form(form, read_form(m, op->in, form), args);
}
