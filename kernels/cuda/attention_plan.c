/*
 * A span is a few consecutive rows of one sequence, with the keys that they see. If a launch's
 * spans would leave SMs idle, their contexts are split, as in Flash-Decoding: the launch's work is
 * divided by the blocks that the GPU runs at once, and each span is cut into parts of about that
 * many keys, at segment boundaries. So a long context among short ones is split too, and a long
 * prefill, which has blocks enough, is not.
 *
 * Segments must be merged left to right. A span's first part can do so as it goes, and stores one
 * partial result; each later part stores one for every segment. If those would overflow the scratch
 * memory, the first parts are lengthened until they fit.
 */
#include "kernels/cuda/attention_plan.h"

#include <limits.h>

#include "kernels/cuda/segments.h"

enum {
    PREFILL_ROWS = 64,      /* in a span: whole blocks of queries, whatever a layer's group */
    PREFILL_PART_MIN = 256, /* keys; a shorter part would not repay the merge's launch */
    DECODE_BLOCKS_PER_SM = 3,
    PREFILL_BLOCKS_PER_SM = 2,
    SPLITS_MAX = 512, /* items in a launch, beyond one for each span */
    PARTIALS_BYTES_MAX = 128 << 20,
};

/* The segments that hold any of the keys from `first` to before `end`. */
static int count_segments(int first, int end)
{
    int n = 0;
    for (int key = first; key < end; key = segment_end(key))
        n++;
    return n;
}

struct attention_limits attention_limits_for(const struct program *program,
                                             const struct backend_config *config)
{
    struct attention_limits limits = {.group = 1, .n_kv_heads = INT_MAX, .partial_bytes = 1};
    for (int i = 0; i < program->n_layers; i++) {
        struct layer_shape shape = program->layers[i];
        int padded_dim = padded_head_dim(shape.head_dim);
        limits.group = MAX(limits.group, shape.n_heads / shape.n_kv_heads);
        limits.n_kv_heads = MIN(limits.n_kv_heads, shape.n_kv_heads);
        limits.padded_dim = MAX(limits.padded_dim, padded_dim);
        limits.partial_bytes =
            MAX(limits.partial_bytes, sizeof(float) * shape.n_heads * (padded_dim + PARTIAL_TAIL));
    }
    /* Enough to split one whole span at every segment. */
    int n_wanted = MIN(config->max_tokens, PREFILL_ROWS) * count_segments(0, config->context);
    limits.n_partials = MIN(n_wanted, (int)(PARTIALS_BYTES_MAX / limits.partial_bytes));
    return limits;
}

/* The blocks for each KV head that fill the GPU. */
static int blocks_wanted(const struct attention_limits *limits, int blocks_per_sm)
{
    return limits ? MIN(blocks_per_sm * limits->n_sms / limits->n_kv_heads, SPLITS_MAX)
                  : SPLITS_MAX;
}

int attention_items_max(const struct attention_limits *limits, int n_seqs, int n_rows)
{
    return n_seqs + n_rows / PREFILL_ROWS + blocks_wanted(limits, DECODE_BLOCKS_PER_SM) +
           blocks_wanted(limits, PREFILL_BLOCKS_PER_SM);
}

/* One launch, while it is planned. */
struct planner {
    struct attention_item *items;
    struct attention_merge *merges;
    int window;
    int n_items, n_merges;
    int n_partials;      /* in use */
    int part_keys;       /* the shortest even division of a span */
    int first_part_keys; /* the least in a first part */
};

/* Adds a sequence's spans, unsplit. The last rows see the most keys, so they go first. */
static void add_spans(struct planner *p, const struct batch_seq *seq, const struct row_info *rows,
                      int span_rows)
{
    for (int i = ROUND_UP(seq->n_rows, span_rows) - span_rows; i >= 0; i -= span_rows) {
        struct attention_item span = {.first_row = seq->first_row + i,
                                      .n_rows = MIN(span_rows, seq->n_rows - i),
                                      .position = seq->position + i,
                                      .block_tables = rows[seq->first_row].block_tables,
                                      .is_first = true};
        span.first_key = window_start(p->window, span.position) / PAGE_TOKENS * PAGE_TOKENS;
        span.end_key = span.position + span.n_rows;
        p->items[p->n_items++] = span;
    }
}

/*
 * Where part `i` of a span ends: at the segment boundary nearest to an even division. A part that a
 * lengthened first part overlaps may be empty.
 */
