/*
 * Paged flash attention on tensor cores.
 *
 * A block takes one KV head, and streams its keys and values through shared memory, TILE at a time
 * and a tile ahead. The rows of the matrix products are the queries of that head's group, token by
 * token. A cache that is not f16 is loaded as it is, and widened in shared memory.
 *
 *   prefill   each warp has 16 queries of its own, against the whole tile
 *   decode    all warps have the same queries, each against a page of the tile; blocks split the
 *             context, and `join` merges all those pieces
 *
 * In a fragment, lane l holds columns 2 (l % 4) and the next, of rows l / 4 and l / 4 + 8.
 */
#include "kernels/cuda/cache.cuh"

constexpr int N_WARPS = DECODE_PIECES, MMA_ROWS = 16, TILE = N_WARPS * PAGE_TOKENS;
static_assert(PREFILL_QUERIES == N_WARPS * MMA_ROWS, "a warp for each 16 queries");

/* Padded, so that the 8 rows of an ldmatrix fall in different banks. */
template <int DIM> struct Tile {
    uint16_t keys[TILE][DIM + 8], values[TILE][DIM + 8];
};

/* A tile's pages, as any type but f16 has them. */
template <int DIM> struct Packed {
    uint4 pages[N_WARPS][2 * PAGE_TOKENS * (DIM + KV_SCALE_BYTES) / sizeof(uint4)];
};

/* A block's shared memory. One of `loaded` arrives while the other is used. */
template <int DIM, bool PACKED> struct Shared {
    Tile<DIM> loaded[2];
};

template <int DIM> struct Shared<DIM, true> {
    Packed<DIM> loaded[2];
    Tile<DIM> widened;
};

/* Past n_keys it reads nothing, and gives zeros. */
template <int DIM>
DEVICE void start_loading(Tile<DIM> &tile, const heads &h, const int32_t *pages, int first_key,
                          int n_keys)
{
    constexpr int PER_KEY = DIM / 8;
    for (int i = (int)threadIdx.x; i < TILE * PER_KEY; i += N_WARPS * WARP) {
        int key = i / PER_KEY, column = i % PER_KEY * 8;
        const uint8_t *slab = slab_at(h, pages, (int)blockIdx.y, min(first_key + key, n_keys - 1));
        const uint16_t *from =
            reinterpret_cast<const uint16_t *>(slab) + key % PAGE_TOKENS * DIM + column;
        cp_async_16(&tile.keys[key][column], from, first_key + key < n_keys);
        cp_async_16(&tile.values[key][column], from + PAGE_TOKENS * DIM, first_key + key < n_keys);
    }
}

/* A warp takes a whole page. What that holds past n_keys is masked, and widens to finite values. */
template <int DIM>
DEVICE void start_loading(Packed<DIM> &packed, const heads &h, const int32_t *pages, int first_key,
                          int n_keys)
{
    int key = first_key + warp_id() * PAGE_TOKENS;
    const uint4 *from =
        reinterpret_cast<const uint4 *>(slab_at(h, pages, (int)blockIdx.y, min(key, n_keys - 1)));
    for (int i = lane_id(); i < 2 * h.slab_bytes / (int)sizeof(uint4); i += WARP)
        cp_async_16(&packed.pages[warp_id()][i], from + i, key < n_keys);
}

template <kv_type TYPE, int DIM>
DEVICE void widen_page(Packed<DIM> &packed, int slab_bytes, Tile<DIM> &tile)
{
    constexpr int PER_KEY = DIM / KV_BLOCK;
    uint8_t *keys = reinterpret_cast<uint8_t *>(packed.pages[warp_id()]);
    for (int i = lane_id(); i < PAGE_TOKENS * PER_KEY; i += WARP) {
        int token = i / PER_KEY, block = i % PER_KEY, row = warp_id() * PAGE_TOKENS + token;
        widen_block<TYPE>(slot_at(keys, TYPE, DIM, token), block, true,
                          reinterpret_cast<uint4 *>(&tile.keys[row][block * KV_BLOCK]));
        widen_block<TYPE>(slot_at(keys + slab_bytes, TYPE, DIM, token), block, false,
                          reinterpret_cast<uint4 *>(&tile.values[row][block * KV_BLOCK]));
    }
}

