/*
 * Paged flash attention on tensor cores.
 *
 * A block takes one KV head, and streams its keys and values through shared memory, TILE tokens at
 * a time, double-buffered with cp.async. The rows of each mma are the queries that share that KV
 * head, token by token, so grouped-query attention reads the cache once. A quantised cache is
 * loaded as it is, and dequantised to f16 in shared memory.
 *
 *   prefill   FlashAttention-2: each warp has 16 queries of its own, against the whole tile.
 *   decode    Flash-Decoding: blocks split the context. All the warps of a block have the same
 *             queries, each against one page of the tile, and merge_splits() then combines
 *             every warp's partial softmax.
 *
 * In an mma fragment, lane l holds columns 2 (l % 4) and the next, of rows l / 4 and l / 4 + 8.
 */
#include "kernels/cuda/cache.cuh"

constexpr int N_WARPS = PARTIALS_PER_SPLIT, MMA_ROWS = 16, TILE = N_WARPS * PAGE_TOKENS;
static_assert(PREFILL_QUERIES == N_WARPS * MMA_ROWS, "a warp for each 16 queries");

/* Rows are padded, so that the 8 rows of an ldmatrix fall in different banks. */
template <int DIM> struct Tile {
    uint16_t keys[TILE][DIM + 8], values[TILE][DIM + 8];
};

/* A tile's pages in a quantised KV type, as the cache holds them. */
template <int DIM> struct Packed {
    uint4 pages[N_WARPS][2 * PAGE_TOKENS * (DIM + KV_SCALE_BYTES) / sizeof(uint4)];
};

/* A block's shared memory. One tile of `loaded` arrives while the other is in use. */
template <int DIM, bool PACKED> struct Shared {
    Tile<DIM> loaded[2];
};

template <int DIM> struct Shared<DIM, true> {
    Packed<DIM> loaded[2];
    Tile<DIM> dequantised;
};

/* Starts to copy an f16 tile. Positions from n_keys on are not read, and become zeros. */
template <int DIM>
DEVICE void start_loading(Tile<DIM> &tile, const heads &h, const int32_t *block_table,
                          int first_key, int n_keys)
{
    constexpr int PER_KEY = DIM / 8;
    for (int i = (int)threadIdx.x; i < TILE * PER_KEY; i += N_WARPS * WARP) {
        int key = i / PER_KEY, column = i % PER_KEY * 8;
        const uint8_t *slab =
            slab_at(h, block_table, (int)blockIdx.y, min(first_key + key, n_keys - 1));
        const uint16_t *from =
            reinterpret_cast<const uint16_t *>(slab) + key % PAGE_TOKENS * DIM + column;
        cp_async_16(&tile.keys[key][column], from, first_key + key < n_keys);
        cp_async_16(&tile.values[key][column], from + PAGE_TOKENS * DIM, first_key + key < n_keys);
    }
}

/*
 * Starts to copy a quantised tile, a page for each warp. Whatever a page holds from n_keys on is
 * harmless: those keys are masked, and any bytes dequantise to finite values.
 */
template <int DIM>
DEVICE void start_loading(Packed<DIM> &packed, const heads &h, const int32_t *block_table,
                          int first_key, int n_keys)
{
    int key = first_key + warp_id() * PAGE_TOKENS;
    const uint4 *from = reinterpret_cast<const uint4 *>(
        slab_at(h, block_table, (int)blockIdx.y, min(key, n_keys - 1)));
    for (int i = lane_id(); i < 2 * h.slab_bytes / (int)sizeof(uint4); i += WARP)
        cp_async_16(&packed.pages[warp_id()][i], from + i, key < n_keys);
}

