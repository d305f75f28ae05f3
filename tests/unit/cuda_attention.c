/*
 * CUDA's attention under the SIMT emulator: the same bits however a query is reached, the right
 * values, and the plans of launches that are too large to compute here.
 *
 * The block tables repeat a few pages in a random order, so a long context costs nothing to store.
 */
#include "common/base/alloc.h"
#include "kernels/cuda/segments.h"
#include "kernels/cuda/upload.h"
#include "kernels/formats/kv.h"
#include "libkv/selftest/comparison.h"
#include "libkv/selftest/test_model.h"
#include "tests/cuda/direct.h"

enum { N_PAGES = 7, N_STORED = N_PAGES * PAGE_TOKENS, CONTEXT = 9000, N_ROWS_MAX = 128 };
enum { H100_SMS = 132, RTX_4090_SMS = 128 };

struct layer {
    cudaStream_t stream;
    struct layer_shape shape;
    struct heads heads;
    int32_t block_tables[2][DIV_UP(CONTEXT, PAGE_TOKENS)];
    float *stored; /* [N_STORED][keys, values][KV head][dim], as the cache gives them back */
};

static struct attention_limits limits_for(struct layer_shape shape, int context, int n_sms)
{
    struct attention_limits limits =
        attention_limits_for(&(struct program){.layers = &shape, .n_layers = 1},
                             &(struct backend_config){.max_tokens = 2048, .context = context});
    limits.n_sms = n_sms;
    return limits;
}

/* The caller frees the result's words. */
static struct step_input upload_seqs(const struct layer *layer, struct attention_limits limits,
                                     struct batch_seq *seqs, int n_seqs, int bucket)
{
    static int32_t words[1 << 14], tokens[N_ROWS_MAX];
    struct upload upload = {.host = words,
                            .attention = limits,
                            .layout = {.n_groups = 1, .windows = {layer->shape.window}}};
    assert_int_equal(cudaMalloc((void **)&upload.device, sizeof words), cudaSuccess);
    struct batch batch = {tokens, seqs, .n_seqs = n_seqs};
    for (int i = 0; i < n_seqs; batch.n_tokens += seqs[i++].n_rows)
        seqs[i].first_row = batch.n_tokens;
    struct step_input in = upload_write(&upload, &batch, bucket);
    assert_false(
        cudaMemcpyAsync(upload.device, words, sizeof words, cudaMemcpyHostToDevice, layer->stream));
    return in;
}

/* Stores layer->stored, and replaces it with what kv.c says that the cache now holds. */
static void fill_pages(struct layer *layer)
{
    static const int32_t in_order[N_PAGES] = {0, 1, 2, 3, 4, 5, 6};
    static const float no_centre[KV_HEAD_DIM_MAX];
    const struct heads *h = &layer->heads;
    int width = h->n_kv_heads * h->dim;
    struct step_input in =
        upload_seqs(layer, limits_for(layer->shape, CONTEXT, 0),
                    &(struct batch_seq){0, N_STORED, 0, .block_tables = {in_order}}, 1, 0);
    float *rows = on_device(layer->stored, sizeof(float) * N_STORED * 2 * width, layer->stream);
    struct heads_args args = {*h, .keys.in = {rows, NULL, 2 * width},
                              .values.in = {rows + width, NULL, 2 * width},
                              .first_head = h->n_heads, .end_head = h->n_heads + 2 * h->n_kv_heads};
    assert_int_equal(kernel_heads(&args, &in, layer->stream), cudaSuccess);
    assert_false(cudaFree(rows) || cudaFree((void *)in.words));

    for (int i = 0; i < N_STORED * 2 * h->n_kv_heads; i++) {
        uint8_t bytes[KV_HEAD_BYTES_MAX];
        float *head = layer->stored + i * h->dim;
        if (i / h->n_kv_heads % 2)
            kv_encode(h->kv_type, head, h->dim, bytes);
        else
            kv_encode_key(h->kv_type, head, no_centre, h->dim, bytes);
        kv_decode(h->kv_type, bytes, h->dim, head);
    }
}

