#include "kernels/ir/dataflow.h"

#include <assert.h>

#include "common/base/alloc.h"

void dataflow_init(struct dataflow *flow, const struct program *program, bool may_fuse)
{
    *flow = (struct dataflow){
        .ops = program->ops,
        .may_fuse = may_fuse,
        .n_readers = xcalloc(program->n_ops, sizeof *flow->n_readers),
        .is_absorbed = xcalloc(program->n_ops, sizeof *flow->is_absorbed),
    };
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++)
        for (int i = 0; i < op_n_inputs(op->kind); i++)
            flow->n_readers[op_input(op, i)]++;
}

void dataflow_destroy(struct dataflow *flow)
{
    free(flow->n_readers);
    free(flow->is_absorbed);
}

const struct op *dataflow_fusable(const struct dataflow *flow, int value, enum op_kind kind)
{
    bool is_fusable =
        flow->may_fuse && flow->ops[value].kind == kind && flow->n_readers[value] == 1;
    return is_fusable ? &flow->ops[value] : NULL;
}

const struct op *dataflow_conv_before_silu(const struct dataflow *flow, const struct op *op)
{
    bool is_silu = op->kind == OP_ACTIVATION && op->attributes.activation == ACTIVATION_SILU;
    return is_silu ? dataflow_fusable(flow, op->in, OP_CONV) : NULL;
}

void dataflow_absorb(struct dataflow *flow, const struct op *op)
{
    if (op)
        flow->is_absorbed[op - flow->ops] = true;
}

void buffer_pool_free(struct buffer_pool *pool)
{
    free(pool->buffers);
    *pool = (struct buffer_pool){0};
}

int buffer_pool_take(struct buffer_pool *pool, int width, bool per_output, int n_reads)
{
    int index = 0;
    for (; index < pool->n_buffers; index++) {
        const struct buffer *it = &pool->buffers[index];
        if (it->n_reads_left == 0 && it->width == width && it->per_output == per_output)
            break;
    }
    if (index == pool->n_buffers)
        pool->buffers = xreallocarray(pool->buffers, ++pool->n_buffers, sizeof *pool->buffers);
    pool->buffers[index] = (struct buffer){width, per_output, n_reads};
    return index;
}

void buffer_pool_read(struct buffer_pool *pool, int buffer)
{
    assert(pool->buffers[buffer].n_reads_left > 0);
    pool->buffers[buffer].n_reads_left--;
}
