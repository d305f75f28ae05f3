/*
 * The KV types on CUDA, under the SIMT emulator, against kernels/formats/kv.c.
 *
 * In a whole model, rounding before the store changes some codes, and a bound that allows for that
 * would hide faults. So here the kernels are given the very floats that kv.c is.
 */
#include "common/base/alloc.h"
#include "kernels/cuda/segments.h"
#include "kernels/cuda/upload.h"
#include "kernels/formats/kv.h"
#include "tests/cuda/direct.h"

enum {
    N_HEADS = 2,
    N_KV_HEADS = 2,
    N_ALL_HEADS = N_HEADS + 2 * N_KV_HEADS,
    N_PAGES = 9, /* three tiles, so that shared memory is used again */
    N_ROWS_MAX = N_PAGES * PAGE_TOKENS - 9,
    N_PREFILLED = 17, /* too many for the decode kernel */
    N_PARTIALS = 2,
};

static const int32_t block_table[N_PAGES] = {4, 8, 0, 7, 2, 6, 1, 5, 3};

struct layer {
    cudaStream_t stream;
    struct heads heads;
    int n_rows;
    float qkv[N_ROWS_MAX][N_ALL_HEADS * KV_HEAD_DIM_MAX], centre[N_KV_HEADS * KV_HEAD_DIM_MAX];
};

static float *head_of(struct layer *layer, int row, int head)
{
    return layer->qkv[row] + head * layer->heads.dim;
}

static struct layer *layer_new(cudaStream_t stream, enum kv_type type, int dim, int n_rows)
{
    struct layer *layer = xcalloc(1, sizeof *layer);
    int padded = padded_head_dim(dim), slab_bytes = PAGE_TOKENS * (int)kv_head_bytes(type, padded);
    struct heads *h = &layer->heads;
    *h = (struct heads){N_HEADS,
                        N_KV_HEADS,
                        dim,
                        padded,
                        .page_bytes = (size_t)N_KV_HEADS * 2 * slab_bytes,
                        .slab_bytes = slab_bytes,
                        .kv_type = type};
    assert_false(cudaMalloc((void **)&h->cache, N_PAGES * h->page_bytes) ||
                 cudaMalloc((void **)&h->queries, sizeof(uint16_t) * n_rows * N_HEADS * padded));
    layer->stream = stream;
    layer->n_rows = n_rows;

    uint64_t random = (uint64_t)dim << 32;
    for (int i = 0; i < N_KV_HEADS * dim; i++)
        layer->centre[i] = random_signed(&random);
    for (int row = 0; row < n_rows; row++)
        for (int i = 0; i < N_ALL_HEADS * dim; i++)
            layer->qkv[row][i] = random_signed(&random) * (random_below(&random, 16) ? 1 : 4);
    return layer;
}

/* The last `n` rows, as a step of their own. The caller frees its words. */
static struct step_input upload_rows(const struct layer *layer, int n)
{
    static int32_t words[4096], tokens[N_ROWS_MAX];
    struct upload upload = {words,
                            .attention = {N_HEADS / N_KV_HEADS, N_KV_HEADS, layer->heads.padded_dim,
                                          N_PARTIALS, .n_sms = 2},
                            .layout.n_groups = 1};
    assert_int_equal(cudaMalloc((void **)&upload.device, sizeof words), cudaSuccess);
    struct batch_seq seq = {0, n, layer->n_rows - n, .block_tables = {block_table}};
    struct step_input in = upload_write(&upload, &(struct batch){tokens, &seq, NULL, n, 1, 0}, 0);
    assert_false(
        cudaMemcpyAsync(upload.device, words, sizeof words, cudaMemcpyHostToDevice, layer->stream));
    return in;
}