static void layer_init(struct layer *layer, cudaStream_t stream, struct layer_shape shape,
                       enum kv_type type)
{
    int padded_dim = padded_head_dim(shape.head_dim);
    int slab_bytes = PAGE_TOKENS * (int)kv_head_bytes(type, padded_dim);
    int n_floats = N_STORED * 2 * shape.n_kv_heads * shape.head_dim;
    *layer = (struct layer){stream,
                            shape,
                            {shape.n_heads, shape.n_kv_heads, shape.head_dim, padded_dim,
                             .page_bytes = (size_t)shape.n_kv_heads * 2 * slab_bytes,
                             .slab_bytes = slab_bytes, .kv_type = type, .window = shape.window},
                            .stored = xcalloc(n_floats, sizeof(float))};
    assert_false(cudaMalloc((void **)&layer->heads.cache, N_PAGES * layer->heads.page_bytes));
    uint64_t random = (uint64_t)shape.head_dim << 32;
    for (int i = 0; i < n_floats; i++)
        layer->stored[i] = random_signed(&random);
    for (size_t i = 0; i < ARRAY_SIZE(*layer->block_tables); i++)
        for (int seq = 0; seq < 2; seq++)
            layer->block_tables[seq][i] = (int32_t)random_below(&random, N_PAGES);
    fill_pages(layer);
    assert_int_equal(kernel_attention_prepare(), cudaSuccess);
}

static void layer_destroy(struct layer *layer)
{
    cudaFree(layer->heads.cache);
    free(layer->stored);
}

/* Large, so that attention is sharp and a segment's max differs from the next one's. */
static uint16_t query_at(int position, int head, int channel)
{
    return f16_from_f32(16 * (float)random_unit_at(position, head << 16 | channel) - 8);
}

/* Returns the output as [row][head][dim]. */
static float *attend(const struct layer *layer, struct attention_limits limits,
                     struct batch_seq *seqs, int n_seqs, int bucket)
{
    struct step_input in = upload_seqs(layer, limits, seqs, n_seqs, bucket);
    struct attention_args args = {layer->heads, .scale = 1 / sqrtf((float)layer->heads.dim)};
    struct heads *h = &args.heads;
    size_t query_bytes = sizeof(uint16_t) * in.n_rows * h->n_heads * h->padded_dim;
    CLEANUP(freep) uint16_t *queries = xcalloc(query_bytes, 1);
    for (const struct batch_seq *seq = seqs; seq < seqs + n_seqs; seq++)
        for (int i = 0; i < seq->n_rows * h->n_heads; i++)
            for (int j = 0; j < h->dim; j++)
                queries[(seq->first_row * h->n_heads + i) * h->padded_dim + j] =
                    query_at(seq->position + i / h->n_heads, i % h->n_heads, j);
    h->queries = on_device(queries, query_bytes, layer->stream);

    args.out.floats.stride = h->n_heads * h->dim;
    size_t out_bytes = sizeof(float) * in.n_rows * args.out.floats.stride;
    assert_false(cudaMalloc((void **)&args.out.floats.data, out_bytes) ||
                 cudaMalloc((void **)&args.partials, limits.n_partials * limits.partial_bytes));
    assert_int_equal(kernel_attention(&args, &in, layer->stream), cudaSuccess);
    float *out = xmalloc(out_bytes);
    from_device(out, args.out.floats.data, out_bytes, layer->stream);
    assert_false(cudaFree(args.partials) || cudaFree(h->queries) || cudaFree((void *)in.words));
    return out;
}

static void assert_exact_softmax(const struct layer *layer, int position, int head,
                                 const float *got)
{
    const struct heads *h = &layer->heads;
    int width = h->n_kv_heads * h->dim, kv_head = head / (h->n_heads / h->n_kv_heads);
    int counts[N_STORED] = {0};
    for (int t = window_start(h->window, position); t <= position; t++)
        counts[layer->block_tables[0][t / PAGE_TOKENS] * PAGE_TOKENS + t % PAGE_TOKENS]++;
    double total = 0, sums[KV_HEAD_DIM_MAX] = {0};
    for (int t = 0; t < N_STORED; t++) {
        const float *key = layer->stored + t * 2 * width + kv_head * h->dim, *value = key + width;
        double dot = 0;
        for (int i = 0; i < h->dim; i++)
            dot += (double)f16_to_f32(query_at(position, head, i)) * key[i];
        double weight = counts[t] * exp(dot / sqrt(h->dim));
        total += weight;
        for (int i = 0; i < h->dim; i++)
            sums[i] += weight * value[i];
    }
    for (int i = 0; i < h->dim; i++)
        if (!(fabs(got[i] - sums[i] / total) < 2e-3))
            fail_msg("type %d, heads of %d, at %d: %g, not %g", h->kv_type, h->dim, position,
                     got[i], sums[i] / total);
}

