/*
 * Paged flash attention on tensor cores, with the same bits for a query in any batch.
 *
 * The context is cut into segments at absolute positions (segments.h). Each segment gets a fresh
 * online softmax, one tile of keys at a time, and the segments' results are merged left to right.
 * A block merges the segments that it walks in registers. If a context is split among blocks, they
 * store partial results, and merge_partials() continues the same chain with the same function.
 * Three rules keep the bits equal:
 *
 *   - The order of every sum depends only on the head's width and the key's position.
 *   - A key that a query cannot see has weight 0, so a tile or segment of such keys changes nothing
 *     but the sign of a zero, which normalise() clears.
 *   - Every product is an explicit __fmul_rn() or fmaf(), so that the compiler cannot contract it
 *     in one kernel and not in another.
 *
 * A block takes one KV head. The rows of each mma are the queries that share that KV head, token by
 * token, so grouped-query attention and drafts read the cache once. In an mma fragment, lane l
 * holds columns 2 (l % 4) and the next, of rows l / 4 and l / 4 + 8.
 */
#include "kernels/cuda/cache.cuh"
#include "kernels/cuda/segments.h"

constexpr int N_WARPS = 4, N_THREADS = N_WARPS * WARP, MMA_ROWS = 16;

/* Half of a consumer GPU's 100 KiB for an SM, less the 1 KiB that the driver takes for a block. */
constexpr int SHARED_BYTES_MAX = 49 << 10;

static constexpr int smaller(int a, int b)
{
    return a < b ? a : b;
}

/*
 * The geometry of one kernel. PACKED is for a quantised cache.
 *
 * A team is the TEAM warps that share 16 queries. In a prefill, each warp is a team of its own, as
 * in FlashAttention-2, unless a head is too wide for one warp's registers. A decode has few
 * queries, so the whole block is one team. A team's warps each score some channels of some keys,
 * and swap the scores through shared memory. Each then repeats the softmax, and accumulates its own
 * columns of the output. TILE and CHANNELS decide the order of sums, and so must not depend on
 * TEAM.
 */
template <int DIM_, bool PACKED_, int TEAM_> struct Shape {
    static constexpr int DIM = DIM_, TEAM = TEAM_;
    static constexpr bool PACKED = PACKED_;

    static constexpr int TILE = smaller(64, 8192 / DIM); /* keys in a step of the online softmax */
    static constexpr int QUERIES = N_WARPS / TEAM * MMA_ROWS; /* in a block */
    static constexpr int CHANNELS = smaller(DIM, 128), CHANNEL_PARTS = DIM / CHANNELS;
    static constexpr int KEYS = TILE * CHANNEL_PARTS / TEAM; /* that a warp scores, by CHANNELS */
    static constexpr int COLUMNS = DIM / TEAM;               /* of a warp's output */
    static constexpr int PAGES = TILE / PAGE_TOKENS, WARPS_PER_PAGE = N_WARPS / PAGES;
    static constexpr int BLOCKS_PER_SM = COLUMNS <= 32 ? 3 : 2; /* to leave registers for */

    /* Keys or values. Rows are padded, so that the 8 rows of an ldmatrix are in different banks. */
    using Tile = uint16_t[TILE][DIM + 8];
    using Slabs = uint4[PAGES][PAGE_TOKENS * (DIM + KV_SCALE_BYTES) / sizeof(uint4)];
    using Scores = float4[N_WARPS][KEYS / 8][WARP];

    /* Shared memory holds a team's Scores, a dequantised Tile, and as many stages as then fit. */
    static constexpr int TILE_OFFSET = TEAM > 1 ? sizeof(Scores) : 0;
    static constexpr int STAGES_OFFSET = TILE_OFFSET + (PACKED ? sizeof(Tile) : 0);
    static constexpr int STAGE_BYTES = PACKED ? sizeof(Slabs) : sizeof(Tile);
    static constexpr int N_STAGES = smaller(4, (SHARED_BYTES_MAX - STAGES_OFFSET) / STAGE_BYTES);
    static constexpr int SHARED_BYTES = STAGES_OFFSET + N_STAGES * STAGE_BYTES;

    static_assert(N_STAGES >= 2 && SHARED_BYTES <= SHARED_BYTES_MAX, "two blocks on an SM");
    static_assert(SEGMENT_KEYS_MIN % TILE == 0, "no tile is in two segments");
};

