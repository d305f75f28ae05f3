/*
 * Split flash attention over the paged KV cache.
 *
 * The context is cut into segments of SEGMENT_TOKENS, at fixed absolute positions. For each query,
 * a segment yields a partial softmax (struct partial), and the partials are merged in order of
 * position by the online softmax. So the arithmetic for a query depends on its position alone: not
 * on the batch, the chunking of a prompt or the number of threads. Prefill and decode are the same
 * code. With a sliding window, a query starts at the segment that its window starts in.
 *
 * A task is a query block, which is a few consecutive tokens of one sequence, against one KV head,
 * for all the query heads that share it. Usually a task goes through all its segments, and merges
 * as it goes. If that leaves threads idle, a decode's segments are split among several tasks, as in
 * Flash-Decoding. Those keep every segment's partial, and a second job merges them in the same
 * order, and so to the same bits.
 */
#include "kernels/cpu/attention.h"

#include "common/base/alloc.h"
#include "common/base/machine.h"

enum { QUERY_BLOCK_TOKENS = 16, TASKS_PER_THREAD = 4 };

struct query_block {
    const struct batch_seq *seq;
    int first_row, n_rows;
    int first_segment, n_segments;
    int slot; /* in a split decode, the slot of `partials` for first_segment; otherwise -1 */
};

struct attention {
    const struct program *program;
    const struct loops *loops;
    struct thread_pool *pool;

    struct layer_place *places;    /* [layer] */
    struct head_view *first_heads; /* [layer]; a layer's part of a page is [kv head] */

    /*
     * [slot][head] for the segments of split decodes; then for each thread, [ATTEND_ROWS] for the
     * segment in hand and [QUERY_BLOCK_TOKENS * head] for the running totals.
     */
    char *partials;
    size_t partial_bytes, partials_bytes;
    int n_heads_max, n_slots;

    struct query_block *blocks, *splits; /* the layer's tasks; and each split decode, whole */
    int n_blocks, n_splits;

    /* The running layer. */
    int layer;
    float scale;
    const float *sinks;
    struct layer_shape shape;
    struct rows queries, out;
};

static struct head_view lay_out_head(enum kv_type type, int dim, const struct loops *loops)
{
    struct head_view head = {.type = type, .dim = dim, .padded_dim = ROUND_UP(dim, loops->lanes)};
    head.value_bytes = (int)kv_code_bytes(type, type == KV_F16 ? head.padded_dim : dim);
    head.values = PAGE_TOKENS * (int)kv_code_bytes(type, dim);
    head.key_scales = head.values + PAGE_TOKENS * head.value_bytes;
    head.value_scales = head.key_scales + PAGE_TOKENS * (int)kv_scale_bytes(type, dim);
    head.end = head.value_scales + PAGE_TOKENS * (int)kv_scale_bytes(type, dim);
    return head;
}

struct cache_layout attention_lay_out(const struct program *program, enum kv_type type,
                                      const struct loops *loops, struct layer_place **places)
{
    *places = xcalloc(program->n_layers, sizeof **places);
    for (int i = 0; i < program->n_layers; i++)
        (*places)[i].bytes = (size_t)program->layers[i].n_kv_heads *
                             lay_out_head(type, program->layers[i].head_dim, loops).end;
    return cache_layout_pack(program, *places);
}

static struct head_view view_head(const struct attention *attention, int layer, int kv_head,
                                  const struct batch_seq *seq)
{
    struct head_view head = attention->first_heads[layer];
    head.base += kv_head * head.end;
    head.block_table = seq->block_tables[attention->places[layer].group];
    return head;
}

static size_t partials_per_thread(const struct attention *attention)
{
    return (size_t)QUERY_BLOCK_TOKENS * attention->n_heads_max + ATTEND_ROWS;
}

static struct partial *partial_at(const struct attention *attention, size_t index)
{
    return (struct partial *)(attention->partials + index * attention->partial_bytes);
}

static size_t slot_start(const struct attention *attention, int slot)
{
    return (size_t)slot * attention->n_heads_max;
}

int attention_new(const struct program *program, const struct backend_config *config,
                  const struct loops *loops, struct thread_pool *pool, uint8_t *pages,
                  struct attention **out, struct error *error)
{
    struct attention *attention = xmalloc(sizeof *attention);
    *attention = (struct attention){
        .program = program,
        .loops = loops,
        .pool = pool,
        .first_heads = xcalloc(program->n_layers, sizeof(struct head_view)),
        .n_slots = 2 * DIV_UP(config->context, SEGMENT_TOKENS),
        .splits = xcalloc(config->max_seqs, sizeof(struct query_block)),
    };
    attention->blocks =
        xcalloc((size_t)config->max_tokens + attention->n_slots, sizeof(struct query_block));
    size_t page_bytes =
        attention_lay_out(program, config->kv_type, loops, &attention->places).page_bytes;
    for (int i = 0; i < program->n_layers; i++) {
        struct layer_shape shape = program->layers[i];
        size_t bytes = sizeof(struct partial) + ROUND_UP(shape.head_dim, LANES_MAX) * sizeof(float);
        struct head_view *head = &attention->first_heads[i];
        *head = lay_out_head(config->kv_type, shape.head_dim, loops);
        head->base = pages + attention->places[i].offset;
        head->page_stride = page_bytes;
        attention->n_heads_max = MAX(attention->n_heads_max, shape.n_heads);
        attention->partial_bytes = MAX(attention->partial_bytes, bytes);
    }
    attention->partials_bytes =
        attention->partial_bytes * (slot_start(attention, attention->n_slots) +
                                    thread_pool_size(pool) * partials_per_thread(attention));