/*
 * Computes `n_rows` from `position` as one unsplit chunk. Then computes parts of them again: as
 * decodes, drafts and chunks, in and out of buckets, beside another sequence or alone, on GPUs of
 * several sizes, and with the scratch memory short or ample.
 */
static void check_invariance(cudaStream_t stream, struct layer_shape shape, enum kv_type type,
                             int position, int n_rows)
{
    static const struct {
        int n_rows, n_other_rows, bucket, n_sms, n_partials;
    } trials[] = {
        {1, 0, 1, H100_SMS, 200},  {1, 0, 0, 0, 1},
        {1, 20, 0, 2, 200},        {5, 2, 8, 8, 1000},
        {4, 0, 4, H100_SMS, 12},   {3, 1, 0, 1, 400},
        {17, 1, 0, H100_SMS, 999}, {18, 0, 0, H100_SMS, 4 * 18},
    };
    CLEANUP(layer_destroy) struct layer layer;
    layer_init(&layer, stream, shape, type);
    int width = shape.n_heads * shape.head_dim;
    struct batch_seq whole = {0, n_rows, position, .block_tables = {layer.block_tables[0]}};
    CLEANUP(freep) float *expected = attend(&layer, limits_for(shape, CONTEXT, 0), &whole, 1, 0);
    for (int i = 0; i < n_rows * shape.n_heads; i += 5)
        assert_exact_softmax(&layer, position + i / shape.n_heads, i % shape.n_heads,
                             expected + i * shape.head_dim);

    CLEANUP(freep)
    float *split = attend(&layer, limits_for(shape, CONTEXT, H100_SMS), &whole, 1, 0);
    assert_memory_equal(split, expected, sizeof *split * n_rows * width);

    uint64_t random = (uint64_t)shape.head_dim << 32 | type;
    for (size_t i = 0; i < (UNDER_TSAN ? 1 : ARRAY_SIZE(trials)); i++) {
        int n = trials[i].n_rows, first = (int)random_below(&random, n_rows - n + 1);
        struct batch_seq seqs[] = {
            {0, trials[i].n_other_rows, (int)random_below(&random, 150),
             .block_tables = {layer.block_tables[1]}},
            {0, n, position + first, .block_tables = {layer.block_tables[0]}}};
        struct attention_limits limits = limits_for(shape, CONTEXT, trials[i].n_sms);
        limits.n_partials = trials[i].n_partials;
        bool alone = trials[i].n_other_rows == 0;
        CLEANUP(freep)
        float *got = attend(&layer, limits, seqs + alone, 2 - alone, trials[i].bucket);
        assert_memory_equal(got + seqs[1].first_row * width, expected + first * width,
                            sizeof *got * n * width);
    }
}

/* The rows straddle a segment boundary, so that some see nothing of the last segment. */
static void bits_depend_on_the_query_alone(void **state)
{
    static const struct layer_shape shapes[] = {
        {2, 2, 34, 0}, {3, 1, 128, 0}, {2, 1, 200, 0}, {1, 1, 512, 0}};
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
        for (enum kv_type type = KV_F16; type <= KV_NVFP4; type++)
            if (!UNDER_TSAN || (type == i && i % 2 == 0) || (type == KV_Q8 && i == 1))
                check_invariance(*state, shapes[i], type, 500, 22);
}

static void so_they_do_in_long_chunks_and_large_groups(void **state)
{
    check_invariance(*state, (struct layer_shape){1, 1, 2, 0}, KV_F16, 0, N_ROWS_MAX);
    check_invariance(*state, (struct layer_shape){3, 1, 64, 0}, KV_F16, 580, 100);
    check_invariance(*state, (struct layer_shape){19, 1, 16, 0}, KV_Q8, 500, 18);
}

static void so_they_do_where_segments_grow(void **state)
{
    check_invariance(*state, (struct layer_shape){1, 1, 64, 0}, KV_F16, 2040, 20);
    check_invariance(*state, (struct layer_shape){1, 1, 64, 0}, KV_F16, 8192 + 500, 20);
}