template <typename T> DEVICE T &shared_at(int offset)
{
    return *reinterpret_cast<T *>(static_cast<char *>(dynamic_shared()) + offset);
}

/*
 * Streams a KV head through a ring of stages in shared memory, with cp.async. Load 2 t is the keys
 * of tile t, and load 2 t + 1 is its values. Separate stages for the two halve the memory that
 * double buffering needs.
 */
struct Pipeline {
    const int32_t *block_table;
    int kv_head, first_key, end_key; /* first_key starts a page. No earlier page is touched. */
};

template <typename S> DEVICE unsigned keys_load(int key)
{
    return (unsigned)key / S::TILE * 2;
}

template <typename S> DEVICE int stage_offset(unsigned load)
{
    return S::STAGES_OFFSET + (int)(load % S::N_STAGES) * S::STAGE_BYTES;
}

/*
 * Pages before first_key become zeros, and in f16 so do positions from end_key on. A quantised page
 * is copied whole, which is harmless: those keys are masked, and any bytes dequantise to finite
 * values.
 */
template <typename S>
DEVICE void start_load(const Pipeline &pipeline, const heads &h, unsigned load)
{
    constexpr int STRIDE = S::WARPS_PER_PAGE * WARP, PER_KEY = S::DIM / 8;
    int page = (int)(threadIdx.x / STRIDE), first = (int)(threadIdx.x % STRIDE);
    int tile_key = (int)(load / 2 * S::TILE), key = tile_key + page * PAGE_TOKENS;
    int n_keys = key < pipeline.first_key ? 0 : pipeline.end_key - key;
    if (tile_key < pipeline.end_key) {
        const uint4 *slab =
            reinterpret_cast<const uint4 *>(slab_at(h, pipeline.block_table, pipeline.kv_head,
                                                    n_keys > 0 ? key : pipeline.end_key - 1) +
                                            load % 2 * h.slab_bytes);
        if constexpr (S::PACKED) {
            auto &slabs = shared_at<typename S::Slabs>(stage_offset<S>(load));
            UNROLL_NEVER
            for (int i = first; i < h.slab_bytes / (int)sizeof(uint4); i += STRIDE)
                cp_async_16(&slabs[page][i], slab + i, n_keys > 0);
        } else {
            auto &tile = shared_at<typename S::Tile>(stage_offset<S>(load));
            uint16_t *to = &tile[page * PAGE_TOKENS + first / PER_KEY][first % PER_KEY * 8];
            UNROLL
            for (int token = 0; token < PAGE_TOKENS; token += STRIDE / PER_KEY)
                cp_async_16(to + token * (S::DIM + 8), slab + first + token * PER_KEY,
                            token < n_keys - first / PER_KEY);
        }
    }
    cp_async_commit(); /* even if empty, since cp_async_wait() counts groups */
}

template <typename S, kv_type TYPE> DEVICE void dequantise_tile(unsigned load)
{
    constexpr int PER_KEY = S::DIM / KV_BLOCK;
    auto &slabs = shared_at<typename S::Slabs>(stage_offset<S>(load));
    auto &tile = shared_at<typename S::Tile>(S::TILE_OFFSET);
    UNROLL_NEVER
    for (unsigned i = threadIdx.x; i < S::TILE * PER_KEY; i += N_THREADS) {
        int key = (int)(i / PER_KEY), block = (int)(i % PER_KEY);
        Slot slot = slot_at(reinterpret_cast<uint8_t *>(slabs[key / PAGE_TOKENS]), TYPE, S::DIM,
                            key % PAGE_TOKENS);
        dequantise_block<TYPE>(slot, block, load % 2 == 0,
                               reinterpret_cast<uint4 *>(&tile[key][block * KV_BLOCK]));
    }
}

/* A load in f16, valid until the next call, which must be for the next load. This is a barrier. */
template <typename S>
DEVICE const typename S::Tile &await_load(const Pipeline &pipeline, const heads &h, unsigned load)
{
    cp_async_wait<S::N_STAGES - 2>();
    __syncthreads(); /* This load has arrived, and every warp is done with the one before. */
    start_load<S>(pipeline, h, load + S::N_STAGES - 1);
    if constexpr (S::PACKED) {
        if (h.kv_type == KV_Q8)
            dequantise_tile<S, KV_Q8>(load);
        else if (h.kv_type == KV_FP8)
            dequantise_tile<S, KV_FP8>(load);
        else
            dequantise_tile<S, KV_NVFP4>(load);
        __syncthreads();
    }
    return shared_at<typename S::Tile>(S::PACKED ? S::TILE_OFFSET : stage_offset<S>(load));
}

