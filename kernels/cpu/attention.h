/*
 * The layout of the CPU's KV pages, and attention over them: planned once for a batch, and run for
 * each layer.
 *
 * A page holds all layers and heads of its tokens contiguously, so that memory is committed and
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

size_t attention_page_bytes(const struct program *program, enum kv_type type,
                            const struct loops *loops);

/* The result borrows the program, the loops, the thread pool and `pages`. */
int attention_new(const struct program *program, const struct backend_config *config,
                  const struct loops *loops, struct thread_pool *pool, uint8_t *pages,
                  struct attention **out, struct error *error);
void attention_free(struct attention *attention);

/*
 * Writes one token's keys and values to the cache. `keys`, `centre` and `values` are each [kv
 * head][head_dim]. Threads may store different positions at once.
 */
void attention_store(const struct attention *attention, int layer, const int32_t *block_table,
                     int position, const float *keys, const float *centre, const float *values);

/* For a quantised KV cache: applies kv_rotate() to one token's queries, in place. */
void attention_rotate(const struct attention *attention, int layer, float *queries);

/* Cuts the batch into tasks. The batch must stay unchanged until the step ends. */
void attention_plan(struct attention *attention, const struct batch *batch);
/* `queries` and `out` are [token][head][head_dim]. It runs on the thread pool, and waits. */
void attention_run(struct attention *attention, int layer, float scale, struct rows queries,
                   struct rows out);