    void *partials = NULL;
    int r = machine_map(attention->partials_bytes, "attention", &partials, error);
    attention->partials = partials;
    if (r < 0)
        attention_free(attention);
    else
        *out = attention;
    return r;
}

void attention_free(struct attention *attention)
{
    if (!attention)
        return;
    machine_unmap(attention->partials, attention->partials_bytes);
    free(attention->places);
    free(attention->first_heads);
    free(attention->blocks);
    free(attention->splits);
    free(attention);
}

void attention_store(const struct attention *attention, int layer, const struct batch_seq *seq,
                     int position, const float *keys, const float *centre, const float *values)
{
    for (int i = 0; i < attention->program->layers[layer].n_kv_heads; i++) {
        struct head_view head = view_head(attention, layer, i, seq);
        attention->loops->store(&head, position, keys + i * head.dim, centre + i * head.dim,
                                values + i * head.dim);
    }
}

void attention_rotate(const struct attention *attention, int layer, float *queries)
{
    const struct head_view *head = &attention->first_heads[layer];
    for (int i = 0; i < attention->program->layers[layer].n_heads; i++)
        kv_rotate(queries + i * head->dim, head->dim);
}

static int position_of(const struct query_block *block, int row)
{
    return block->seq->position + block->first_row - block->seq->first_row + row;
}

static int first_key_of(const struct attention *attention, const struct query_block *block, int row)
{
    return window_start(attention->shape.window, position_of(block, row));
}

/* Cuts the batch into tasks for the running layer. */
static void plan_tasks(struct attention *attention, const struct batch *batch)
{
    int n_threads = thread_pool_size(attention->pool), n_slots = 0;
    int n_kv_heads = attention->shape.n_kv_heads;
    int n_tasks = DIV_UP(batch->n_tokens, QUERY_BLOCK_TOKENS) * n_kv_heads;
    int n_splits_wanted = MAX(DIV_UP(TASKS_PER_THREAD * n_threads, n_kv_heads), 2);
    bool split = n_threads > 1 && n_tasks < TASKS_PER_THREAD * n_threads;
    attention->n_blocks = attention->n_splits = 0;

    for (const struct batch_seq *seq = batch->seqs; seq < batch->seqs + batch->n_seqs; seq++) {
        /* The last tokens see the most keys, so they go first, and short tasks fill the gaps. */
        for (int end = seq->n_rows; end > 0; end -= QUERY_BLOCK_TOKENS) {
            struct query_block block = {
                .seq = seq, .n_rows = MIN(end, QUERY_BLOCK_TOKENS), .slot = -1};
            block.first_row = seq->first_row + end - block.n_rows;
            block.first_segment = first_key_of(attention, &block, 0) / SEGMENT_TOKENS;
            block.n_segments = DIV_UP(seq->position + end, SEGMENT_TOKENS) - block.first_segment;
            if (!split || seq->n_rows > 1 || block.n_segments == 1 ||
                n_slots + block.n_segments > attention->n_slots) {
                attention->blocks[attention->n_blocks++] = block;
                continue;
            }
            block.slot = n_slots;
            attention->splits[attention->n_splits++] = block;
            for (int i = 0, n; i < block.n_segments; i += n, n_slots += n) {
                n = DIV_UP(block.n_segments - i, n_splits_wanted);
                attention->blocks[attention->n_blocks++] = (struct query_block){
                    seq, block.first_row, 1, block.first_segment + i, n, n_slots};
            }
        }
    }
}

/* The queries of a query block that share one KV head, numbered token by token. */
struct group {
    const struct attention *attention;
    const struct query_block *block;
    struct head_view head;
    int first_head, size;   /* of the query heads */
    size_t totals, current; /* indices into `partials`: of [query], and of [ATTEND_ROWS] */
};

static float *locate(const struct group *group, struct rows rows, int query)
{
    return rows.data + (group->block->first_row + query / group->size) * rows.stride +
           (group->first_head + query % group->size) * group->head.dim;
}