/*
 * One query's softmax over some of its keys. With w = exp2(score - max) for each key, `sum` is the
 * sum of w, and `acc` is the sum of w * value, for N columns.
 */
template <int N> struct Partial {
    float max = -1e30F; /* finite, so that merging two partials of no keys makes no NaN */
    float sum = 0, acc[N] = {};
};

template <int N> DEVICE void merge(Partial<N> &total, const Partial<N> &next)
{
    float max = fmaxf(total.max, next.max);
    float old_weight = exp2_approx(total.max - max), new_weight = exp2_approx(next.max - max);
    total.max = max;
    total.sum = fmaf(next.sum, new_weight, __fmul_rn(total.sum, old_weight));
    UNROLL
    for (int i = 0; i < N; i++)
        total.acc[i] = fmaf(next.acc[i], new_weight, __fmul_rn(total.acc[i], old_weight));
}

/* Adds the head's sink to the denominator. If its term overflows, the output is rightly 0. */
template <int N> DEVICE void add_sink(Partial<N> &total, const attention_args &a, int head)
{
    if (a.sinks)
        total.sum += exp2_approx(fmaf(a.sinks[head], (float)M_LOG2E, -total.max));
}

/* An element of the output. Adding 0 turns -0 into 0. */
template <int N> DEVICE float normalise(const Partial<N> &total, int i)
{
    return fmaf(total.acc[i], 1 / total.sum, 0);
}

/* A partial in the scratch memory: padded_dim accumulators, the max and the sum. */
DEVICE float *partial_at(const attention_args &a, int index, int head)
{
    return a.partials +
           ((size_t)index * a.heads.n_heads + head) * (a.heads.padded_dim + PARTIAL_TAIL);
}

/* A lane's part of a team's 16 queries: two rows of each fragment. */
template <typename S> struct Queries {
    uint32_t fragments[S::CHANNELS / 16][4];
    int end_key[2]; /* each row sees the keys before this; 0 for a row of padding */
};

/* A lane's part of one row's softmax. Of each 8 columns, it has two. */
template <typename S> using RowPartial = Partial<S::COLUMNS / 4>;

template <typename S> DEVICE int team_rank()
{
    return warp_id() % S::TEAM;
}

/* The column of the head that a RowPartial's acc[i] is for. */
template <typename S> DEVICE int column_of(int i)
{
    return team_rank<S>() * S::COLUMNS + i / 2 * 8 + lane_id() % 4 * 2 + i % 2;
}

/* Q times the transpose of K, for this warp's keys and channels. */
template <typename S>
DEVICE void score_keys(const Queries<S> &q, const typename S::Tile &keys, float (*scores)[4])
{
    int lane = lane_id(), rank = team_rank<S>();
    int key = rank / S::CHANNEL_PARTS * S::KEYS + lane / 16 * 8 + lane % 8;
    int channel = rank % S::CHANNEL_PARTS * S::CHANNELS + lane / 8 % 2 * 8;
    UNROLL
    for (int d = 0; d < S::CHANNELS / 16; d++) {
        UNROLL
        for (int k = 0; k < S::KEYS / 16; k++) {
            uint32_t b[4];
            ldmatrix_x4(b, &keys[key + k * 16][channel + d * 16]);
            mma_16x8x16(scores[2 * k], q.fragments[d], b[0], b[1]);
            mma_16x8x16(scores[2 * k + 1], q.fragments[d], b[2], b[3]);
        }
    }
}

template <typename S> DEVICE void share_scores(const float (*scores)[4])
{
    UNROLL
    for (int i = 0; i < S::KEYS / 8; i++)
        shared_at<typename S::Scores>(0)[warp_id()][i][lane_id()] = {scores[i][0], scores[i][1],
                                                                     scores[i][2], scores[i][3]};
}

