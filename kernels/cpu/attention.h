/*
 * The CPU's KV pages, and attention over them: planned once for a batch, run in each layer.
 *
 * A page holds all layers and heads of its tokens in one piece, so memory is committed page by
 * page.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/pool.h"

struct attention;

/* Rows of floats, `stride` apart. */
struct rows {
    float *data;
    size_t stride;
};

size_t attention_page_bytes(const struct program *program, enum kv_type type,
                            const struct loops *loops);

/* It borrows `pages`. */
int attention_new(const struct program *program, const struct backend_config *config,
                  const struct loops *loops, struct pool *pool, uint8_t *pages,
                  struct attention **out, struct error *error);
void attention_free(struct attention *attention);

/* Any thread may store, each for its own positions. */
void attention_store(const struct attention *attention, int layer, const int32_t *pages,
                     int position, const float *keys, const float *centre, const float *values);

/* For a quantised KV cache: applies kv_rotate() to one token's queries, in place. */
void attention_rotate(const struct attention *attention, int layer, float *queries);

void attention_plan(struct attention *attention, const struct batch *batch);
void attention_run(struct attention *attention, int layer, float scale, struct rows queries,
                   struct rows out);