static void store(struct layer *layer)
{
    struct step_input in = upload_rows(layer, layer->n_rows);
    float *heads = on_device(layer->qkv, sizeof layer->qkv, layer->stream);
    int stride = ARRAY_SIZE(*layer->qkv), dim = layer->heads.dim;
    struct heads_args args = {
        layer->heads,
        .queries.in = {heads, NULL, stride},
        .keys.in = {heads + N_HEADS * dim, NULL, stride},
        .values.in = {heads + (N_HEADS + N_KV_HEADS) * dim, NULL, stride},
        .key_centre = on_device(layer->centre, sizeof layer->centre, layer->stream),
        .end_head = N_ALL_HEADS,
    };
    assert_int_equal(kernel_heads(&args, &in, layer->stream), cudaSuccess);
    assert_false(cudaFree(heads) || cudaFree((void *)args.key_centre) ||
                 cudaFree((void *)in.words));
}

static void encode(struct layer *layer, int row, int kv_head, bool is_value, uint8_t *bytes)
{
    const struct heads *h = &layer->heads;
    if (is_value)
        kv_encode(h->kv_type, head_of(layer, row, N_HEADS + N_KV_HEADS + kv_head), h->dim, bytes);
    else
        kv_encode_key(h->kv_type, head_of(layer, row, N_HEADS + kv_head),
                      layer->centre + kv_head * h->dim, h->dim, bytes);
}

static void assert_same_bits(const struct heads *h, const uint8_t *slab, int token,
                             const uint8_t *expected)
{
    size_t code_bytes = kv_code_bytes(h->kv_type, h->padded_dim);
    size_t scale_bytes = kv_scale_bytes(h->kv_type, h->dim);
    const uint8_t *scales = slab + PAGE_TOKENS * code_bytes,
                  *blocks = scales + PAGE_TOKENS * KV_SCALE_BYTES;
    assert_memory_equal(slab + token * code_bytes, expected + scale_bytes,
                        kv_code_bytes(h->kv_type, h->dim));
    assert_memory_equal(scales + token * KV_SCALE_BYTES, expected, KV_SCALE_BYTES);
    assert_memory_equal(blocks + token * h->padded_dim / KV_BLOCK, expected + KV_SCALE_BYTES,
                        scale_bytes - KV_SCALE_BYTES);
}

static void check_store(cudaStream_t stream, enum kv_type type, int dim)
{
    static const float gains[] = {0, 1e-39F, 1e-20F, 1e-4F, 1e6F, 1e30F, INFINITY, NAN};
    CLEANUP(freep) struct layer *layer = layer_new(stream, type, dim, 20);
    const struct heads *h = &layer->heads;
    for (size_t row = 0; row < ARRAY_SIZE(gains); row++)
        for (int i = 0; i < N_ALL_HEADS * dim; i++)
            layer->qkv[row][i] = layer->qkv[row][i] * gains[row] + 0; /* never -0 */
    store(layer);
    CLEANUP(freep) uint8_t *cache = xmalloc(N_PAGES * h->page_bytes);
    from_device(cache, h->cache, N_PAGES * h->page_bytes, stream);
    assert_false(cudaFree(h->queries));

    for (int row = 0; row < layer->n_rows; row++) {
        for (int slab = 0; slab < 2 * N_KV_HEADS; slab++) {
            uint8_t expected[KV_HEAD_BYTES_MAX];
            encode(layer, row, slab / 2, slab % 2, expected);
            assert_same_bits(
                h, cache + block_table[row / PAGE_TOKENS] * h->page_bytes + slab * h->slab_bytes,
                row % PAGE_TOKENS, expected);
        }
    }
}

static void attend_exactly(struct layer *layer, int row, int head, double *out)
{
    const struct heads *h = &layer->heads;
    float query[KV_HEAD_DIM_MAX], decoded[2][KV_HEAD_DIM_MAX];
    memcpy(query, head_of(layer, row, head), h->dim * sizeof *query);
    kv_rotate(query, h->dim);
    double total = 0;
    for (int t = 0; t <= row; t++) {
        for (int is_value = 0; is_value < 2; is_value++) {
            uint8_t bytes[KV_HEAD_BYTES_MAX];
            encode(layer, t, head / (N_HEADS / N_KV_HEADS), is_value, bytes);
            kv_decode(h->kv_type, bytes, h->dim, decoded[is_value]);
        }
        double dot = 0;
        for (int i = 0; i < h->dim; i++)
            dot += (double)query[i] * decoded[0][i];
        double weight = exp(dot / sqrt(h->dim));
        total += weight;
        for (int i = 0; i < h->dim; i++)
            out[i] += weight * decoded[1][i];
    }
    for (int i = 0; i < h->dim; i++)
        out[i] /= total;
}