/* Reads the scores of the whole tile, and adds the parts of a wide head in order of channel. */
template <typename S> DEVICE void gather_scores(float (*scores)[4])
{
    constexpr int PER_WARP = S::KEYS / 8;
    const auto *team = &shared_at<typename S::Scores>(0)[warp_id() - team_rank<S>()];
    UNROLL
    for (int i = 0; i < S::TILE / 8; i++) {
        const auto *parts = team + i / PER_WARP * S::CHANNEL_PARTS;
        float4 sum = parts[0][i % PER_WARP][lane_id()];
        UNROLL
        for (int j = 1; j < S::CHANNEL_PARTS; j++) {
            float4 part = parts[j][i % PER_WARP][lane_id()];
            sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
        }
        scores[i][0] = sum.x, scores[i][1] = sum.y, scores[i][2] = sum.z, scores[i][3] = sum.w;
    }
}

/*
 * One step of the online softmax for the lane's row `r`, which sees the `window` keys before the
 * tile's key `end`. Turns its scores into weights. row.sum counts only this lane's keys.
 */
template <typename S>
DEVICE void weigh_keys(RowPartial<S> &row, int r, float (*scores)[4], int end, unsigned window,
                       float factor)
{
    constexpr int N = S::TILE / 4;
    auto score = [&](int i) -> float & { return scores[i / 2][2 * r + i % 2]; };
    UNROLL
    for (int i = 0; i < N; i++)
        score(i) = __fmul_rn(score(i), factor);
    if (end < S::TILE || (unsigned)end > window) {
        /* How far back the lane's first key is. A key ahead of the query wraps round. */
        unsigned distance = end - 1 - lane_id() % 4 * 2;
        UNROLL
        for (int i = 0; i < N; i++)
            score(i) = distance - (i / 2 * 8 + i % 2) < window ? score(i) : -INFINITY;
    }

    float max = row.max;
    UNROLL
    for (int i = 0; i < N; i++)
        max = fmaxf(max, score(i));
    max = warp_reduce<Max, 4>(max);
    float old_weight = exp2_approx(row.max - max);
    row.max = max;
    row.sum = __fmul_rn(row.sum, old_weight);
    UNROLL
    for (int i = 0; i < N; i++)
        row.sum += score(i) = exp2_approx(score(i) - max);
    UNROLL
    for (float &acc : row.acc)
        acc = __fmul_rn(acc, old_weight);
}

/* Adds the weights times V, for this warp's columns. */
template <typename S>
DEVICE void add_values(RowPartial<S> *rows, const float (*weights)[4],
                       const typename S::Tile &values)
{
    int lane = lane_id(), column = team_rank<S>() * S::COLUMNS + lane / 16 * 8;
    UNROLL
    for (int k = 0; k < S::TILE / 16; k++) {
        const float *low = weights[2 * k], *high = weights[2 * k + 1];
        const uint32_t a[4] = {pack_f16(low[0], low[1]), pack_f16(low[2], low[3]),
                               pack_f16(high[0], high[1]), pack_f16(high[2], high[3])};
        UNROLL
        for (int d = 0; d < S::COLUMNS / 16; d++) {
            uint32_t b[4];
            ldmatrix_x4_trans(b, &values[k * 16 + lane % 16][column + d * 16]);
            UNROLL
            for (int i = 0; i < 4; i += 2) {
                float *top = &rows[0].acc[4 * d + i], *bottom = &rows[1].acc[4 * d + i];
                float c[4] = {top[0], top[1], bottom[0], bottom[1]};
                mma_16x8x16(c, a, b[i], b[i + 1]);
                top[0] = c[0], top[1] = c[1], bottom[0] = c[2], bottom[1] = c[3];
            }
        }
    }
}

/*
 * Attends to the keys from `key` to before `end`, and merges the result into the
 * lane's two `totals`. An `idle` team has no queries, and only helps to load.
 */
template <typename S>
DEVICE void attend_segment(const attention_args &a, const Pipeline &pipeline, const Queries<S> &q,
                           bool idle, int key, int end, RowPartial<S> *totals)
{
    float factor = __fmul_rn((float)M_LOG2E, a.scale);
    unsigned window = a.heads.window ? a.heads.window : INT32_MAX;
    RowPartial<S> rows[2];
    UNROLL_NEVER
    for (; key < end; key += S::TILE) {
        float scores[S::TILE / 8][4] = {};
        const auto &keys = await_load<S>(pipeline, a.heads, keys_load<S>(key));
        if (!idle)
            score_keys(q, keys, scores);
        /* The barriers in await_load() also order the writes and the reads of the shared scores. */
        if constexpr (S::TEAM > 1)
            share_scores<S>(scores);
        const auto &values = await_load<S>(pipeline, a.heads, keys_load<S>(key) + 1);
        if (idle)
            continue;
        if constexpr (S::TEAM > 1)
            gather_scores<S>(scores);
        UNROLL
        for (int r = 0; r < 2; r++)
            weigh_keys<S>(rows[r], r, scores, q.end_key[r] - key, window, factor);
        add_values<S>(rows, scores, values);
    }
    UNROLL
    for (int r = 0; r < 2; r++) {
        rows[r].sum = warp_reduce<Add, 4>(rows[r].sum);
        merge(totals[r], rows[r]);
    }
}

