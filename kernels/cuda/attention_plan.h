/*
 * Shares a step's attention among blocks. This is host code, with no CUDA call. Nothing that it
 * decides changes a bit of the result (attention.cu), so it is free to decide by speed alone.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/kernels.h"

/* What a plan depends on, apart from the batch. One plan serves the layers of a kind. */
struct attention_limits {
    int group;      /* the most query heads that share a KV head, in any layer */
    int n_kv_heads; /* the fewest */
    int padded_dim; /* the widest */
    int n_partials; /* that fit in the scratch memory; each is one row's, for all its heads */
    size_t partial_bytes;
    int n_sms; /* The caller sets this. With 0, no context is split. */
};

struct attention_limits attention_limits_for(const struct program *program,
                                             const struct backend_config *config);

/* The most items that a batch can need, on any GPU if `limits` is NULL. */
int attention_items_max(const struct attention_limits *limits, int n_seqs, int n_rows);

/* A plan for the layers with this window. Its host memory must start as zeros. */
struct attention_plan {
    struct attention_item *items;   /* [attention_items_max()] */
    struct attention_merge *merges; /* [row] */
    int window;
};

/*
 * Fills in `plan`, and sets out->decode and out->prefill. `rows` describes the batch's rows. If
 * `bucket` is not 0, all rows go to the decode kernel, whose launch depends on `bucket` alone. The
 * plan must then have room for `bucket` sequences.
 */
void attention_plan_step(struct attention_plan plan, const struct attention_limits *limits,
                         const struct batch *batch, const struct row_info *rows, int bucket,
                         struct attention_work *out);