template <kv_type TYPE, int DIM>
DEVICE void dequantise_page(Packed<DIM> &packed, int slab_bytes, Tile<DIM> &tile)
{
    constexpr int PER_KEY = DIM / KV_BLOCK;
    uint8_t *keys = reinterpret_cast<uint8_t *>(packed.pages[warp_id()]);
    for (int i = lane_id(); i < PAGE_TOKENS * PER_KEY; i += WARP) {
        int token = i / PER_KEY, block = i % PER_KEY, row = warp_id() * PAGE_TOKENS + token;
        dequantise_block<TYPE>(slot_at(keys, TYPE, DIM, token), block, true,
                               reinterpret_cast<uint4 *>(&tile.keys[row][block * KV_BLOCK]));
        dequantise_block<TYPE>(slot_at(keys + slab_bytes, TYPE, DIM, token), block, false,
                               reinterpret_cast<uint4 *>(&tile.values[row][block * KV_BLOCK]));
    }
}

/* Tile `t` in f16, once its copy has arrived. The whole block must call this. */
template <int DIM> DEVICE const Tile<DIM> &tile_of(Shared<DIM, false> &shared, const heads &, int t)
{
    return shared.loaded[t % 2];
}

template <int DIM> DEVICE const Tile<DIM> &tile_of(Shared<DIM, true> &shared, const heads &h, int t)
{
    if (h.kv_type == KV_Q8)
        dequantise_page<KV_Q8>(shared.loaded[t % 2], h.slab_bytes, shared.dequantised);
    else if (h.kv_type == KV_FP8)
        dequantise_page<KV_FP8>(shared.loaded[t % 2], h.slab_bytes, shared.dequantised);
    else
        dequantise_page<KV_NVFP4>(shared.loaded[t % 2], h.slab_bytes, shared.dequantised);
    __syncthreads();
    return shared.dequantised;
}

/* A lane's part of 16 queries, and of their online softmax. Scores are scaled for exp2f(). */
template <int DIM> struct Queries {
    uint32_t fragments[DIM / 16][4];
    int n_keys[2]; /* that each of the lane's two rows sees; 0 for a row of padding */
    float row_max[2], sum[2], acc[DIM / 8][4];
};

/* One step of the online softmax, over KEYS keys of the tile from `offset` on. */
template <int DIM, int KEYS>
DEVICE void attend_tile(Queries<DIM> &q, const Tile<DIM> &tile, int offset, int first_key,
                        float factor)
{
    int lane = lane_id();
    float scores[KEYS / 8][4] = {};
    UNROLL
    for (int k = 0; k < KEYS / 16; k++) {
        UNROLL
        for (int d = 0; d < DIM / 16; d++) {
            uint32_t b[4];
            ldmatrix_x4(
                b,
                &tile.keys[offset + k * 16 + lane / 16 * 8 + lane % 8][d * 16 + lane / 8 % 2 * 8]);
            mma_16x8x16(scores[2 * k], q.fragments[d], b[0], b[1]);
            mma_16x8x16(scores[2 * k + 1], q.fragments[d], b[2], b[3]);
        }
    }

    UNROLL
    for (int r = 0; r < 2; r++) {
        float row_max = q.row_max[r];
        UNROLL
        for (int i = 0; i < KEYS / 4; i++) {
            float &score = scores[i / 2][2 * r + i % 2];
            int key = first_key + offset + i / 2 * 8 + lane % 4 * 2 + i % 2;
            score = key < q.n_keys[r] ? score * factor : -INFINITY;
            row_max = fmaxf(row_max, score);
        }
        row_max = warp_reduce<Max, 4>(row_max);
        float old = exp2f(q.row_max[r] - row_max);
        q.row_max[r] = row_max;
        q.sum[r] *= old;
        UNROLL
        for (int i = 0; i < KEYS / 4; i++) {
            float &score = scores[i / 2][2 * r + i % 2];
            q.sum[r] += score = exp2f(score - row_max);
        }
        UNROLL
        for (int i = 0; i < DIM / 4; i++)
            q.acc[i / 2][2 * r + i % 2] *= old;
    }

    UNROLL
    for (int k = 0; k < KEYS / 16; k++) {
        const float *low = scores[2 * k], *high = scores[2 * k + 1];
        const uint32_t weights[4] = {pack_f16(low[0], low[1]), pack_f16(low[2], low[3]),
                                     pack_f16(high[0], high[1]), pack_f16(high[2], high[3])};
        UNROLL
        for (int d = 0; d < DIM / 16; d++) {
            uint32_t b[4];
            ldmatrix_x4_trans(b, &tile.values[offset + k * 16 + lane % 16][d * 16 + lane / 16 * 8]);
            mma_16x8x16(q.acc[2 * d], weights, b[0], b[1]);
            mma_16x8x16(q.acc[2 * d + 1], weights, b[2], b[3]);
        }
    }
}