template <typename S> DEVICE void store_partial(const RowPartial<S> &row, float *partial)
{
    UNROLL
    for (int i = 0; i < S::COLUMNS / 4; i += 2)
        *reinterpret_cast<float2 *>(partial + column_of<S>(i)) = {row.acc[i], row.acc[i + 1]};
    if (column_of<S>(0) == 0)
        *reinterpret_cast<float2 *>(partial + S::DIM) = {row.max, row.sum};
}

/* A query's place: its row within an item, and its head. */
struct QueryIndex {
    int row, head;
};

/*
 * The grid is flat: [item][KV head][n_chunks], where a chunk is S::QUERIES of the item's queries.
 * So the blocks that read the same keys run together, and meet in the L2 cache.
 */
template <typename S>
static __global__ void __launch_bounds__(N_THREADS, S::BLOCKS_PER_SM)
    flash_attention(attention_args a, const attention_item *items, const int32_t *words,
                    int n_chunks)
{
    const heads &h = a.heads;
    const attention_item &item = items[blockIdx.x / n_chunks / h.n_kv_heads];
    int kv_head = (int)(blockIdx.x / n_chunks % h.n_kv_heads), group = h.n_heads / h.n_kv_heads;
    int block_query = (int)(blockIdx.x % n_chunks) * S::QUERIES, n_queries = item.n_rows * group;
    if (block_query >= n_queries)
        return;
    int team_query = block_query + warp_id() / S::TEAM * MMA_ROWS;
    auto query_of = [&](int r) { return team_query + r * 8 + lane_id() / 4; };

    /* A split item owes a partial for every segment, even one that these queries cannot see. */
    int last_position = item.position + (block_query + S::QUERIES - 1) / group;
    int end_key = item.n_partials ? item.end_key : min(item.end_key, last_position + 1);
    Pipeline pipeline = {block_table_of(h, words, item.block_tables), kv_head, item.first_key,
                         end_key};
    UNROLL
    for (int i = 0; i < S::N_STAGES - 1; i++)
        start_load<S>(pipeline, h, keys_load<S>(item.first_key) + i);

    Queries<S> q = {};
    /* Derived from end_key, so that no index occupies a register during the main loop. */
    auto index_of = [&](int r) {
        int row = q.end_key[r] - item.position - 1;
        return QueryIndex{row, (kv_head - row) * group + query_of(r)};
    };
    UNROLL
    for (int r = 0; r < 2; r++) {
        if (query_of(r) >= n_queries)
            continue;
        q.end_key[r] = item.position + query_of(r) / group + 1;
        auto [row, head] = index_of(r);
        const uint32_t *pairs = reinterpret_cast<const uint32_t *>(
            h.queries + ((size_t)(item.first_row + row) * h.n_heads + head) * S::DIM +
            team_rank<S>() % S::CHANNEL_PARTS * S::CHANNELS);
        UNROLL
        for (int i = 0; i < S::CHANNELS / 8; i++)
            q.fragments[i / 2][i % 2 * 2 + r] = pairs[i * 4 + lane_id() % 4];
    }

    RowPartial<S> totals[2];
    for (int key = item.first_key & -S::TILE, n_stored = 0; key < end_key;) {
        int end = min(segment_end(key), end_key);
        attend_segment(a, pipeline, q, team_query >= n_queries, key, end, totals);
        key = end;
        if (item.n_partials == 0 || (item.is_first && key < end_key))
            continue;
        UNROLL
        for (int r = 0; r < 2; r++) {
            auto [row, head] = index_of(r);
            int partial = item.first_partial + row * item.n_partials + n_stored;
            if (q.end_key[r])
                store_partial<S>(totals[r], partial_at(a, partial, head));
            totals[r] = {};
        }
        n_stored++;
    }
    if (item.n_partials)
        return;

    UNROLL
    for (int r = 0; r < 2; r++) {
        auto [row, head] = index_of(r);
        int n_columns = q.end_key[r] ? h.dim : 0;
        row += item.first_row;
        if (n_columns > 0)
            add_sink(totals[r], a, head);
        UNROLL
        for (int i = 0; i < S::COLUMNS / 4; i++)
            if (column_of<S>(i) < n_columns)
                store_value(a.out, row, head * h.dim + column_of<S>(i), normalise(totals[r], i));
    }
}