/* Attends to one segment with tile->n_rows queries from `query` on, and merges their results. */
static void attend_queries(const struct group *group, struct attend_tile *tile, int query)
{
    const struct attention *attention = group->attention;
    const struct query_block *block = group->block;
    bool is_first[ATTEND_ROWS] = {0}; /* The row has no total yet to merge into. */
    for (int r = 0; r < tile->n_rows; r++) {
        int row = (query + r) / group->size;
        int start = first_key_of(attention, block, row) - tile->first_key;
        is_first[r] = start >= 0 || block->slot >= 0;
        tile->queries[r] = locate(group, attention->queries, query + r);
        tile->starts[r] = MAX(start, 0);
        tile->ends[r] = MIN(position_of(block, row) + 1 - tile->first_key, SEGMENT_TOKENS);
        tile->out[r] =
            partial_at(attention, (is_first[r] ? group->totals + query : group->current) + r);
    }
    attention->loops->attend(&group->head, tile);
    for (int r = 0; r < tile->n_rows; r++)
        if (!is_first[r])
            attention->loops->merge(partial_at(attention, group->totals + query + r), tile->out[r],
                                    group->head.padded_dim);
}

/* Attends to one segment, in tiles of equal size, with each query that can see any of it. */
static void attend_segment(const struct group *group, int segment)
{
    const struct query_block *block = group->block;
    bool last = segment == block->first_segment + block->n_segments - 1;
    struct attend_tile tile = {.first_key = segment * SEGMENT_TOKENS,
                               .scale = group->attention->scale};
    int end_key = tile.first_key + SEGMENT_TOKENS, n_rows = block->n_rows;
    while (first_key_of(group->attention, block, n_rows - 1) >= end_key)
        n_rows--;

    int query = MAX(tile.first_key - position_of(block, 0), 0) * group->size;
    int end = n_rows * group->size;
    for (int left = DIV_UP(end - query, ATTEND_ROWS); left > 0; left--, query += tile.n_rows) {
        tile.n_rows = DIV_UP(end - query, left);
        if (left == 1 && !last)
            tile.n_later_keys = position_of(block, block->n_rows) - end_key;
        attend_queries(group, &tile, query);
    }
}

/* Divides by the softmax's denominator. If a sink's term overflows, the result is rightly 0. */
static void finish_group(const struct group *group)
{
    const struct attention *attention = group->attention;
    for (int query = 0; query < group->block->n_rows * group->size; query++) {
        const struct partial *total = partial_at(attention, group->totals + query);
        float sum = total->sum;
        if (attention->sinks)
            sum += expf(attention->sinks[group->first_head + query % group->size] - total->max);
        attention->loops->scale(total->acc, 1 / sum, group->head.dim,
                                locate(group, attention->out, query));
    }
}

static struct group find_group(const struct attention *attention, const struct query_block *blocks,
                               int index, int thread)
{
    int n_kv_heads = attention->shape.n_kv_heads, size = attention->shape.n_heads / n_kv_heads;
    const struct query_block *block = &blocks[index / n_kv_heads];
    struct group group = {
        .attention = attention,
        .block = block,
        .head = view_head(attention, attention->layer, index % n_kv_heads, block->seq),
        .first_head = index % n_kv_heads * size,
        .size = size,
        .current =
            slot_start(attention, attention->n_slots) + thread * partials_per_thread(attention),
    };
    group.totals = block->slot < 0 ? group.current + ATTEND_ROWS
                                   : slot_start(attention, block->slot) + group.first_head;
    return group;
}

static void attend_task(void *context, int index, int thread)
{
    const struct attention *attention = context;
    struct group group = find_group(attention, attention->blocks, index, thread);
    for (int i = 0; i < group.block->n_segments; i++) {
        attend_segment(&group, group.block->first_segment + i);
        if (group.block->slot >= 0)
            group.totals += slot_start(attention, 1);
    }
    if (group.block->slot < 0)
        finish_group(&group);
}

static void merge_task(void *context, int index, int thread)
{
    const struct attention *attention = context;
    struct group group = find_group(attention, attention->splits, index, thread);
    for (size_t total = group.totals; total < group.totals + group.size; total++)
        for (int i = 1; i < group.block->n_segments; i++)
            attention->loops->merge(partial_at(attention, total),
                                    partial_at(attention, total + slot_start(attention, i)),
                                    group.head.padded_dim);
    finish_group(&group);
}

void attention_run(struct attention *attention, const struct batch *batch, const struct op *op,
                   const float *sinks, struct rows queries, struct rows out)
{
    attention->layer = op->attributes.layer;
    attention->scale = op->attributes.factor;
    attention->sinks = sinks;
    attention->shape = attention->program->layers[attention->layer];
    attention->queries = queries;
    attention->out = out;
    plan_tasks(attention, batch);
    int n_kv_heads = attention->shape.n_kv_heads;
    thread_pool_run(attention->pool, attend_task, attention, attention->n_blocks * n_kv_heads);
    thread_pool_run(attention->pool, merge_task, attention, attention->n_splits * n_kv_heads);
}