/* Tile `t`, once it has been loaded. The whole block calls this. */
template <int DIM> DEVICE const Tile<DIM> &tile_of(Shared<DIM, false> &shared, const heads &, int t)
{
    return shared.loaded[t % 2];
}

template <int DIM> DEVICE const Tile<DIM> &tile_of(Shared<DIM, true> &shared, const heads &h, int t)
{
    if (h.kv_type == KV_Q8)
        widen_page<KV_Q8>(shared.loaded[t % 2], h.slab_bytes, shared.widened);
    else if (h.kv_type == KV_FP8)
        widen_page<KV_FP8>(shared.loaded[t % 2], h.slab_bytes, shared.widened);
    else
        widen_page<KV_NVFP4>(shared.loaded[t % 2], h.slab_bytes, shared.widened);
    __syncthreads();
    return shared.widened;
}

/* A lane's part of 16 queries, and of their softmax so far, in powers of two. */
template <int DIM> struct Queries {
    uint32_t fragments[DIM / 16][4];
    int n_keys[2]; /* that each of its two rows sees; 0 for a row that is not there */
    float peak[2], sum[2], mix[DIM / 8][4];
};

template <int DIM, int KEYS>
DEVICE void absorb(Queries<DIM> &q, const Tile<DIM> &tile, int offset, int first_key, float factor)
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
        float peak = q.peak[r];
        UNROLL
        for (int i = 0; i < KEYS / 4; i++) {
            float &score = scores[i / 2][2 * r + i % 2];
            int key = first_key + offset + i / 2 * 8 + lane % 4 * 2 + i % 2;
            score = key < q.n_keys[r] ? score * factor : -INFINITY;
            peak = fmaxf(peak, score);
        }
        peak = warp_reduce<Larger, 4>(peak);
        float old = exp2f(q.peak[r] - peak);
        q.peak[r] = peak;
        q.sum[r] *= old;
        UNROLL
        for (int i = 0; i < KEYS / 4; i++) {
            float &score = scores[i / 2][2 * r + i % 2];
            q.sum[r] += score = exp2f(score - peak);
        }
        UNROLL
        for (int i = 0; i < DIM / 4; i++)
            q.mix[i / 2][2 * r + i % 2] *= old;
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
            mma_16x8x16(q.mix[2 * d], weights, b[0], b[1]);
            mma_16x8x16(q.mix[2 * d + 1], weights, b[2], b[3]);
        }
    }
}

DEVICE float *piece_at(const attend_args &a, int first_split, int head, int piece)
{
    size_t split = first_split + piece / N_WARPS;
    return a.partials + ((split * a.heads.n_heads + head) * N_WARPS + piece % N_WARPS) *
                            (a.heads.padded_dim + 2);
}