static int part_end(const struct planner *p, const struct attention_item *span, int i)
{
    int n_keys = span->end_key - span->first_key, n_parts = n_keys / p->part_keys;
    if (i + 1 >= n_parts)
        return span->end_key;
    int end = span->first_key + MAX((int)((int64_t)n_keys * (i + 1) / n_parts), p->first_part_keys);
    int length = segment_length(end), nearest = (end + length / 2) / length * length;
    return MIN(MAX(nearest, segment_end(span->first_key)), span->end_key);
}

/* The partials that each of a span's rows needs, or 0 if the span is not split. */
static int count_partials(const struct planner *p, const struct attention_item *span)
{
    int n_later = count_segments(part_end(p, span, 0), span->end_key);
    return n_later ? 1 + n_later : 0;
}

static bool partials_fit(const struct planner *p, int capacity)
{
    for (int i = 0; i < p->n_items && capacity >= 0; i++)
        capacity -= p->items[i].n_rows * count_partials(p, &p->items[i]);
    return capacity >= 0;
}

/* Shortens `item` to the first part of its span, and appends the other parts and the merges. */
static void split_span(struct planner *p, struct attention_item *item)
{
    item->n_partials = count_partials(p, item);
    if (item->n_partials == 0)
        return;
    item->first_partial = p->n_partials;
    for (int i = 0; i < item->n_rows; i++, p->n_partials += item->n_partials)
        p->merges[p->n_merges++] =
            (struct attention_merge){item->first_row + i, p->n_partials, item->n_partials};

    const struct attention_item span = *item;
    item->end_key = part_end(p, &span, 0);
    struct attention_item part = *item;
    part.first_partial++;
    part.is_first = false;
    for (int i = 1; part.end_key < span.end_key; i++) {
        part.first_key = part.end_key;
        part.end_key = part_end(p, &span, i);
        if (part.first_key < part.end_key)
            p->items[p->n_items++] = part;
        part.first_partial += count_segments(part.first_key, part.end_key);
    }
}

/* Adds fewer than `n_blocks` items, since a span has at most one part for each `part_keys`. */
static void split_spans(struct planner *p, const struct attention_limits *limits, int n_blocks,
                        int block_queries, int part_keys_min)
{
    if (n_blocks == 0)
        return;
    int64_t work = 0;
    for (const struct attention_item *span = p->items; span < p->items + p->n_items; span++)
        work += (int64_t)DIV_UP(span->n_rows * limits->group, block_queries) *
                (span->end_key - span->first_key);
    p->part_keys = (int)MIN(MAX(DIV_UP(work, n_blocks), part_keys_min), INT_MAX);
    p->first_part_keys = MAX(p->part_keys, SEGMENT_KEYS_MIN);
    while (!partials_fit(p, limits->n_partials))
        p->first_part_keys += p->first_part_keys / 8;
    for (int i = 0, n_spans = p->n_items; i < n_spans; i++)
        split_span(p, &p->items[i]);
}

void attention_plan_step(struct attention_plan plan, const struct attention_limits *limits,
                         const struct batch *batch, const struct row_info *rows, int bucket,
                         struct attention_work *out)
{
    const struct batch_seq *end = batch->seqs + batch->n_seqs;
    int decode_rows = MAX(DECODE_QUERIES / limits->group, 1);
    int n_blocks = blocks_wanted(limits, DECODE_BLOCKS_PER_SM);
    struct planner decode = {plan.items, plan.merges, .window = plan.window};
    for (const struct batch_seq *seq = batch->seqs; seq < end; seq++)
        if (bucket || seq->n_rows <= decode_rows)
            add_spans(&decode, seq, rows, decode_rows);
    /* Half a segment, so that a lone decode can be cut at every boundary. */
    split_spans(&decode, limits, n_blocks, DECODE_QUERIES, SEGMENT_KEYS_MIN / 2);
    out->decode = (struct attention_launch){.n_items = bucket ? bucket + n_blocks : decode.n_items,
                                            .n_merges = bucket ?: decode.n_merges,
                                            .item_rows = decode_rows};
    if (bucket)
        return;

    struct planner prefill = {plan.items + decode.n_items, plan.merges + decode.n_merges,
                              .window = plan.window};
    int item_rows = 0;
    for (const struct batch_seq *seq = batch->seqs; seq < end; seq++) {
        if (seq->n_rows > decode_rows) {
            add_spans(&prefill, seq, rows, PREFILL_ROWS);
            item_rows = MAX(item_rows, MIN(seq->n_rows, PREFILL_ROWS));
        }
    }
    split_spans(&prefill, limits, blocks_wanted(limits, PREFILL_BLOCKS_PER_SM),
                prefill_queries(limits->padded_dim), PREFILL_PART_MIN);
    out->prefill = (struct attention_launch){decode.n_items, prefill.n_items, decode.n_merges,
                                             prefill.n_merges, item_rows};
}