/* Checks attention for the last `n` rows. The cached values are about `size` in magnitude. */
static void check_rows(struct layer *layer, int n, float size)
{
    static uint16_t got[N_PREFILLED][N_HEADS * KV_HEAD_DIM_MAX];
    static float partials[N_PARTIALS * N_HEADS * (KV_HEAD_DIM_MAX + PARTIAL_TAIL)];
    int first = layer->n_rows - n, dim = layer->heads.dim;
    struct step_input in = upload_rows(layer, n);
    struct attention_args args = {
        layer->heads,
        {.halves = {on_device(got, sizeof got, layer->stream), ARRAY_SIZE(*got), true}},
        1 / sqrtf((float)dim),
        .partials = on_device(partials, sizeof partials, layer->stream)};
    args.heads.queries += first * N_HEADS * args.heads.padded_dim;
    assert_int_equal(kernel_attention(&args, &in, layer->stream), cudaSuccess);
    from_device(got, args.out.halves.data, sizeof got, layer->stream);
    assert_false(cudaFree(args.partials) || cudaFree((void *)in.words));

    for (int i = 0; i < n * N_HEADS; i++) {
        double expected[KV_HEAD_DIM_MAX] = {0};
        attend_exactly(layer, first + i / N_HEADS, i % N_HEADS, expected);
        for (int j = 0; j < dim; j++) {
            float found = f16_to_f32(got[i / N_HEADS][i % N_HEADS * dim + j]);
            if (isnan(expected[j]) ? !isnan(found) : !(fabs(found - expected[j]) < 2e-3 * size))
                fail_msg("type %d, heads of %d: %g, not %g", args.heads.kv_type, dim, found,
                         expected[j]);
        }
    }
}

/* One KV head's last key and value are NaN, which must reach the last row and no other. */
static void check_attention(cudaStream_t stream, enum kv_type type, int dim, int n_rows, float size)
{
    CLEANUP(freep) struct layer *layer = layer_new(stream, type, dim, n_rows);
    for (int row = 0; row < n_rows; row++)
        for (int i = 0; i < N_KV_HEADS * dim; i++)
            head_of(layer, row, N_HEADS + N_KV_HEADS)[i] *= size;
    *head_of(layer, n_rows - 1, N_HEADS) = *head_of(layer, n_rows - 1, N_HEADS + N_KV_HEADS) = NAN;
    store(layer);
    assert_int_equal(kernel_attention_prepare(), cudaSuccess);
    check_rows(layer, N_PREFILLED, size);
    check_rows(layer, 1, size);
    assert_false(cudaFree(layer->heads.cache) || cudaFree(layer->heads.queries));
}

static void the_store_gives_the_bits_of_kv_encode(void **state)
{
    static const int dims[] = {128, 34, 2, 64, 80, 96, 192, 256, 512};
    for (enum kv_type type = KV_Q8; type <= KV_NVFP4; type++)
        for (size_t i = 0; i < (UNDER_TSAN ? 1 : ARRAY_SIZE(dims)); i++)
            check_store(*state, type, dims[i]);
}

static void attention_reads_what_kv_decode_does(void **state)
{
    if (UNDER_TSAN) {
        check_attention(*state, KV_NVFP4, 64, N_ROWS_MAX, 1);
        return;
    }
    for (enum kv_type type = KV_Q8; type <= KV_NVFP4; type++) {
        check_attention(*state, type, 64, N_ROWS_MAX, 1);
        check_attention(*state, type, 128, N_ROWS_MAX, 1e-3F);
        check_attention(*state, type, 34, 66, 5e3F);
        check_attention(*state, type, 80, 64, 1);
        check_attention(*state, type, 256, 70, 1);
        check_attention(*state, type, 512, 40, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_store_gives_the_bits_of_kv_encode),
        cmocka_unit_test(attention_reads_what_kv_decode_does),
    };
    return cmocka_run_group_tests(tests, make_stream, destroy_stream);
}