/* The grid is (item, KV head, and for a decode, 16 queries of the group). */
template <int DIM, bool PACKED, bool DECODE>
static __global__ void __launch_bounds__(N_WARPS *WARP) attend(attend_args a, step_input in)
{
    const heads &h = a.heads;
    attend_item item = (DECODE ? in.splits : in.prefills)[blockIdx.x];
    int group = h.n_heads / h.n_kv_heads, n_queries = item.n_rows * group;
    if (item.first_query >= n_queries)
        return; /* The item is padding, or is for a layer with a larger group. */
    int first_query = DECODE ? (int)blockIdx.z * MMA_ROWS : item.first_query + warp_id() * MMA_ROWS;

    Queries<DIM> q = {};
    UNROLL
    for (int r = 0; r < 2; r++) {
        int query = first_query + r * 8 + lane_id() / 4;
        q.peak[r] = -1e30F; /* Finite, so that a row which has seen no key yet makes no NaN. */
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
    const int32_t *pages = in.words + item.page_table;
    auto &shared = *static_cast<Shared<DIM, PACKED> *>(dynamic_shared());
    float factor = (float)M_LOG2E * a.scale;

    if (first < end)
        start_loading(shared.loaded[first % 2], h, pages, first * TILE, n_keys);
    for (int t = first; t < end; t++) {
        cp_async_commit();
        cp_async_wait<0>();
        __syncthreads(); /* This tile has come for all, and all are done with the other. */
        if (t + 1 < end)
            start_loading(shared.loaded[(t + 1) % 2], h, pages, (t + 1) * TILE, n_keys);
        const Tile<DIM> &tile = tile_of(shared, h, t);
        int offset = DECODE ? warp_id() * PAGE_TOKENS : 0;
        if (first_query < n_queries && t * TILE + offset < n_keys)
            absorb<DIM, DECODE ? PAGE_TOKENS : TILE>(q, tile, offset, t * TILE, factor);
    }

    UNROLL
    for (int r = 0; r < 2; r++) {
        float sum = warp_reduce<Add, 4>(q.sum[r]), inverse = 1 / sum;
        int query = first_query + r * 8 + lane_id() / 4,
            head = (int)blockIdx.y * group + query % group;
        float *piece = piece_at(a, (int)blockIdx.x, head, warp_id());
        if (DECODE && query < n_queries && lane_id() % 4 == 0) {
            piece[DIM] = q.peak[r];
            piece[DIM + 1] = sum;
        }
        UNROLL
        for (int i = 0; i < DIM / 4; i++) {
            int column = i / 2 * 8 + lane_id() % 4 * 2 + i % 2;
            float value = q.mix[i / 2][2 * r + i % 2];
            if (DECODE && query < n_queries)
                piece[column] = value;
            else if (query < n_queries && column < h.dim)
                put(a.out, item.first_row + query / group, head * h.dim + column, value * inverse);
        }
    }
}

/* The grid is (decode, head), with a thread for each value. */
static __global__ void join(attend_args a, step_input in)
{
    int first = in.decodes[blockIdx.x], head = (int)blockIdx.y, column = (int)threadIdx.x;
    if (first < 0)
        return;
    int n_pieces = in.splits[first].n_splits * N_WARPS, dim = a.heads.padded_dim;
    float peak = -INFINITY, sum = 0, mix = 0;
    for (int i = lane_id(); i < n_pieces; i += WARP)
        peak = fmaxf(peak, piece_at(a, first, head, i)[dim]);
    peak = warp_reduce<Larger>(peak);
    UNROLL_LOADS
    for (int i = 0; i < n_pieces; i++) {
        const float *piece = piece_at(a, first, head, i);
        float weight = exp2f(piece[dim] - peak);
        sum += weight * piece[dim + 1];
        mix += weight * piece[column];
    }
    if (column < a.heads.dim)
        put(a.out, in.splits[first].first_row, head * a.heads.dim + column, mix / sum);
}

struct Variant {
    void (*prefill)(attend_args, step_input), (*decode)(attend_args, step_input);
    size_t shared_bytes;
};

template <int DIM, bool PACKED> static constexpr Variant variant()
{
    static_assert(sizeof(Shared<DIM, PACKED>) <= 99 << 10, "what a consumer card gives a block");
    return {attend<DIM, PACKED, false>, attend<DIM, PACKED, true>, sizeof(Shared<DIM, PACKED>)};
}

static const Variant variants[] = {variant<64, false>(), variant<64, true>(), variant<128, false>(),
                                   variant<128, true>()};

static const Variant &variant_for(const heads &h)
{
    return variants[2 * (h.padded_dim > 64) + (h.kv_type != KV_F16)];
}

cudaError_t kernel_attend_prepare(void)
{
    cudaError_t status = cudaSuccess;
    for (const Variant &each : variants) {
        status = status != cudaSuccess ? status : allow_shared(each.prefill, each.shared_bytes);
        status = status != cudaSuccess ? status : allow_shared(each.decode, each.shared_bytes);
    }
    return status;
}

cudaError_t kernel_prefill(const attend_args *args, const step_input *in, cudaStream_t stream)
{
    const Variant &kernels = variant_for(args->heads);
    return launch(kernels.prefill, dim3(in->n_prefills, args->heads.n_kv_heads), N_WARPS * WARP,
                  kernels.shared_bytes, stream, *args, *in);
}

cudaError_t kernel_decode(const attend_args *args, const step_input *in, cudaStream_t stream)
{
    const heads &h = args->heads;
    dim3 grid(in->n_splits, h.n_kv_heads, blocks_for(h.n_heads / h.n_kv_heads, MMA_ROWS));
    const Variant &kernels = variant_for(h);
    cudaError_t status =
        launch(kernels.decode, grid, N_WARPS * WARP, kernels.shared_bytes, stream, *args, *in);
    if (status != cudaSuccess)
        return status;
    return launch(join, dim3(in->n_decodes, h.n_heads), h.padded_dim, 0, stream, *args, *in);
}
