/*
 * What a back end needs to turn a program into kernels: who reads each value, and where values
 * live.
 *
 * Fusion is an optional rewrite. A kernel may absorb the producer of one of its inputs only when
 * dataflow_fusable() proves that nothing else reads the producer's value. Values are never
 * overwritten, so the producer can then run later, inside its consumer, with the same result.
 */
#pragma once

#include "kernels/ir/program.h"

struct dataflow {
    const struct op *ops;
    bool may_fuse;
    int *n_readers;    /* [op]; an operation that reads a value twice counts twice */
    bool *is_absorbed; /* [op]; set by the planner: another operation's kernel computes this one */
};

void dataflow_init(struct dataflow *flow, const struct program *program, bool may_fuse);
void dataflow_destroy(struct dataflow *flow);

/* The producer of `value`, if it is of this kind and has one reader; otherwise NULL. */
const struct op *dataflow_fusable(const struct dataflow *flow, int value, enum op_kind kind);

/* The OP_CONV that can be fused with `op`, if `op` is a SiLU; otherwise NULL. */
const struct op *dataflow_conv_before_silu(const struct dataflow *flow, const struct op *op);

/* Marks an operation as absorbed. NULL is ignored. */
void dataflow_absorb(struct dataflow *flow, const struct op *op);

/*
 * Buffers for values, assigned as a planner goes through its kernels in order. A buffer counts the
 * reads that are still to come. After the last, the next value of the same shape takes the buffer,
 * so all the layers of a model share a handful. A zeroed struct is an empty pool.
 */
struct buffer_pool {
    struct buffer {
        int width;
        bool per_output;
        int n_reads_left;
    } * buffers;
    int n_buffers;
};

void buffer_pool_free(struct buffer_pool *pool);

/* Returns the index of a free buffer, or of a new one, that will be read `n_reads` times. */
int buffer_pool_take(struct buffer_pool *pool, int width, bool per_output, int n_reads);

/* Counts one read. Taking a kernel's output before counting its reads keeps it off its inputs. */
void buffer_pool_read(struct buffer_pool *pool, int buffer);