/* Windows that start inside a page, a tile and a segment, and one within a single long segment. */
static void so_they_do_in_sliding_windows(void **state)
{
    check_invariance(*state, (struct layer_shape){2, 1, 64, 1}, KV_F16, 120, 20);
    check_invariance(*state, (struct layer_shape){3, 1, 128, 37}, KV_NVFP4, 150, 70);
    check_invariance(*state, (struct layer_shape){2, 1, 256, 390}, KV_F16, 760, 22);
    check_invariance(*state, (struct layer_shape){1, 1, 512, 300}, KV_Q8, 540, 18);
    check_invariance(*state, (struct layer_shape){1, 1, 64, 400}, KV_FP8, 8192 + 500, 20);
}

static void heads_of_any_width_agree_with_ref(void **state)
{
    static const int dims[] = {2, 66, 130, 256, 258, 512};
    for (size_t i = 0; i < ARRAY_SIZE(dims); i++) {
        CLEANUP(test_model_destroy) struct test_model test_model;
        unsigned parts = TEST_MODEL_ATTENTION | TEST_MODEL_ROPE | TEST_MODEL_QK_NORM;
        test_model_init(
            &test_model,
            (struct test_model_shape){parts, 1, 50, 32, {2, 1, dims[i], 0}, .mlp_width = 32},
            FORMAT_F16);
        struct comparison comparison = {&test_model.program, 270, .tolerance = 0.015F};
        struct error error;
        float difference;
        assert_int_equal(comparison_run(&comparison, &backend_cuda,
                                        &(struct backend_config){.n_threads = 1}, &difference,
                                        &error),
                         0);
        assert_true(difference < comparison.tolerance);
    }
}

/* Plans. */

static const struct layer_shape llama_8b = {32, 8, 128, 0};

struct planned {
    struct attention_item items[2048];
    struct attention_merge merges[4096];
    struct attention_work work;
    int window;
};

/* Checks that a launch's items cover each row's keys once, and that its partials are distinct. */
static void check_launch(const struct planned *plan, struct attention_launch launch, int capacity,
                         int *n_keys)
{
    CLEANUP(freep) int *owners = xcalloc(capacity, sizeof *owners); /* 1 + the row */
    for (int i = 0; i < launch.n_items; i++) {
        const struct attention_item *item = &plan->items[launch.first_item + i];
        assert_in_range(item->n_rows, 0, launch.item_rows);
        if (item->is_first)
            assert_int_equal(item->first_key,
                             window_start(plan->window, item->position) & -PAGE_TOKENS);
        else
            assert_int_equal(item->first_key % segment_length(item->first_key), 0);
        assert_true(item->n_rows == 0 || item->first_key < item->end_key);
        int n_stored = 0;
        for (int key = item->first_key; item->n_partials && key < item->end_key;
             key = item->is_first ? item->end_key : segment_end(key))
            n_stored++;
        for (int row = 0; row < item->n_rows; row++) {
            int *seen = &n_keys[item->first_row + row], end = item->position + row + 1;
            assert_int_equal(*seen, item->is_first ? 0 : MIN(item->first_key, end));
            *seen = MIN(item->end_key, end);
            for (int j = 0; j < n_stored; j++) {
                int partial = item->first_partial + row * item->n_partials + j;
                assert_in_range(partial, 0, capacity - 1);
                assert_int_equal(owners[partial], 0);
                owners[partial] = 1 + item->first_row + row;
            }
        }
    }
    for (int i = 0; i < launch.n_merges; i++) {
        struct attention_merge merge = plan->merges[launch.first_merge + i];
        for (int j = merge.first_partial; j < merge.first_partial + merge.n_partials; j++) {
            assert_int_equal(owners[j], 1 + merge.row);
            owners[j] = 0;
        }
    }
    for (int i = 0; i < capacity; i++)
        assert_int_equal(owners[i], 0);
}

static const struct planned *plan_seqs(struct attention_limits limits, int window,
                                       struct batch_seq *seqs, int n_seqs, int bucket)
{
    static const struct row_info rows[4096];
    static struct planned plan;
    memset(&plan, 0, sizeof plan);
    plan.window = window;
    struct batch batch = {.seqs = seqs, .n_seqs = n_seqs};
    for (int i = 0; i < n_seqs; batch.n_tokens += seqs[i++].n_rows)
        seqs[i].first_row = batch.n_tokens;
    attention_plan_step((struct attention_plan){plan.items, plan.merges, window}, &limits, &batch,
                        rows, bucket, &plan.work);
    assert_in_range(plan.work.decode.n_items + plan.work.prefill.n_items, 1,
                    attention_items_max(&limits, bucket ?: n_seqs, bucket ?: batch.n_tokens));

