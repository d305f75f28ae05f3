/*
 * The quantised matmul, for every batch size: 8-bit inputs, integer tensor cores, and weights that
 * are decoded only in registers. A block reads its weights once, with cp.async, for at least 64
 * input rows or all that there are.
 *
 * Every output is summed as formats/dot.h defines, so how the work is divided changes no bit, and
 * is chosen by speed alone. A few rows are bound by memory bandwidth and have too few outputs to
 * occupy the GPU, so SplitK divides the columns among warps. More rows take Tiled, a GEMM with a
 * multistage pipeline, as in CUTLASS, in one of three tilings.
 */
#include <initializer_list>
#include <type_traits>

#include "kernels/cuda/matmul_parts.cuh"
#include "kernels/cuda/matmul_warp.cuh"

constexpr int MATMUL_WARPS = 8, MATMUL_THREADS = MATMUL_WARPS * WARP, COPY_BYTES = sizeof(uint4);

/* The shared memory that every GPU allows a block, and what the driver adds to each block's. */
constexpr unsigned BLOCK_SHARED_MAX = 99 << 10, BLOCK_SHARED_RESERVED = 1 << 10;

/* cp_async_wait<n>(), for an `n` of at most LIMIT. */
template <int LIMIT> DEVICE void cp_async_wait_for(int n)
{
    if constexpr (LIMIT > 0)
        if (n < LIMIT)
            return cp_async_wait_for<LIMIT - 1>(n);
    cp_async_wait<LIMIT>();
}

/*
 * A warp starts to copy bytes `begin` to `begin + size` of a tile to the same place in `to`. Bytes
 * from `n_stored` on, which a panel's last tile may lack, become zeros. `size` is at most `limit`,
 * which is a constant.
 */
DEVICE void copy_tile(uint8_t *to, const uint8_t *tile, unsigned begin, unsigned size,
                      unsigned limit, unsigned n_stored)
{
    UNROLL
    for (unsigned first = 0; first < limit; first += WARP * COPY_BYTES) {
        unsigned offset = first + lane_id() * COPY_BYTES, at = begin + offset;
        if (offset < size)
            cp_async_16(to + at, tile + at, at < n_stored);
    }
}

/* The same for a panel's weights in one segment. */
template <enum format F>
DEVICE void copy_weights(uint8_t *to, const device_matrix &m, size_t panel, unsigned segment,
                         unsigned begin, unsigned size, unsigned limit)
{
    unsigned panel_bytes = layout_panel_bytes(F, m.stride);
    unsigned start = segment * layout_weight_tile(F).tile;
    copy_tile(to, m.data + panel * panel_bytes + start, begin, size, limit, panel_bytes - start);
}

/* Stores the outputs of one panel and one tile of rows. The warp writes whole 32-byte sectors. */
DEVICE void store_outputs(const MatmulPart &part, int panel, int row_tile, int n_rows,
                          const float totals[LANE_OUTPUTS])
{
    UNROLL
    for (int i = 0; i < LANE_OUTPUTS; i++) {
        int row = row_tile * INPUT_TILE_ROWS + lane_id() % QUAD_LANES * 2 + i % 2;
        int column = panel * PANEL_ROWS + lane_id() / QUAD_LANES + i / 2 * HALF_PANEL;
        if (row < n_rows && column < part.matrix.n_rows)
            part.out.data[(size_t)row * part.out.stride + column] = totals[i];
    }
}

/*
 * Split-K within a block, which takes one panel. In each round, each warp sums one segment, and
 * then the first warp adds those sums to the totals in order. A warp copies its weights into
 * buffers of its own: two, or one if an SM would otherwise hold only one block. Inputs come
 * straight from global memory, since no two warps share any.
 */