/*
 * The grid is (merge, head), with a thread for each column. The merges are serial but the loads are
 * not, so many loads are issued before the first is used.
 */
static __global__ void merge_partials(attention_args a, const attention_merge *merges)
{
    constexpr int AHEAD = 16;
    attention_merge row = merges[blockIdx.x];
    int head = (int)blockIdx.y, column = (int)threadIdx.x;
    if (row.n_partials == 0 || column >= a.heads.dim)
        return;
    Partial<1> total;
    for (int first = 0; first < row.n_partials; first += AHEAD) {
        Partial<1> loaded[AHEAD];
        UNROLL
        for (int i = 0; i < AHEAD; i++) {
            if (first + i >= row.n_partials)
                continue;
            const float *partial = partial_at(a, row.first_partial + first + i, head);
            float2 tail = *reinterpret_cast<const float2 *>(partial + a.heads.padded_dim);
            loaded[i] = {tail.x, tail.y, {partial[column]}};
        }
        UNROLL
        for (const Partial<1> &next : loaded)
            merge(total, next);
    }
    add_sink(total, a, head);
    store_value(a.out, row.row, head * a.heads.dim + column, normalise(total, 0));
}

struct Kernel {
    void (*function)(attention_args, const attention_item *, const int32_t *, int);
    int n_queries, shared_bytes;
};

struct Variant {
    Kernel decode, prefill;
};

template <int DIM, bool PACKED> static constexpr Variant variant()
{
    using Decode = Shape<DIM, PACKED, N_WARPS>;
    using Prefill = Shape<DIM, PACKED, Decode::CHANNEL_PARTS>;
    static_assert(Decode::QUERIES == DECODE_QUERIES &&
                  Prefill::QUERIES == smaller(PREFILL_VALUES / DIM, N_WARPS * MMA_ROWS));
    return {{flash_attention<Decode>, Decode::QUERIES, Decode::SHARED_BYTES},
            {flash_attention<Prefill>, Prefill::QUERIES, Prefill::SHARED_BYTES}};
}

static const Variant variants[] = {
    variant<64, false>(),  variant<64, true>(),  variant<128, false>(), variant<128, true>(),
    variant<256, false>(), variant<256, true>(), variant<512, false>(), variant<512, true>(),
};

cudaError_t kernel_attention_prepare(void)
{
    for (const Variant &each : variants) {
        for (const Kernel &kernel : {each.decode, each.prefill}) {
            cudaError_t status = allow_shared(kernel.function, kernel.shared_bytes);
            if (status != cudaSuccess)
                return status;
        }
    }
    return cudaSuccess;
}

static cudaError_t attend(const Kernel &kernel, const attention_work &all,
                          const attention_launch &work, const attention_args &a,
                          const int32_t *words, cudaStream_t stream)
{
    const heads &h = a.heads;
    if (work.n_items == 0)
        return cudaSuccess;
    int n_chunks = (int)blocks_for(work.item_rows * (h.n_heads / h.n_kv_heads), kernel.n_queries);
    cudaError_t status =
        launch(kernel.function, work.n_items * h.n_kv_heads * n_chunks, N_THREADS,
               kernel.shared_bytes, stream, a, all.items + work.first_item, words, n_chunks);
    if (status != cudaSuccess || work.n_merges == 0)
        return status;
    return launch(merge_partials, dim3(work.n_merges, h.n_heads), h.padded_dim, 0, stream, a,
                  all.merges + work.first_merge);
}

cudaError_t kernel_attention(const attention_args *args, const step_input *in, cudaStream_t stream)
{
    const heads &h = args->heads;
    const Variant &kernels = variants[2 * __builtin_ctz(h.padded_dim / 64) + (h.kv_type != KV_F16)];
    const attention_work &work = h.window ? in->sliding : in->full;
    cudaError_t status = attend(kernels.decode, work, work.decode, *args, in->words, stream);
    return status != cudaSuccess
               ? status
               : attend(kernels.prefill, work, work.prefill, *args, in->words, stream);
}
