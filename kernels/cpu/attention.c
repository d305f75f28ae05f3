/*
 * A task is a few tokens of one sequence against one KV head, for all of that head's queries. It
 * goes through the segments in order and merges as it goes. When a batch has too few sequences to
 * occupy the threads, runs of a decode's segments become tasks, and all are merged afterwards, in
 * the same order and so to the same bits.
 */
#include "kernels/cpu/attention.h"

#include "common/base/alloc.h"
#include "common/base/machine.h"

enum { SPAN_TOKENS = 16, TASKS_PER_THREAD = 4 };

struct span {
    const struct batch_seq *seq;
    int first_row, n_rows;
    int first_segment, n_segments;
    int slot; /* in a split decode, where the first segment leaves its result; or -1 */
};

struct attention {
    const struct program *program;
    const struct loops *loops;
    struct pool *pool;

    struct head_view *first_heads; /* [layer]; a page is [layer][kv head] */

    char *partials; /* [slot][head], then for each thread [SPAN_TOKENS * head + ATTEND_ROWS] */
    size_t partial_bytes, partials_bytes;
    int n_heads_max, n_slots;

    struct span *spans, *splits;
    int n_spans, n_splits;

    /* The running layer. */
    int layer;
    float scale;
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

size_t attention_page_bytes(const struct program *program, enum kv_type type,
                            const struct loops *loops)
{
    size_t size = 0;
    for (int i = 0; i < program->n_layers; i++)
        size += program->layers[i].n_kv_heads *
                lay_out_head(type, program->layers[i].head_dim, loops).end;
    return size;
}

static struct head_view view_head(const struct attention *attention, int layer, int kv_head,
                                  const int32_t *pages)
{
    struct head_view head = attention->first_heads[layer];
    head.base += kv_head * head.end;
    head.pages = pages;
    return head;
}

static size_t partials_per_thread(const struct attention *attention)
{
    return (size_t)SPAN_TOKENS * attention->n_heads_max + ATTEND_ROWS;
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
                  const struct loops *loops, struct pool *pool, uint8_t *pages,
                  struct attention **out, struct error *error)
{
    struct attention *attention = xmalloc(sizeof *attention);
    *attention = (struct attention){
        .program = program,
        .loops = loops,
        .pool = pool,
        .first_heads = xcalloc(program->n_layers, sizeof(struct head_view)),
        .n_slots = 2 * DIV_UP(config->context, SEGMENT_TOKENS),
        .splits = xcalloc(config->max_seqs, sizeof(struct span)),
    };
    attention->spans =
        xcalloc((size_t)config->max_tokens + attention->n_slots, sizeof(struct span));
    size_t page_bytes = attention_page_bytes(program, config->kv_type, loops);
    for (int i = 0; i < program->n_layers; i++) {
        struct layer_shape shape = program->layers[i];
        size_t bytes = sizeof(struct partial) + ROUND_UP(shape.head_dim, LANES_MAX) * sizeof(float);
        struct head_view *head = &attention->first_heads[i];
        *head = lay_out_head(config->kv_type, shape.head_dim, loops);
        head->base = pages;
        head->page_stride = page_bytes;
        pages += shape.n_kv_heads * head->end;
        attention->n_heads_max = MAX(attention->n_heads_max, shape.n_heads);
        attention->partial_bytes = MAX(attention->partial_bytes, bytes);
    }
    attention->partials_bytes =
        attention->partial_bytes * (slot_start(attention, attention->n_slots) +
                                    pool_size(pool) * partials_per_thread(attention));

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
    free(attention->first_heads);
    free(attention->spans);
    free(attention->splits);
    free(attention);
}

void attention_store(const struct attention *attention, int layer, const int32_t *pages,
                     int position, const float *keys, const float *centre, const float *values)
{
    for (int i = 0; i < attention->program->layers[layer].n_kv_heads; i++) {
        struct head_view head = view_head(attention, layer, i, pages);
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

static int position_of(const struct span *span, int row)
{
    return span->seq->position + span->first_row - span->seq->first_row + row;
}

void attention_plan(struct attention *attention, const struct batch *batch)
{
    int n_threads = pool_size(attention->pool), n_slots = 0;
    int n_kv_heads = attention->program->layers[0].n_kv_heads;
    int n_tasks = DIV_UP(batch->n_tokens, SPAN_TOKENS) * n_kv_heads;
    int n_shares = MAX(DIV_UP(TASKS_PER_THREAD * n_threads, n_kv_heads), 2);
    bool split = n_threads > 1 && n_tasks < TASKS_PER_THREAD * n_threads;
    attention->n_spans = attention->n_splits = 0;

    for (const struct batch_seq *seq = batch->seqs; seq < batch->seqs + batch->n_seqs; seq++) {
        /* Last tokens first: they see the most keys, and the small tasks then even things out. */
        for (int end = seq->n_rows; end > 0; end -= SPAN_TOKENS) {
            struct span span = {.seq = seq, .n_rows = MIN(end, SPAN_TOKENS), .slot = -1};
            span.first_row = seq->first_row + end - span.n_rows;
            span.n_segments = DIV_UP(seq->position + end, SEGMENT_TOKENS);
            if (!split || seq->n_rows > 1 || span.n_segments == 1 ||
                n_slots + span.n_segments > attention->n_slots) {
                attention->spans[attention->n_spans++] = span;
                continue;
            }
            span.slot = n_slots;
            attention->splits[attention->n_splits++] = span;
            for (int i = 0, n; i < span.n_segments; i += n, n_slots += n) {
                n = DIV_UP(span.n_segments - i, n_shares);
                attention->spans[attention->n_spans++] =
                    (struct span){seq, span.first_row, 1, i, n, n_slots};
            }
        }
    }
}

/* One KV head's queries in a span, numbered token by token. */
struct group {
    const struct attention *attention;
    const struct span *span;
    struct head_view head;
    int first_head, size;
    size_t totals, spare; /* indices of partials: [query]; [ATTEND_ROWS] */
};

static float *locate(const struct group *group, struct rows rows, int query)
{
    return rows.data + (group->span->first_row + query / group->size) * rows.stride +
           (group->first_head + query % group->size) * group->head.dim;
}

static void attend_segment(const struct group *group, int segment)
{
    const struct attention *attention = group->attention;
    const struct span *span = group->span;
    bool first = segment == span->first_segment || span->slot >= 0;
    bool last = segment == span->first_segment + span->n_segments - 1;
    struct attend_tile tile = {.first_key = segment * SEGMENT_TOKENS, .scale = attention->scale};

    int query = MAX(tile.first_key - position_of(span, 0), 0) * group->size;
    int end = span->n_rows * group->size;
    for (int left = DIV_UP(end - query, ATTEND_ROWS); left > 0; left--, query += tile.n_rows) {
        tile.n_rows = DIV_UP(end - query, left);
        if (left == 1 && !last)
            tile.n_later_keys = position_of(span, span->n_rows) - tile.first_key - SEGMENT_TOKENS;
        for (int r = 0; r < tile.n_rows; r++) {
            int n_keys = position_of(span, (query + r) / group->size) + 1 - tile.first_key;
            tile.queries[r] = locate(group, attention->queries, query + r);
            tile.n_keys[r] = MIN(n_keys, SEGMENT_TOKENS);
            tile.out[r] = partial_at(attention, (first ? group->totals + query : group->spare) + r);
        }
        attention->loops->attend(&group->head, &tile);
        for (int r = 0; !first && r < tile.n_rows; r++)
            attention->loops->merge(partial_at(attention, group->totals + query + r), tile.out[r],
                                    group->head.padded_dim);
    }
}

static void finish_group(const struct group *group)
{
    const struct attention *attention = group->attention;
    for (int query = 0; query < group->span->n_rows * group->size; query++) {
        const struct partial *total = partial_at(attention, group->totals + query);
        attention->loops->scale(total->mix, 1 / total->sum, group->head.dim,
                                locate(group, attention->out, query));
    }
}

static struct group find_group(const struct attention *attention, const struct span *spans,
                               int index, int thread)
{
    int n_kv_heads = attention->shape.n_kv_heads, size = attention->shape.n_heads / n_kv_heads;
    const struct span *span = &spans[index / n_kv_heads];
    struct group group = {
        .attention = attention,
        .span = span,
        .head = view_head(attention, attention->layer, index % n_kv_heads, span->seq->pages),
        .first_head = index % n_kv_heads * size,
        .size = size,
        .spare =
            slot_start(attention, attention->n_slots) + thread * partials_per_thread(attention),
    };
    group.totals = span->slot < 0 ? group.spare + ATTEND_ROWS
                                  : slot_start(attention, span->slot) + group.first_head;
    return group;
}

static void attend_task(void *context, int index, int thread)
{
    const struct attention *attention = context;
    struct group group = find_group(attention, attention->spans, index, thread);
    for (int i = 0; i < group.span->n_segments; i++) {
        attend_segment(&group, group.span->first_segment + i);
        if (group.span->slot >= 0)
            group.totals += slot_start(attention, 1);
    }
    if (group.span->slot < 0)
        finish_group(&group);
}

static void join_task(void *context, int index, int thread)
{
    const struct attention *attention = context;
    struct group group = find_group(attention, attention->splits, index, thread);
    for (size_t total = group.totals; total < group.totals + group.size; total++)
        for (int i = 1; i < group.span->n_segments; i++)
            attention->loops->merge(partial_at(attention, total),
                                    partial_at(attention, total + slot_start(attention, i)),
                                    group.head.padded_dim);
    finish_group(&group);
}

void attention_run(struct attention *attention, int layer, float scale, struct rows queries,
                   struct rows out)
{
    attention->layer = layer;
    attention->scale = scale;
    attention->shape = attention->program->layers[layer];
    attention->queries = queries;
    attention->out = out;
    int n_kv_heads = attention->shape.n_kv_heads;
    pool_run(attention->pool, attend_task, attention, attention->n_spans * n_kv_heads);
    pool_run(attention->pool, join_task, attention, attention->n_splits * n_kv_heads);
}