template <int ROW_TILES> struct SplitK {
    static constexpr int BLOCK_PANELS = 1, BLOCK_ROW_TILES = ROW_TILES, BLOCKS_PER_SM = 2;

    /* The slices whose inputs are loaded together. More would not fit in the registers. */
    static constexpr int SLICES_AHEAD = SEGMENT_SLICES / ROW_TILES;

    /* The later warps' sums. Rounds alternate between two of these, and so need one barrier each.
     */
    typedef float4 RoundSums[MATMUL_WARPS - 1][ROW_TILES][WARP];

    HOST_DEVICE unsigned bytes_with(enum format format, int n_buffers)
    {
        return 2 * sizeof(RoundSums) + MATMUL_WARPS * n_buffers * layout_weight_tile(format).tile;
    }

    static unsigned shared_bytes(enum format format, size_t sm_bytes)
    {
        bool two_fit = bytes_with(format, 2) + BLOCK_SHARED_RESERVED <= sm_bytes / BLOCKS_PER_SM;
        return bytes_with(format, two_fit ? 2 : 1);
    }

    DEVICE void add_sums(float totals[LANE_OUTPUTS], float4 sums)
    {
        totals[0] += sums.x, totals[1] += sums.y, totals[2] += sums.z, totals[3] += sums.w;
    }

    template <enum format F>
    DEVICE void run(const MatmulPart &part, const int8_rows &in, int, int n_rows,
                    unsigned n_shared_bytes)
    {
        const int n_buffers = n_shared_bytes >= bytes_with(F, 2) ? 2 : 1;
        const unsigned tile_bytes = layout_weight_tile(F).tile;
        const int block = format_shape(F).block, warp = warp_id(), lane = lane_id();
        RoundSums *round_sums = static_cast<RoundSums *>(dynamic_shared());
        auto buffer = [&](int round) {
            return reinterpret_cast<uint8_t *>(round_sums + 2) +
                   ((round & (n_buffers - 1)) * MATMUL_WARPS + warp) * tile_bytes;
        };
        auto fetch = [&](int round) {
            int segment = round * MATMUL_WARPS + warp;
            if (segment < in.n_segments)
                copy_weights<F>(buffer(round), part.matrix, part.block, segment, 0, tile_bytes,
                                tile_bytes);
            cp_async_commit();
        };
        UNROLL_NEVER
        for (int round = 0; round < n_buffers; round++)
            fetch(round);

        /* Lanes beyond the batch repeat an earlier lane's load, which costs no traffic. */
        unsigned input_lane = lane < n_rows * (int)QUAD_LANES ? lane : lane % QUAD_LANES;
        float totals[ROW_TILES][LANE_OUTPUTS] = {};
        UNROLL_NEVER
        for (int round = 0; round * MATMUL_WARPS < in.n_segments; round++) {
            int first = round * MATMUL_WARPS, n_sums = min(in.n_segments - first, MATMUL_WARPS);
            RoundSums &sums = round_sums[round % 2];
            if (warp < n_sums) {
                Operands at = {buffer(round), input_tile_at(in, block, 0, first + warp),
                               (size_t)in.n_segments * layout_input_tile(block).tile};
                SegmentSums<F, 1, ROW_TILES> segment;
                cp_async_wait_for<1>(n_buffers - 1);
                __syncwarp();
                segment.template add_slices<SEGMENT_SLICES, SLICES_AHEAD>(at, 0, n_rows,
                                                                          input_lane);
                segment.finish(at);
                UNROLL
                for (int t = 0; t < ROW_TILES; t++) {
                    const float *s = segment.sums[0][t];
                    if (warp == 0)
                        add_sums(totals[t], {s[0], s[1], s[2], s[3]});
                    else
                        sums[warp - 1][t][lane] = {s[0], s[1], s[2], s[3]};
                }
            }
            __syncthreads();
            fetch(round + n_buffers);
            for (int i = 0; warp == 0 && i < n_sums - 1; i++) {
                UNROLL
                for (int t = 0; t < ROW_TILES; t++)
                    add_sums(totals[t], sums[i][t][lane]);
            }
        }
        UNROLL
        for (int t = 0; t < ROW_TILES; t++)
            if (warp == 0)
                store_outputs(part, part.block, t, n_rows, totals[t]);
    }
};