    int n_keys[ARRAY_SIZE(rows)] = {0};
    check_launch(&plan, plan.work.decode, limits.n_partials, n_keys);
    check_launch(&plan, plan.work.prefill, limits.n_partials, n_keys);
    for (const struct batch_seq *seq = seqs; seq < seqs + n_seqs; seq++)
        for (int i = 0; i < seq->n_rows; i++)
            assert_int_equal(n_keys[seq->first_row + i], seq->position + i + 1);
    return &plan;
}

/* Asserts the blocks that one sequence of Llama 3.1 8B gets, and the most keys in any of them. */
static void assert_blocks(int n_sms, int n_rows, int position, int n_blocks, int n_keys)
{
    const struct planned *plan =
        plan_seqs(limits_for(llama_8b, 1 << 17, n_sms), 0,
                  &(struct batch_seq){.n_rows = n_rows, .position = position}, 1, 0);
    int n_found = 0, longest = 0;
    for (const struct attention_item *item = plan->items; item->n_rows; item++) {
        n_found += llama_8b.n_kv_heads * DIV_UP(item->n_rows * 4, prefill_queries(128));
        longest = MAX(longest, item->end_key - item->first_key);
    }
    assert_int_equal(n_found, n_blocks);
    assert_in_range(longest, 1, n_keys);
}

static void few_rows_on_a_long_context_fill_the_gpu(void **state)
{
    assert_blocks(H100_SMS, 32, 32768, 256, 2080);
    assert_blocks(RTX_4090_SMS, 32, 32768, 256, 2080);
    assert_blocks(H100_SMS, 32, 131072 - 32, 256, 8192);
    assert_blocks(H100_SMS, 128, 32768, 256, 8320);
    /* Even halves would overflow the scratch memory, so the first is up to a quarter longer. */
    assert_blocks(H100_SMS, 256, 32768, 256, 16384 * 5 / 4);
    assert_blocks(H100_SMS, 1, 32767, 384, 1024);
    assert_blocks(H100_SMS, 1, 1023, 64, 128);
}

static void a_long_prefill_stores_no_partial(void **state)
{
    const struct planned *plan =
        plan_seqs(limits_for(llama_8b, 1 << 17, H100_SMS), 0,
                  &(struct batch_seq){.n_rows = 2048, .position = 100000}, 1, 0);
    assert_int_equal(plan->work.prefill.n_merges, 0);
}

static void any_batch_is_covered_within_bounded_memory(void **state)
{
    static const struct layer_shape shapes[] = {{32, 8, 128, 0}, {1, 1, 64, 0}, {64, 1, 512, 0}};
    uint64_t random = 0;
    for (int i = 0; i < 300; i++) {
        int context = 64 << random_below(&random, 19);
        struct attention_limits limits = limits_for(shapes[i % 3], context, 1 << i % 9);
        assert_in_range(limits.n_partials * limits.partial_bytes, 1, 128 << 20);
        struct batch_seq seqs[12];
        int n_seqs = 1 + (int)random_below(&random, ARRAY_SIZE(seqs));
        for (int s = 0; s < n_seqs; s++)
            seqs[s] = (struct batch_seq){
                .n_rows = 1 + (int)random_below(&random, 1 << random_below(&random, i % 2 ? 5 : 9)),
                .position = (int)random_below(&random, context >> random_below(&random, 6))};
        int window = i % 5 < 2 ? 1 + (int)random_below(&random, 5000) : 0;
        plan_seqs(limits, window, seqs, n_seqs, i % 2 ? 16 * n_seqs : 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bits_depend_on_the_query_alone),
        cmocka_unit_test(so_they_do_in_long_chunks_and_large_groups),
        cmocka_unit_test(so_they_do_where_segments_grow),
        cmocka_unit_test(so_they_do_in_sliding_windows),
        cmocka_unit_test(heads_of_any_width_agree_with_ref),
        cmocka_unit_test(few_rows_on_a_long_context_fill_the_gpu),
        cmocka_unit_test(a_long_prefill_stores_no_partial),
        cmocka_unit_test(any_batch_is_covered_within_bounded_memory),
    };
    const struct CMUnitTest few[] = {cmocka_unit_test(bits_depend_on_the_query_alone)};
    if (UNDER_TSAN)
        return cmocka_run_group_tests(few, make_stream, destroy_stream);
    return cmocka_run_group_tests(tests, make_stream, destroy_stream);
}
