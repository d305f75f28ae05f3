/* The CPU's operations with recurrent state: the short convolution and the gated delta rule. */
#pragma once

#include "kernels/cpu/attention.h"

struct recurrence;

/* An operation's rows in the running step. No two may share memory, except for the inputs. */
struct recurrent_rows {
    struct rows in, in2, in3, out;
    struct rows scratch; /* OP_DELTA: [token][recurrence_scratch_width()] */
};

int recurrence_scratch_width(const struct op *op);

/* The result borrows the program, the loops, the thread pool and `pages`. */
struct recurrence *recurrence_new(const struct program *program, const struct loops *loops,
                                  struct thread_pool *pool, uint8_t *pages, size_t page_bytes);
void recurrence_free(struct recurrence *recurrence);

/* Runs an OP_CONV, and then SiLU if asked, or an OP_DELTA, on the thread pool, and waits. */
void recurrence_run(const struct recurrence *recurrence, const struct op *op, bool applies_silu,
                    const struct batch *batch, struct recurrent_rows rows);
