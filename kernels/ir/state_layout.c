#include "kernels/ir/state_layout.h"

#include "common/base/alloc.h"
#include "kernels/ir/program.h"

/* Gives only the number and the size of the units. */
static struct op_state units_of(const struct op *op)
{
    if (op->kind == OP_CONV) {
        int n_blocks = conv_n_blocks(op->width), n_taps = op->weight->n_columns;
        return (struct op_state){
            {.n_units = n_blocks, .unit_size = (n_taps - 1) * CONV_BLOCK},
            {.n_units = DRAFT_LOG_ROWS * n_blocks, .unit_size = CONV_BLOCK},
        };
    }
    const struct delta_shape *s = &op->attributes.delta;
    return (struct op_state){
        {.n_units = s->n_value_heads * delta_n_tiles(s), .unit_size = s->key_dim * DELTA_TILE},
        {.n_units = DRAFT_LOG_ROWS * s->n_value_heads, .unit_size = s->key_dim + s->value_dim + 2},
    };
}

size_t state_unit_bytes(const struct program *program)
{
    int size = 0;
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op_has_state(op->kind)) {
            struct op_state units = units_of(op);
            size = MAX(size, MAX(units.state.unit_size, units.log.unit_size));
        }
    }
    return size * sizeof(float);
}

/* Places `array` after `previous`, which may be NULL. Returns the number of pages in use. */
static int append(struct paged_array *array, struct paged_array *previous, int page_size)
{
    array->page_size = page_size;
    array->ends_page = true;
    if (previous) {
        struct unit_place last = paged_array_place(previous, previous->n_units - 1);
        previous->ends_page = last.n_slack < array->unit_size;
        array->first_page = last.page;
        array->first_offset = last.offset + previous->unit_size;
    }
    return paged_array_place(array, array->n_units - 1).page + 1;
}

void state_layout_init(struct state_layout *layout, const struct program *program,
                       size_t page_bytes)
{
    *layout = (struct state_layout){.ops = xcalloc(program->n_ops, sizeof *layout->ops)};
    int page_size = (int)(page_bytes / sizeof(float));
    struct op_state *previous = NULL;
    for (int i = 0; i < program->n_ops; i++) {
        if (!op_has_state(program->ops[i].kind))
            continue;
        struct op_state *it = &layout->ops[i];
        *it = units_of(&program->ops[i]);
        layout->n_state_pages = append(&it->state, previous ? &previous->state : NULL, page_size);
        layout->n_log_pages = append(&it->log, previous ? &previous->log : NULL, page_size);
        previous = it;
    }
}

void state_layout_destroy(struct state_layout *layout)
{
    free(layout->ops);
    *layout = (struct state_layout){0};
}

int op_n_recurrent_constants(const struct op *op)
{
    if (op->kind == OP_DELTA)
        return 2 * op->attributes.delta.n_value_heads;
    return conv_n_blocks(op->width) * (op->weight->n_columns + 1) * CONV_BLOCK;
}

static void read_taps(const struct op *op, const float *biases, float *out)
{
    int n_taps = op->weight->n_columns;
    for (int channel = 0; channel < op->width; channel++) {
        float taps[CONV_TAPS_MAX + 1];
        tensor_read_row(op->weight, channel, taps);
        taps[n_taps] = biases[channel];
        for (int j = 0; j <= n_taps; j++)
            out[(channel / CONV_BLOCK * (n_taps + 1) + j) * CONV_BLOCK + channel % CONV_BLOCK] =
                taps[j];
    }
}

static void read_rates(const struct op *op, const float *biases, float *out)
{
    const struct delta_shape *s = &op->attributes.delta;
    CLEANUP(freep) float *rates = xcalloc(s->n_value_heads, sizeof *rates);
    tensor_read_row(op->weight, 0, rates);
    for (int head = 0; head < s->n_value_heads; head++) {
        out[2 * head] = s->has_log_rates ? -expf(rates[head]) : rates[head];
        out[2 * head + 1] = biases[head];
    }
}

float *op_recurrent_constants(const struct op *op)
{
    float *constants = xcalloc(op_n_recurrent_constants(op), sizeof *constants);
    CLEANUP(freep) float *biases = xcalloc(op->width, sizeof *biases);
    if (op->bias)
        tensor_read_row(op->bias, 0, biases);
    (op->kind == OP_CONV ? read_taps : read_rates)(op, biases, constants);
    return constants;
}
