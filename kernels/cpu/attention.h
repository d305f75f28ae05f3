/*
 * The layout of the CPU's KV pages, and attention over them.
 *
 * A page holds its cache group's layers and heads contiguously, so that memory is committed and
 * released a page at a time.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/thread_pool.h"

struct attention;

/* Rows of floats, `stride` apart. */
struct rows {
    float *data;
    size_t stride;
};

static inline float *row_at(struct rows rows, int row)
{
    return rows.data + row * rows.stride;
}

/* The caller frees `places`, which is [layer]. */
struct cache_layout attention_lay_out(const struct program *program, enum kv_type type,
                                      const struct loops *loops, struct layer_place **places);

/* The result borrows the program, the loops, the thread pool and `pages`. */
int attention_new(const struct program *program, const struct backend_config *config,
                  const struct loops *loops, struct thread_pool *pool, uint8_t *pages,
                  struct attention **out, struct error *error);
void attention_free(struct attention *attention);

/*
 * Writes one token's keys and values to the cache. `keys`, `centre` and `values` are each [kv
 * head][head_dim]. Threads may store different positions at once.
 */
void attention_store(const struct attention *attention, int layer, const struct batch_seq *seq,
                     int position, const float *keys, const float *centre, const float *values);

/* For a quantised KV cache: applies kv_rotate() to one token's queries, in place. */
void attention_rotate(const struct attention *attention, int layer, float *queries);

/*
 * `sinks` is [head], or NULL. `queries` and `out` are [token][head][head_dim]. It runs on the
 * thread pool, and waits.
 */
void attention_run(struct attention *attention, const struct batch *batch, const struct op *op,
                   const float *sinks, struct rows queries, struct rows out);
