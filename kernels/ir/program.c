#include "kernels/ir/program.h"

#include "common/base/alloc.h"

void program_free(struct program *program)
{
    free(program->ops);
    free(program->buffers);
    free(program->layers);
    *program = (struct program){0};
}

int program_add_buffer(struct program *program, int width, bool per_output)
{
    int number = MAX(program->n_buffers, 1);
    program->n_buffers = number + 1;
    program->buffers = xreallocarray(program->buffers, number + 1, sizeof *program->buffers);
    program->buffers[0] = (struct buffer){0};
    program->buffers[number] = (struct buffer){width, per_output};
    return number;
}

int program_add_layer(struct program *program, struct layer_shape shape)
{
    program->layers = xreallocarray(program->layers, program->n_layers + 1, sizeof shape);
    program->layers[program->n_layers] = shape;
    return program->n_layers++;
}

void program_add_op(struct program *program, struct op op)
{
    program->ops = xreallocarray(program->ops, program->n_ops + 1, sizeof op);
    program->ops[program->n_ops++] = op;
}

enum format program_matrix_format(const struct program *program, const struct tensor *matrix,
                                  enum weights weights)
{
    bool is_end = matrix == program->ops[0].weight ||
                  (program->n_ops > 1 && matrix == program->ops[program->n_ops - 2].weight);
    enum format wanted = weights == WEIGHTS_Q4_0 && !is_end ? FORMAT_Q4_0 : FORMAT_Q8_0;
    bool narrows = format_shape(wanted).bits < format_shape(matrix->format).bits;
    return weights != WEIGHTS_NATIVE && narrows ? wanted : matrix->format;
}

void program_rope_table(const struct program *program, int position, float *table)
{
    int half = program->rope_dim / 2;
    for (int i = 0; i < half; i++) {
        /* In single precision, as the models were trained. */
        float angle = (float)position * program->rope_frequencies[i];
        table[i] = cosf(angle) * program->rope_gain;
        table[half + i] = sinf(angle) * program->rope_gain;
    }
}

double program_attention_span(const struct program *program)
{
    double per_token = 0, per_key = 0;
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op->kind == OP_LINEAR && !program->buffers[op->out].per_output)
            per_token += (double)op->weight->n_rows * op->weight->n_columns;
        if (op->kind == OP_ATTEND)
            per_key += 2.0 * program->buffers[op->in].width;
    }
    return per_token / per_key;
}