/* One warp's result for a decode: padded_dim accumulators, then the max and the sum. */
DEVICE float *partial_at(const attention_args &a, int first_split, int head, int index)
{
    size_t split = first_split + index / N_WARPS;
    return a.partials + ((split * a.heads.n_heads + head) * N_WARPS + index % N_WARPS) *
                            (a.heads.padded_dim + 2);
}

/* The grid is (item, KV head, chunk). Only a decode has chunks: of 16 of the group's queries. */
template <int DIM, bool PACKED, bool DECODE>
static __global__ void __launch_bounds__(N_WARPS *WARP)
    flash_attention(attention_args a, step_input in)
{
    const heads &h = a.heads;
    attention_item item = (DECODE ? in.splits : in.prefills)[blockIdx.x];
    int group = h.n_heads / h.n_kv_heads, n_queries = item.n_rows * group;
    if (item.first_query >= n_queries)
        return; /* The item is padding, or is for a layer with a larger group. */
    int first_query = DECODE ? (int)blockIdx.z * MMA_ROWS : item.first_query + warp_id() * MMA_ROWS;

    Queries<DIM> q = {};
    UNROLL
    for (int r = 0; r < 2; r++) {
        int query = first_query + r * 8 + lane_id() / 4;
        q.row_max[r] = -1e30F; /* Finite, so that a row which has seen no key yet makes no NaN. */
        if (query >= n_queries)
            continue;
        q.n_keys[r] = item.position + query / group + 1;
        size_t head = (size_t)(item.first_row + query / group) * h.n_heads + blockIdx.y * group +
                      query % group;
        const uint32_t *pairs = reinterpret_cast<const uint32_t *>(h.queries + head * DIM);
        UNROLL
        for (int i = 0; i < DIM / 8; i++)
            q.fragments[i / 2][i % 2 * 2 + r] = pairs[i * 4 + lane_id() % 4];
    }

    int n_keys =
        item.position + 1 + (min(item.first_query + PREFILL_QUERIES, n_queries) - 1) / group;
    int n_tiles = (n_keys + TILE - 1) / TILE;
    int first = n_tiles * item.split / item.n_splits,
        end = n_tiles * (item.split + 1) / item.n_splits;
    const int32_t *block_table = in.words + item.block_table;
    auto &shared = *static_cast<Shared<DIM, PACKED> *>(dynamic_shared());
    float factor = (float)M_LOG2E * a.scale;

    if (first < end)
        start_loading(shared.loaded[first % 2], h, block_table, first * TILE, n_keys);
    for (int t = first; t < end; t++) {
        cp_async_commit();
        cp_async_wait<0>();
        __syncthreads(); /* This tile has arrived, and every warp is done with the other. */
        if (t + 1 < end)
            start_loading(shared.loaded[(t + 1) % 2], h, block_table, (t + 1) * TILE, n_keys);
        const Tile<DIM> &tile = tile_of(shared, h, t);
        int offset = DECODE ? warp_id() * PAGE_TOKENS : 0;
        if (first_query < n_queries && t * TILE + offset < n_keys)
            attend_tile<DIM, DECODE ? PAGE_TOKENS : TILE>(q, tile, offset, t * TILE, factor);
    }

    UNROLL
    for (int r = 0; r < 2; r++) {
        float sum = warp_reduce<Add, 4>(q.sum[r]), inverse = 1 / sum;
        int query = first_query + r * 8 + lane_id() / 4,
            head = (int)blockIdx.y * group + query % group;
        float *partial = partial_at(a, (int)blockIdx.x, head, warp_id());
        if (DECODE && query < n_queries && lane_id() % 4 == 0) {
            partial[DIM] = q.row_max[r];
            partial[DIM + 1] = sum;
        }
        UNROLL
        for (int i = 0; i < DIM / 4; i++) {
            int column = i / 2 * 8 + lane_id() % 4 * 2 + i % 2;
            float value = q.acc[i / 2][2 * r + i % 2];
            if (DECODE && query < n_queries)
                partial[column] = value;
            else if (query < n_queries && column < h.dim)
                store_value(a.out, item.first_row + query / group, head * h.dim + column,
                            value * inverse);
        }
    }
}