/*
 * A tiled GEMM. The block's warps form a grid, PANEL_WARPS along the weights' rows and the rest
 * along the batch, and each takes PANELS panels by ROW_TILES tiles of rows, over all the columns.
 *
 * Both operands pass through a ring of stages in shared memory, of STAGE_SLICES slices
 * each. While one stage is multiplied, the others are in flight. The ring holds as many whole
 * segments as fit, as [segment][the block's weight tiles, then its input tiles]; a trailer travels
 * with the last slice.
 */
template <int PANEL_WARPS, int PANELS, int ROW_TILES, int STAGE_SLICES> struct Tiled {
    static constexpr int BLOCK_PANELS = PANEL_WARPS * PANELS, BLOCKS_PER_SM = 1;
    static constexpr int BLOCK_ROW_TILES = MATMUL_WARPS / PANEL_WARPS * ROW_TILES;
    static constexpr int SEGMENT_STAGES = SEGMENT_SLICES / STAGE_SLICES;
    static constexpr unsigned RING_SEGMENTS_MAX = 4;
    static_assert(BLOCK_PANELS <= MATMUL_WARPS);

    HOST_DEVICE unsigned segment_bytes(enum format format)
    {
        return BLOCK_PANELS * layout_weight_tile(format).tile +
               BLOCK_ROW_TILES * layout_input_tile(format_shape(format).block).tile;
    }

    HOST_DEVICE unsigned ring_segments(enum format format)
    {
        unsigned n = BLOCK_SHARED_MAX / segment_bytes(format);
        return n < RING_SEGMENTS_MAX ? n : RING_SEGMENTS_MAX;
    }

    static unsigned shared_bytes(enum format format, size_t)
    {
        return ring_segments(format) * segment_bytes(format);
    }

    /* Where a segment's tiles are in the ring, from one panel and one tile of rows on. */
    template <enum format F> DEVICE Operands in_ring(unsigned segment, int panel, int row_tile)
    {
        unsigned weight_bytes = layout_weight_tile(F).tile;
        unsigned input_bytes = layout_input_tile(format_shape(F).block).tile;
        uint8_t *start = static_cast<uint8_t *>(dynamic_shared()) +
                         segment % ring_segments(F) * segment_bytes(F);
        return {start + panel * weight_bytes,
                start + BLOCK_PANELS * weight_bytes + row_tile * input_bytes, input_bytes};
    }

    /* Tiles beyond the matrix or the batch are left out: what they would affect is never stored. */
    template <enum format F>
    DEVICE void fetch(const MatmulPart &part, const int8_rows &in, int first_row_tile, int n_rows,
                      unsigned stage)
    {
        const int block = format_shape(F).block, panel = part.block * BLOCK_PANELS + warp_id();
        unsigned segment = stage / SEGMENT_STAGES, slice = stage % SEGMENT_STAGES * STAGE_SLICES;
        auto last_size = [](tile_sizes s) {
            return s.tile - (SEGMENT_SLICES - STAGE_SLICES) * s.slice;
        };
        auto size = [&](tile_sizes s) {
            return slice + STAGE_SLICES == SEGMENT_SLICES ? last_size(s) : STAGE_SLICES * s.slice;
        };
        tile_sizes w = layout_weight_tile(F), x = layout_input_tile(block);
        if (warp_id() < BLOCK_PANELS && panel * PANEL_ROWS < part.matrix.n_rows)
            copy_weights<F>(in_ring<F>(segment, warp_id(), 0).weights, part.matrix, panel, segment,
                            slice * w.slice, size(w), last_size(w));
        UNROLL
        for (int i = 0; i < BLOCK_ROW_TILES / MATMUL_WARPS; i++) {
            int t = i * MATMUL_WARPS + warp_id();
            if ((first_row_tile + t) * INPUT_TILE_ROWS < n_rows)
                copy_tile(in_ring<F>(segment, 0, t).inputs,
                          input_tile_at(in, block, first_row_tile + t, segment), slice * x.slice,
                          size(x), last_size(x), x.tile);
        }
    }

    template <enum format F>
    DEVICE void run(const MatmulPart &part, const int8_rows &in, int first_row_tile, int n_rows,
                    unsigned)
    {
        const int n_stages = ring_segments(F) * SEGMENT_STAGES;
        int own_panel = warp_id() % PANEL_WARPS * PANELS;
        int own_row_tile = warp_id() / PANEL_WARPS * ROW_TILES;
        int panel = part.block * BLOCK_PANELS + own_panel, row_tile = first_row_tile + own_row_tile;
        int n_own_rows = n_rows - row_tile * INPUT_TILE_ROWS;
        bool has_outputs = panel * PANEL_ROWS < part.matrix.n_rows && n_own_rows > 0;
        int n_fetched = 0;
        auto fetch_next = [&] {
            if (n_fetched < in.n_segments * SEGMENT_STAGES)
                fetch<F>(part, in, first_row_tile, n_rows, n_fetched++);
            cp_async_commit();
        };
        UNROLL_NEVER
        for (int stage = 0; stage < n_stages - 1; stage++)
            fetch_next();

        float totals[PANELS][ROW_TILES][LANE_OUTPUTS] = {};
        UNROLL_NEVER
        for (int index = 0; index < in.n_segments; index++) {
            Operands at = in_ring<F>(index, own_panel, own_row_tile);
            SegmentSums<F, PANELS, ROW_TILES> segment;
            UNROLL_NEVER
            for (int first = 0; first < SEGMENT_SLICES; first += STAGE_SLICES) {
                /* After the barrier, this stage has arrived, and the one before it is free. */
                cp_async_wait_for<RING_SEGMENTS_MAX * SEGMENT_STAGES - 2>(n_stages - 2);
                __syncthreads();
                fetch_next();
                if (has_outputs)
                    segment.template add_slices<STAGE_SLICES>(at, first, n_own_rows, lane_id());
            }
            if (!has_outputs)
                continue;
            segment.finish(at);
            UNROLL
            for (int i = 0; i < PANELS * ROW_TILES * LANE_OUTPUTS; i++) {
                int p = i / LANE_OUTPUTS / ROW_TILES, t = i / LANE_OUTPUTS % ROW_TILES;
                totals[p][t][i % LANE_OUTPUTS] += segment.sums[p][t][i % LANE_OUTPUTS];
            }
        }
        UNROLL
        for (int i = 0; i < PANELS * ROW_TILES; i++)
            store_outputs(part, panel + i / ROW_TILES, row_tile + i % ROW_TILES, n_rows,
                          totals[i / ROW_TILES][i % ROW_TILES]);
    }
};