/* Merges a decode's partials. The grid is (decode, head), with a thread for each element. */
static __global__ void merge_splits(attention_args a, step_input in)
{
    int first = in.decodes[blockIdx.x], head = (int)blockIdx.y, column = (int)threadIdx.x;
    if (first < 0)
        return;
    int n_partials = in.splits[first].n_splits * N_WARPS, dim = a.heads.padded_dim;
    float row_max = -INFINITY, sum = 0, acc = 0;
    for (int i = lane_id(); i < n_partials; i += WARP)
        row_max = fmaxf(row_max, partial_at(a, first, head, i)[dim]);
    row_max = warp_reduce<Max>(row_max);
    UNROLL_LOADS
    for (int i = 0; i < n_partials; i++) {
        const float *partial = partial_at(a, first, head, i);
        float weight = exp2f(partial[dim] - row_max);
        sum += weight * partial[dim + 1];
        acc += weight * partial[column];
    }
    if (column < a.heads.dim)
        store_value(a.out, in.splits[first].first_row, head * a.heads.dim + column, acc / sum);
}

struct Variant {
    void (*prefill)(attention_args, step_input), (*decode)(attention_args, step_input);
    size_t shared_bytes;
};

template <int DIM, bool PACKED> static constexpr Variant variant()
{
    static_assert(sizeof(Shared<DIM, PACKED>) <= 99 << 10, "what a consumer GPU gives a block");
    return {flash_attention<DIM, PACKED, false>, flash_attention<DIM, PACKED, true>,
            sizeof(Shared<DIM, PACKED>)};
}

static const Variant variants[] = {variant<64, false>(), variant<64, true>(), variant<128, false>(),
                                   variant<128, true>()};

static const Variant &variant_for(const heads &h)
{
    return variants[2 * (h.padded_dim > 64) + (h.kv_type != KV_F16)];
}

cudaError_t kernel_attention_prepare(void)
{
    cudaError_t status = cudaSuccess;
    for (const Variant &each : variants) {
        status = status != cudaSuccess ? status : allow_shared(each.prefill, each.shared_bytes);
        status = status != cudaSuccess ? status : allow_shared(each.decode, each.shared_bytes);
    }
    return status;
}

cudaError_t kernel_prefill(const attention_args *args, const step_input *in, cudaStream_t stream)
{
    const Variant &kernels = variant_for(args->heads);
    return launch(kernels.prefill, dim3(in->n_prefills, args->heads.n_kv_heads), N_WARPS * WARP,
                  kernels.shared_bytes, stream, *args, *in);
}

cudaError_t kernel_decode(const attention_args *args, const step_input *in, cudaStream_t stream)
{
    const heads &h = args->heads;
    dim3 grid(in->n_splits, h.n_kv_heads, blocks_for(h.n_heads / h.n_kv_heads, MMA_ROWS));
    const Variant &kernels = variant_for(h);
    cudaError_t status =
        launch(kernels.decode, grid, N_WARPS * WARP, kernels.shared_bytes, stream, *args, *in);
    if (status != cudaSuccess)
        return status;
    return launch(merge_splits, dim3(in->n_decodes, h.n_heads), h.padded_dim, 0, stream, *args,
                  *in);
}