/* Named by their weight rows x input rows. A larger tile takes less from L2 for each output. */
struct Tiled32x64 : Tiled<2, 1, 2, SEGMENT_SLICES> {
};
struct Tiled128x64 : Tiled<4, 2, 4, 1> {
};
struct Tiled128x128 : Tiled<4, 2, 8, 1> {
};

template <typename Tiling> HOST_DEVICE int count_row_blocks(int n_rows)
{
    constexpr int BLOCK_ROWS = Tiling::BLOCK_ROW_TILES * INPUT_TILE_ROWS;
    return (n_rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
}

/* Neighbouring blocks take the same weights for further rows, and so find them in L2. */
template <typename Tiling>
static __global__ void __launch_bounds__(MATMUL_THREADS, Tiling::BLOCKS_PER_SM)
    matmul(matmul_args a, int n_rows, unsigned n_shared_bytes)
{
    int n_row_blocks = count_row_blocks<Tiling>(n_rows);
    /* The largest tiling has no registers to spare for chunks, and is too tall for them. */
    constexpr bool TAKES_CHUNKS = Tiling::BLOCK_ROW_TILES * INPUT_TILE_ROWS <= CHUNK_ROWS_MAX;
    expert_chunk chunk = TAKES_CHUNKS ? find_chunk(a, n_rows) : expert_chunk{0, 0, n_rows};
    if (chunk.n_rows == 0)
        return;
    MatmulPart part = narrow_to_chunk(
        find_part(a, (int)blockIdx.x / n_row_blocks, Tiling::BLOCK_PANELS * PANEL_ROWS), chunk);
    int first_row_tile = (int)blockIdx.x % n_row_blocks * Tiling::BLOCK_ROW_TILES;
    with_quantised(part.matrix.format, [&](auto format) {
        constexpr enum format F = decltype(format)::value;
        int8_rows in = a.int8_in;
        in.data = input_tile_at(in, format_shape(F).block, chunk.first_row / INPUT_TILE_ROWS, 0);
        if constexpr (FORMAT_IS_COMMON(F) || !std::is_same_v<Tiling, Tiled128x128>)
            Tiling::template run<F>(part, in, first_row_tile, chunk.n_rows, n_shared_bytes);
    });
}

struct Variant {
    void (*kernel)(matmul_args, int, unsigned);
    unsigned (*shared_bytes)(enum format, size_t sm_bytes);
    int block_outputs, block_rows;

    dim3 grid(const matmul_args &a, int n_rows) const
    {
        return dim3(count_part_blocks(a, block_outputs) * blocks_for(n_rows, block_rows),
                    max(a.n_chunks, 1));
    }

    unsigned count_blocks(const matmul_args &a, int n_rows) const
    {
        return grid(a, n_rows).x * grid(a, n_rows).y;
    }
};

template <typename Tiling> static constexpr Variant variant()
{
    return {matmul<Tiling>, Tiling::shared_bytes, Tiling::BLOCK_PANELS * PANEL_ROWS,
            Tiling::BLOCK_ROW_TILES * INPUT_TILE_ROWS};
}

enum { SPLIT_8, SPLIT_16, TILED_32X64, TILED_128X64, TILED_128X128 };

static const Variant variants[] = {variant<SplitK<1>>(), variant<SplitK<2>>(),
                                   variant<Tiled32x64>(), variant<Tiled128x64>(),
                                   variant<Tiled128x128>()};

/* The largest tile that the batch has rows for, and that gives most SMs a block. */
static const Variant &choose_variant(const matmul_args &a, int n_rows, int n_sms)
{
    for (int i : {SPLIT_8, SPLIT_16})
        if (n_rows <= variants[i].block_rows)
            return variants[i];
    bool suits_largest = n_rows > variants[TILED_128X64].block_rows;
    for (int i = 0; i < a.n_parts; i++)
        suits_largest &= FORMAT_IS_COMMON(a.parts[i].format);
    for (int i : {TILED_128X128, TILED_128X64})
        if ((i == TILED_128X64 || suits_largest) &&
            4 * variants[i].count_blocks(a, n_rows) >= 3U * n_sms)
            return variants[i];
    return variants[TILED_32X64];
}

cudaError_t kernel_matmul_prepare()
{
    for (const Variant &v : variants)
        if (cudaError_t status = allow_shared(v.kernel, BLOCK_SHARED_MAX))
            return status;
    return cudaSuccess;
}

cudaError_t kernel_matmul(const matmul_args *args, int n_rows, gpu_size gpu, cudaStream_t stream)
{
    const Variant &v = choose_variant(*args, n_rows, gpu.n_sms);
    unsigned shared_bytes = 0;
    for (int i = 0; i < args->n_parts; i++)
        shared_bytes =
            max(shared_bytes, v.shared_bytes(args->parts[i].format, gpu.sm_shared_bytes));
    /* Split-K has no use for more warps than segments, and an expert's rows are short. */
    bool splits = &v <= &variants[SPLIT_16];
    int n_warps = splits ? min(args->int8_in.n_segments, MATMUL_WARPS) : MATMUL_WARPS;
    return launch(v.kernel, v.grid(*args, n_rows), n_warps * WARP, shared_bytes, stream, *args,
                  n_rows, shared_bytes);
}
